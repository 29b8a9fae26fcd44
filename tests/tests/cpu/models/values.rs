//! Inference against transformers.

use candle_core::{DType, Device, IndexOp, Tensor};
use shardable::Shardable;
use shardable_models::dpt::Dpt;
use shardable_models::llama::{Cache, Llama};
use shardable_models::pegasus_x::PegasusX;
use shardable_models::t5::T5;
use shardable_models::videomae::VideoMae;
use shardable_tests::for_each_golden;
use shardable_tests::golden::{Model, Tensors, distance, folder, kit, load, reference, unpadded};

fn matches_transformers<M: Model>(name: &str) {
    let io = reference(name);
    for (key, output) in load::<M>(&folder(name), |loader| loader)
        .outputs(&io)
        .unwrap()
    {
        let error = distance(&unpadded(&output, &io), &unpadded(&io[&key], &io));
        println!("{name} {key}: {error:e}");
        assert!(error < 1e-4, "{key} is off by {error}");
    }
}
for_each_golden!(matches_transformers);

fn is_bit_equal_under_disk_offload<M: Model>(name: &str) {
    let report = kit::<M>(&folder(name), &reference(name))
        .disk_offload()
        .unwrap();
    // Experts add a plan of their own.
    assert!(report.compared >= 2);
}
for_each_golden!(is_bit_equal_under_disk_offload);

#[test]
fn a_prompt_read_in_pieces_gives_the_same_logits() {
    for name in [
        "llama-tied",
        "mistral-sliding",
        "qwen2-yarn-sliding",
        "qwen3",
        "qwen3-moe",
        "qwen3-moe-fused",
    ] {
        let (model, io) = (
            load::<Llama>(&folder(name), |loader| loader),
            reference(name),
        );
        let mut cache = Cache::default();
        let pieces = [0..3, 3..4, 4..11, 11..14].map(|range| {
            let part = |key: &str| {
                io[key]
                    .i((.., range.clone()))
                    .unwrap()
                    .contiguous()
                    .unwrap()
            };
            model
                .forward(
                    &part("input_ids"),
                    Some(&part("attention_mask")),
                    &mut cache,
                )
                .unwrap()
        });
        let logits = Tensor::cat(&pieces, 1).unwrap();
        assert!(
            distance(&unpadded(&logits, &io), &unpadded(&io["logits"], &io)) < 1e-4,
            "{name}"
        );
    }
}

fn needs_no_mask_without_padding<M: Model>(name: &str) {
    let first_row = |(key, all): (String, Tensor)| Some((key, all.narrow(0, 0, 1).ok()?));
    let mut io: Tensors = reference(name).into_iter().filter_map(first_row).collect();
    io.remove("attention_mask");
    for (key, output) in load::<M>(&folder(name), |loader| loader)
        .outputs(&io)
        .unwrap()
    {
        assert!(distance(&output, &io[&key]) < 1e-4, "{key}");
    }
}
for_each_golden!(needs_no_mask_without_padding);

fn stays_close_in_half_precision<M: Model>(name: &str) {
    let io = reference(name);
    let model = load::<M>(&folder(name), |loader| loader.dtype(DType::F16));
    for (key, output) in model.outputs(&io).unwrap() {
        if key != "greedy_tokens" {
            let expected = unpadded(&io[&key], &io);
            let largest = distance(&expected, &expected.zeros_like().unwrap());
            assert_eq!(output.dtype(), DType::F16);
            assert!(
                distance(&unpadded(&output, &io), &expected) < 0.02 * largest,
                "{key}"
            );
        }
    }
}
for_each_golden!(stays_close_in_half_precision);

#[test]
fn dpt_takes_pictures_that_are_not_square() {
    let model = load::<Dpt>(&folder("dpt"), |loader| loader);
    let pixels = Tensor::ones((1, 3, 32, 100), DType::F32, &Device::Cpu).unwrap();
    assert_eq!(model.forward(&pixels).unwrap().dims(), [1, 32, 96]);
}

#[test]
fn units_in_a_split_child_keep_the_order_of_their_calls() {
    let model = load::<T5>(&folder("t5-relu-tied"), |loader| loader);
    let names: Vec<_> = model.plan().units().iter().map(|unit| &unit.name).collect();
    assert_eq!(
        names[4..7],
        [
            "encoder.block.3",
            "encoder.final_layer_norm",
            "decoder.block.0"
        ]
    );
}

#[test]
fn the_no_split_modules_are_those_in_the_manual() {
    let manual = include_str!("../../../../docs/models.md");
    for (model, modules) in [
        ("Llama", Llama::no_split_modules()),
        ("T5", T5::no_split_modules()),
        ("PegasusX", PegasusX::no_split_modules()),
        ("VideoMae", VideoMae::no_split_modules()),
        ("Dpt", Dpt::no_split_modules()),
    ] {
        let row = format!("| `{model}` | {} |", modules.join(", "));
        assert!(manual.contains(&row), "docs/models.md lacks the row {row}");
    }
}
