//! Loads a checkpoint of 1.1 GB to the CPU, beside candle's own loader. The file is in the page cache.

use std::collections::HashMap;

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::VarBuilder;
use shardable::Loader;
use shardable_tests::timing::compare;

/// The matrices of one layer of Llama 3.2 1B.
const LAYER: [(usize, usize); 7] = [
    (2048, 2048),
    (512, 2048),
    (512, 2048),
    (2048, 2048),
    (8192, 2048),
    (8192, 2048),
    (2048, 8192),
];

fn listing() -> impl Iterator<Item = (String, (usize, usize))> {
    (0..9).flat_map(|layer| {
        LAYER
            .iter()
            .enumerate()
            .map(move |(matrix, shape)| (format!("layers.{layer}.{matrix}"), *shape))
    })
}

fn construct(vb: VarBuilder) -> Result<Vec<Tensor>> {
    listing()
        .map(|(name, shape)| vb.get(shape, &name))
        .collect()
}

fn main() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let file = folder.path().join("model.safetensors");
    let values = Tensor::randn(0f32, 1., 8192 * 2048, &Device::Cpu)?.to_dtype(DType::BF16)?;
    let tensors = listing().map(|(name, shape)| {
        Ok((
            name,
            values.narrow(0, 0, shape.0 * shape.1)?.reshape(shape)?,
        ))
    });
    candle_core::safetensors::save(&tensors.collect::<Result<HashMap<_, _>>>()?, &file)?;
    std::fs::File::open(&file)?.sync_all()?;

    for (dtype, work) in [
        (DType::F32, "Load 1.1 GB, bf16 to f32"),
        (DType::F16, "Load 1.1 GB, bf16 to f16"),
        (DType::BF16, "Load 1.1 GB, no conversion"),
    ] {
        let ours = || {
            Loader::open(&file)
                .and_then(|loader| loader.dtype(dtype).load(construct))
                .unwrap()
        };
        let peer = || {
            // SAFETY: nothing changes the file while it is mapped.
            unsafe { VarBuilder::from_mmaped_safetensors(&[&file], dtype, &Device::Cpu) }
                .and_then(construct)
                .unwrap()
        };
        compare(9, ours, peer).print(work, "`from_mmaped_safetensors`");
    }
    Ok(())
}
