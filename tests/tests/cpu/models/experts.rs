//! Qwen3's mixtures of experts. The tests of every reference model cover their safetensors too.

use candle_core::quantized::GgmlDType;
use candle_core::{DType, IndexOp, Result, Tensor};
use serde_json::json;
use shardable::Loader;
use shardable::nn::{Int8, Lora};
use shardable_checkpoint::Checkpoint;
use shardable_models::llama::{Cache, Llama};
use shardable_tests::gguf_writer::{write, write_qwen3_30b_a3b};
use shardable_tests::golden::{
    Model, Tensors, Trainable, distance, folder, gguf, kit, load, reference, unpadded,
};
use shardable_tests::sparse::sparse_checkpoint;

const NAME: &str = "qwen3-moe";

/// The error of each position of the prompt that has no padding, when it is read so many tokens at a time.
fn errors(model: &Llama, io: &Tensors, size: usize) -> Result<Vec<f32>> {
    let (ids, expected) = (io["input_ids"].i(..1)?, io["logits"].i(..1)?);
    let mut cache = Cache::default();
    let pieces = ids.chunk(ids.dim(1)? / size, 1)?.into_iter();
    let pieces = pieces.map(|ids| model.forward(&ids, None, &mut cache));
    let logits = Tensor::cat(&pieces.collect::<Result<Vec<_>>>()?, 1)?;
    let differences = (logits.to_dtype(DType::F32)? - expected)?;
    differences.i(0)?.abs()?.max(1)?.to_vec1()
}

fn largest(errors: Vec<f32>) -> f32 {
    errors.into_iter().max_by(f32::total_cmp).unwrap()
}

#[test]
fn single_tokens_give_the_logits_of_transformers() -> Result<()> {
    for name in [NAME, "qwen3-moe-fused"] {
        let error = largest(errors(&load(&folder(name), |it| it), &reference(name), 1)?);
        println!("{name}: {error:e}");
        assert!(error < 1e-4, "{name} is off by {error}");
    }
    Ok(())
}

#[test]
fn a_gguf_file_in_f32_gives_the_values_of_transformers() -> Result<()> {
    let (file, io) = (gguf(NAME, GgmlDType::F32)?, reference(NAME));
    let model = load::<Llama>(file.path(), |it| it);
    for (key, output) in model.outputs(&io)? {
        let error = distance(&unpadded(&output, &io), &unpadded(&io[&key], &io));
        println!("F32 {key}: {error:e}");
        assert!(error < 1e-4, "{key} is off by {error}");
    }
    assert!(largest(errors(&model, &io, 1)?) < 1e-4);
    Ok(())
}

/// Rounding can change a close choice of experts, and that token's logits with it. So the median is what is bounded.
#[test]
fn eight_bits_stay_close_to_transformers() -> Result<()> {
    let io = reference(NAME);
    let file = folder(NAME).with_extension("gguf");
    for (form, model) in [
        ("Q8_0", load::<Llama>(&file, |it| it)),
        ("Q8_0 in f16", load(&file, |it| it.dtype(DType::F16))),
        ("int8", load(&folder(NAME), |it| it.quantize(Int8::new()))),
    ] {
        for size in [1, 14] {
            let mut errors = errors(&model, &io, size)?;
            errors.sort_by(f32::total_cmp);
            println!("{form}, {size} at a time: {errors:.3?}");
            assert!(errors[errors.len() / 2] < 0.08, "{form}: {errors:?}");
        }
    }
    Ok(())
}

#[test]
fn a_gguf_file_is_bit_equal_under_disk_offload() -> Result<()> {
    let (file, io) = (gguf(NAME, GgmlDType::Q8_0)?, reference(NAME));
    assert_eq!(
        kit::<Llama>(file.path(), &io)
            .disk_offload()
            .unwrap()
            .compared,
        3
    );
    Ok(())
}

#[test]
fn fused_experts_refuse_to_cut_a_gradient() {
    for path in [
        folder("qwen3-moe-fused"),
        folder(NAME).with_extension("gguf"),
    ] {
        let model = load::<Llama>(&path, |it| it.lora(Lora::new(2)));
        let error = model
            .training_loss(&reference(NAME))
            .unwrap_err()
            .to_string();
        assert!(
            error.contains("fused experts have no backward pass"),
            "{error}"
        );
    }
}

#[test]
fn the_published_sizes_are_planned_with_every_weight() -> Result<()> {
    let folder = sparse_checkpoint("qwen3-30b-a3b");
    let file = tempfile::NamedTempFile::with_suffix(".gguf")?;
    let stored: u64 = write_qwen3_30b_a3b(file.path())
        .iter()
        .map(|it| it.bytes)
        .sum();
    // The embedding of a GGUF file is expanded from Q4_K to f32.
    let expansion = 151_936 * 2048 / 256 * (1024 - 144);
    for (path, bytes) in [
        (folder.path(), 2 * 30_532_122_624),
        (file.path(), stored + expansion),
    ] {
        let loader = Loader::open(path)?.max_memory("4x24GiB".parse().unwrap());
        let plan = loader.plan(|vb| Llama::build(path, vb))?;
        let planned: u64 = plan.devices().iter().map(|gpu| gpu.weights).sum();
        // A GPU pads each quantized weight a little.
        assert!((bytes..bytes + (1 << 18)).contains(&planned), "{plan}");
    }
    Ok(())
}

#[test]
fn a_gguf_file_that_is_not_what_it_says_is_refused() -> Result<()> {
    let file = tempfile::NamedTempFile::with_suffix(".gguf")?;
    let tensors = write_qwen3_30b_a3b(file.path());
    let checkpoint = Checkpoint::open(file.path()).unwrap();
    let metadata = json!(checkpoint.gguf().unwrap().values);
    let mut narrower = metadata.clone();
    narrower["qwen3moe.expert_feed_forward_length"] = json!(512);
    let dense = metadata
        .to_string()
        .replace("qwen3moe", "qwen3")
        .parse()
        .unwrap();
    for (metadata, cause) in [
        (
            narrower,
            "`blk.0.ffn_gate_exps.weight` has the shape [128, 768, 2048]",
        ),
        (
            dense,
            "`blk.0.ffn_down_exps.weight`, which this model has no place for",
        ),
    ] {
        write(file.path(), &metadata, &tensors);
        let plan = Loader::open(file.path())?.plan(|vb| Llama::build(file.path(), vb));
        let error = plan.unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
    Ok(())
}
