//! The control for the tests on virtual GPUs: without the moves, a split Llama fails.

use candle_core::{Device, Module, Result, Tensor};
use shardable::{DeviceMap, Loader, Place};

use super::{Cache, KvCache, Llama};

/// `Llama::hidden_states` as it runs outside a `#[shardable]` impl, with its inputs on the first GPU.
fn unrouted(model: &Llama, ids: &Tensor) -> Result<Tensor> {
    let mut xs = model.embed_tokens.forward(ids)?;
    let mut rotation = model.rotary.at(0, 1, xs.dtype())?;
    rotation.cos = rotation.cos.to_device(xs.device())?;
    rotation.sin = rotation.sin.to_device(xs.device())?;
    for layer in &model.layers {
        xs = layer.forward(&xs, &rotation, None, &mut KvCache::default())?;
    }
    model.norm.forward(&xs)
}

#[test]
fn the_same_model_without_the_moves_meets_a_device_mismatch() -> Result<()> {
    let folder = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../tests/data/golden/llama-untied"
    );
    let config = crate::config::read(folder)?;
    let whole = DeviceMap::new().pin("", Place::Gpu(0));
    for (map, is_cut) in [
        (whole.clone(), false),
        (whole.layers(2..=3, Place::Gpu(1)), true),
    ] {
        let model = Loader::open(folder)?
            .device_map(map)
            .load(|vb| Llama::new(&config, vb))?;
        let ids = Tensor::new(&[[5u32]], &Device::Cpu)?.to_device(model.input_device())?;
        model.hidden_states(&ids, None, &mut Cache::default())?;
        match unrouted(&model, &ids) {
            Ok(_) => assert!(!is_cut),
            Err(error) => {
                let error = shardable::Error::from(error);
                let is_mismatch = matches!(
                    error.find_cause(),
                    Some(candle_core::Error::DeviceMismatchBinaryOp { .. })
                );
                assert!(is_cut && is_mismatch, "{error}");
            }
        }
    }
    Ok(())
}
