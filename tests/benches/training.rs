//! A training step with recomputation, beside the same step without.
//!
//! Run it with `cargo bench -p shardable-tests --bench training`.

use candle_core::{Device, Tensor};
use candle_nn::{AdamW, Optimizer, VarBuilder};
use serde_json::json;
use shardable::nn::Lora;
use shardable::{Loader, recompute};
use shardable_models::generation::LanguageModel;
use shardable_models::llama::{Config, Llama};
use shardable_tests::timing::compare;
use shardable_tests::toy::checkpoint;

fn main() {
    let config = json!({
        "vocab_size": 8192, "hidden_size": 512, "intermediate_size": 1536, "num_hidden_layers": 12,
        "num_attention_heads": 8, "num_key_value_heads": 2,
    });
    let config: Config = serde_json::from_value(config).unwrap();
    let construct = |vb: VarBuilder| Llama::new(&config, vb);
    let folder = checkpoint(construct);
    let loader = Loader::open(&folder).unwrap();
    let ids = Tensor::arange(0u32, 512, &Device::Cpu)
        .unwrap()
        .reshape((2, 256))
        .unwrap();
    for (what, loader) in [
        ("LoRA", loader.clone().lora(Lora::new(16))),
        ("every weight", loader.trainable(|_| true)),
    ] {
        let model = loader.load(construct).unwrap();
        let [mut one, mut other] = [(); 2].map(|()| AdamW::new_lr(model.vars(), 1e-5).unwrap());
        let loss = || model.loss(&ids, None, &ids);
        let ours = || one.backward_step(&recompute(loss).unwrap()).unwrap();
        compare(5, ours, || other.backward_step(&loss().unwrap()).unwrap()).print(
            &format!("A recomputed training step of 12 layers, {what}"),
            "the same step with its whole graph",
        );
    }
}
