//! Inference over four GPUs, against transformers.

use candle_core::{Result, Tensor};
use shardable_models::generation::LanguageModel;
use shardable_models::llama::Llama;
use shardable_tests::for_each_golden;
use shardable_tests::golden::{Model, distance, folder, load, reference, unpadded};
use shardable_tests::gpus::{GIB, devices, machine};

use super::devices_used;

fn matches_transformers<M: Model>(name: &str) {
    let _gpus = machine(4, GIB);
    let (model, io) = (load::<M>(&folder(name), |loader| loader), reference(name));
    assert_eq!(devices_used(model.plan()), 4);
    for (key, output) in model.outputs(&io).unwrap() {
        let error = distance(&unpadded(&output, &io), &unpadded(&io[&key], &io));
        println!("{name} {key}: {error:e}");
        assert!(error < 1e-4, "{key} is off by {error}");
    }
}
for_each_golden!(matches_transformers);

#[test]
fn a_pass_frees_nothing_that_another_thread_could_take_too_early() -> Result<()> {
    let gpus = machine(4, GIB);
    let (model, io) = (
        load::<Llama>(&folder("llama-untied"), |loader| loader),
        reference("llama-untied"),
    );
    let all = devices::<4>();
    let (_logits, _cache) = model.prefill(&io["input_ids"], io.get("attention_mask"))?;
    // Nothing has waited for the pass, so every GPU may still be working on it.
    let allocate = || {
        all.iter()
            .try_for_each(|gpu| Tensor::new(1f32, gpu).map(drop))
    };
    std::thread::scope(|scope| scope.spawn(allocate).join().unwrap())?;
    assert_eq!(gpus.take_races(), [""; 0]);
    Ok(())
}
