//! Loads checkpoints to the CPU, beside candle's own readers. The files are in the page cache.

use std::collections::HashMap;
use std::fs::File;

use candle_core::quantized::QMatMul;
use candle_core::quantized::gguf_file::Content;
use candle_core::{DType, Device, Result, Tensor};
use candle_nn::VarBuilder;
use serde_json::json;
use shardable::Loader;
use shardable::gguf::{Gguf, PlacedContent, PlacedQTensor};
use shardable_tests::gguf_writer::{Stored, write};
use shardable_tests::timing::compare_after;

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

/// Touches more memory than a load needs, and frees it again.
///
/// A virtual machine may hand memory that has been free for a few seconds back to its host, and a huge page then costs
/// as much to touch as 512 small ones. Without this, our time would depend on how long the peer's last turn took.
fn touch_memory() {
    let mut memory = memmap2::MmapMut::map_anon(3 << 30).unwrap();
    #[cfg(target_os = "linux")]
    memory.advise(memmap2::Advice::HugePage).ok();
    memory.iter_mut().step_by(4096).for_each(|byte| *byte = 1);
    std::hint::black_box(&memory);
}

/// Half of the tensors are Q4_K and half Q6_K, as in a Q4_K_M file. An embedding is expanded to f32.
fn gguf() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("model.gguf");
    let table = ("token_embd".to_owned(), (32_000, 2048));
    let kinds = [(12, 144), (14, 210)].into_iter().cycle();
    let stored =
        (listing().chain([table]).zip(kinds)).map(|((name, (rows, columns)), (type_id, block))| {
            let bytes = rows * columns / 256 * block;
            Stored {
                name,
                shape: vec![rows, columns],
                type_id,
                bytes: bytes as u64,
                data: vec![0x11; bytes],
            }
        });
    write(&path, &json!({}), &stored.collect::<Vec<_>>());
    File::open(&path)?.sync_all()?;

    let construct = |vb: VarBuilder| {
        let mut file = Gguf::of(&vb)?;
        let content = file.content()?;
        let mut read = |name: &str| content.placed_tensor(&mut file, name, vb.device());
        let layers =
            listing().map(|(name, _)| shardable::gguf::QMatMul::from_qtensor(read(&name)?));
        let layers = layers.collect::<Result<Vec<_>>>()?;
        Ok((layers, read("token_embd")?.dequantize_placed(vb.device())?))
    };
    let peer = || -> Result<_> {
        let mut file = File::open(&path)?;
        let content = Content::read(&mut file)?;
        let mut read = |name: &str| content.tensor(&mut file, name, &Device::Cpu);
        let layers = listing().map(|(name, _)| QMatMul::from_qtensor(read(&name)?));
        let layers = layers.collect::<Result<Vec<_>>>()?;
        Ok((layers, read("token_embd")?.dequantize(&Device::Cpu)?))
    };
    let ours = || {
        Loader::open(&path)
            .and_then(|loader| loader.load(construct))
            .unwrap()
    };
    let work = format!("Load {:.1} GB of GGUF", path.metadata()?.len() as f64 / 1e9);
    compare_after(touch_memory, 9, ours, || peer().unwrap()).print(&work, "`gguf_file::Content`");
    Ok(())
}

fn safetensors() -> Result<()> {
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
    File::open(&file)?.sync_all()?;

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
        compare_after(touch_memory, 9, ours, peer).print(work, "`from_mmaped_safetensors`");
    }
    Ok(())
}

fn main() -> Result<()> {
    safetensors()?;
    gguf()
}
