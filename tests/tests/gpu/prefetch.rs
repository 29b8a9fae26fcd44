//! While one offloaded layer computes, the next is brought in, however its weights are stored.

use std::collections::HashMap;
use std::time::Duration;

use candle_core::quantized::GgmlDType;
use candle_core::{Device, Module, Result, Tensor};
use candle_nn::VarBuilder;
use shardable::gguf::{Gguf, PlacedContent, QMatMul};
use shardable::nn::{Int8, linear_no_bias};
use shardable::{Loader, Place, Shardable, shardable};
use shardable_tests::gpus::{GIB, machine};
use shardable_tests::packed::{self, WIDTH};
use shardable_tests::quantized::{GPTQ_VARIANTS, gptq_folder, gptq_layer, wave};
use shardable_tests::toy::{Construct, bits, checkpoint, list, pinned};
use tempfile::TempDir;

const LAYERS: usize = 6;

#[derive(Shardable)]
#[shard(split)]
struct Fan<L> {
    layers: Vec<L>,
}

#[shardable]
impl<L: Module> Fan<L> {
    fn first(&self, count: usize, x: &Tensor) -> Result<Vec<Tensor>> {
        self.layers
            .iter()
            .take(count)
            .map(|layer| layer.forward(x))
            .collect()
    }
}

fn fan<L>(layer: impl Construct<L>) -> impl Construct<Fan<L>> {
    move |vb: VarBuilder| {
        Ok(Fan {
            layers: list(LAYERS, vb.pp("blk"), &layer)?,
        })
    }
}

fn assert_prefetched<L: Module + Shardable>(
    folder: &TempDir,
    construct: impl Construct<Fan<L>>,
    configure: impl Fn(Loader) -> Loader,
    inputs: usize,
) {
    let input = wave(&[1, inputs]);
    let load = |place| {
        let loader = configure(pinned(folder, &construct, |_| place));
        let budgets = "0=1GiB,cpu=1GiB,disk=1GiB".parse().unwrap();
        loader.max_memory(budgets).load(&construct).unwrap()
    };
    let all =
        |model: &Fan<L>| Vec::from_iter(model.first(LAYERS, &input).unwrap().iter().map(bits));
    for place in [Place::Cpu, Place::Disk] {
        let gpus = machine(1, GIB);
        let (expected, model) = (all(&load(Place::Gpu(0))), load(place));
        gpus.reset();
        model.first(1, &input).unwrap();
        let layer = model.plan().units()[1].weights;
        let has_come = || gpus.report().gpu(0).uploads.bytes > layer * 3 / 2;
        let mut waits = (0..6000).inspect(|_| std::thread::sleep(Duration::from_millis(10)));
        assert!(waits.any(|_| has_come()), "from {place}: {}", gpus.report());
        assert!(all(&model) == expected);
    }
}

#[test]
fn dense_and_eight_bit_layers() {
    let construct = fan(|vb: VarBuilder| linear_no_bias(WIDTH, WIDTH, vb));
    let folder = checkpoint(&construct);
    assert_prefetched(&folder, &construct, |loader| loader, WIDTH);
    assert_prefetched(
        &folder,
        &construct,
        |loader| loader.quantize(Int8::new()),
        WIDTH,
    );
}

#[test]
fn gptq_layers() -> Result<()> {
    let (source, folder) = (gptq_folder(GPTQ_VARIANTS[0]), TempDir::new()?);
    let layer = candle_core::safetensors::load(source.join("model.safetensors"), &Device::Cpu)?;
    let copies = (0..LAYERS).flat_map(|at| {
        layer
            .iter()
            .map(move |(name, it)| (format!("blk.{at}.{name}"), it.clone()))
    });
    candle_core::safetensors::save(
        &HashMap::from_iter(copies),
        folder.path().join("model.safetensors"),
    )?;
    std::fs::copy(
        source.join("config.json"),
        folder.path().join("config.json"),
    )?;
    assert_prefetched(
        &folder,
        fan(gptq_layer),
        |loader| loader.dtype(candle_core::DType::F32),
        160,
    );
    Ok(())
}

#[test]
fn gguf_layers() {
    let construct = fan(|vb: VarBuilder| {
        let (mut file, name) = (Gguf::of(&vb)?, format!("{}.up.weight", vb.prefix()));
        QMatMul::from_qtensor(
            file.content()?
                .placed_tensor(&mut file, &name, vb.device())?,
        )
    });
    let folder = packed::folder(&packed::weights(GgmlDType::Q4K), 1);
    assert_prefetched(&folder, construct, |loader| loader, WIDTH);
}
