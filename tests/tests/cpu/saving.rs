//! What was trained gives the same values once it is saved and loaded.

use std::fs;
use std::path::Path;

use candle_core::{DType, Device, Module, Result, Tensor};
use serde_json::{Value, json};
use shardable::nn::Lora;
use shardable::{Loader, Place};
use shardable_models::llama::{Cache, Llama};
use shardable_tests::golden::{distance, folder, load};
use shardable_tests::gpus::assert_fails;
use shardable_tests::quantized::{GPTQ_VARIANTS, gptq_folder, gptq_layer, relative_error, wave};
use shardable_tests::training::disturb;
use tempfile::{TempDir, tempdir};

fn logits(model: &Llama) -> Tensor {
    let ids = Tensor::new(&[[5u32, 6, 7]], &Device::Cpu).unwrap();
    model.forward(&ids, None, &mut Cache::default()).unwrap()
}

fn on_disk(loader: Loader) -> Loader {
    loader
        .max_memory("cpu=1GB,disk=1GB".parse().unwrap())
        .device_map("disk=0-3".parse().unwrap())
}

fn edit_json(path: &Path, change: impl FnOnce(&mut Value)) {
    let mut json = shardable_checkpoint::read_json(path).unwrap();
    change(&mut json);
    fs::write(path, json.to_string()).unwrap();
}

/// Adapters on the tied Llama, with a norm that was trained beside them, and their logits.
fn saved_adapters() -> (TempDir, Tensor) {
    let lora = Lora::new(2).alpha(6.).targets(["q_proj", "layers.1.mlp"]);
    let model = load::<Llama>(&folder("llama-tied"), |it| {
        it.lora(lora).trainable(|name| name == "model.norm.weight")
    });
    let before = logits(&model);
    disturb(&model.vars());
    assert!(distance(&logits(&model), &before) > 1e-2);
    let saved = tempdir().unwrap();
    model.save_adapters(saved.path()).unwrap();
    (saved, logits(&model))
}

#[test]
fn adapters_load_again_resident_offloaded_and_merged() {
    let ((saved, expected), base) = (saved_adapters(), folder("llama-tied"));
    let config =
        shardable_checkpoint::read_json(&saved.path().join("adapter_config.json")).unwrap();
    assert_eq!(
        [&config["task_type"], &config["modules_to_save"]],
        [&json!("CAUSAL_LM"), &json!(["model.norm"])]
    );

    let resident = load::<Llama>(&base, |it| it.adapters(&saved).unwrap());
    let offloaded = load::<Llama>(&base, |it| on_disk(it.adapters(&saved).unwrap()));
    assert!(resident.vars().is_empty() && offloaded.plan().units()[2].stored == Place::Disk);
    let merged = tempdir().unwrap();
    offloaded.save(merged.path()).unwrap();
    for model in [resident, offloaded, load(merged.path(), |it| it)] {
        assert!(distance(&logits(&model), &expected) < 1e-4);
    }
    let further = load::<Llama>(&base, |it| {
        it.adapters(&saved)
            .unwrap()
            .trainable(|name| name.contains("lora_"))
    });
    assert_eq!(further.vars().len(), 2 * (4 + 3));
    assert!(distance(&logits(&further), &expected) < 1e-4);
}

#[test]
fn a_setting_that_is_not_honoured_is_refused_by_name() {
    let (saved, expected) = saved_adapters();
    let path = saved.path().join("adapter_config.json");
    let plain = fs::read(&path).unwrap();
    for (name, value) in [
        ("init_lora_weights", json!("pissa_niter_4")),
        ("init_lora_weights", json!("olora")),
        ("alora_invocation_tokens", json!([1])),
        ("use_dora", json!(true)),
        ("alpha_pattern", json!({"q_proj": 1})),
        ("bias", json!("all")),
        ("peft_type", json!("IA3")),
        ("from_next_year", json!(0.5)),
    ] {
        edit_json(&path, |config| config[name] = value);
        assert_fails(
            Loader::open(folder("llama-tied")).unwrap().adapters(&saved),
            &format!("`{name}: "),
        );
        fs::write(&path, &plain).unwrap();
    }
    edit_json(&path, |config| {
        (config["use_rslora"], config["lora_alpha"]) = (json!(true), json!(6. / 2f64.sqrt()));
        (config["from_next_year"], config["lora_dropout"]) = (Value::Null, json!(0.1));
    });
    let model = load::<Llama>(&folder("llama-tied"), |it| it.adapters(&saved).unwrap());
    assert!(distance(&logits(&model), &expected) < 1e-4);
    let other = Loader::open(gptq_folder(GPTQ_VARIANTS[0]))
        .unwrap()
        .adapters(&saved)
        .unwrap();
    assert_fails(other.plan(gptq_layer), "which the model does not read");
}

/// The tied Llama with a stored head, which is the embedding times `factor`.
fn with_stored_head(factor: f64) -> Result<TempDir> {
    let (base, copy) = (folder("llama-tied"), tempdir()?);
    let mut tensors = candle_core::safetensors::load(base.join("model.safetensors"), &Device::Cpu)?;
    tensors.insert(
        "lm_head.weight".into(),
        (&tensors["model.embed_tokens.weight"] * factor)?,
    );
    candle_core::safetensors::save(&tensors, copy.path().join("model.safetensors"))?;
    fs::copy(base.join("config.json"), copy.path().join("config.json"))?;
    Ok(copy)
}

#[test]
fn a_stored_head_that_differs_is_used_though_the_config_ties_it() -> Result<()> {
    let tied = logits(&load::<Llama>(&folder("llama-tied"), |it| it));
    let own = with_stored_head(2.)?;
    assert!(distance(&logits(&load::<Llama>(own.path(), |it| it)), &(tied * 2.)?) < 1e-4);
    Ok(())
}

#[test]
fn trained_weights_load_over_the_base_or_whole_and_a_tied_head_stays_tied() -> Result<()> {
    let (base, out) = (with_stored_head(1.)?, tempdir()?);
    let model = load::<Llama>(base.path(), |it| {
        it.trainable(|name| name.contains("embed") || name.contains("2.mlp"))
    });
    assert_eq!(model.vars().len(), 4);
    disturb(&model.vars());
    let (file, whole) = (
        out.path().join("trained.safetensors"),
        out.path().join("whole"),
    );
    model.save_trained(&file)?;
    let overlaid = load::<Llama>(base.path(), |it| {
        on_disk(it.fresh("model.layers.2.mlp").overlay(&file).unwrap())
    });
    overlaid.save(&whole)?;
    for again in [overlaid, load(&whole, |it| it)] {
        assert!(distance(&logits(&again), &logits(&model)) < 1e-4);
    }
    assert_fails(model.save(base.path()), "is the base checkpoint");
    assert_fails(model.save(out.path()), "would be read with the new weights");
    assert_fails(model.save_adapters(out.path()), "has no adapters");
    Ok(())
}

#[test]
fn merging_expands_gptq() -> Result<()> {
    for variant in GPTQ_VARIANTS {
        let layer = Loader::open(gptq_folder(variant))?
            .dtype(DType::F32)
            .lora(Lora::new(2))
            .load(gptq_layer)?;
        disturb(&layer.vars());
        let merged = tempdir()?;
        layer.save(merged.path())?;
        let again = Loader::open(merged.path())?
            .dtype(DType::F32)
            .load(gptq_layer)?;
        assert!(!again.is_quantized() && relative_error(&again.weight()?, &layer.weight()?) < 1e-6);
        let input = wave(&[3, 160]);
        assert!(relative_error(&again.forward(&input)?, &layer.forward(&input)?) < 2e-2);
    }
    Ok(())
}
