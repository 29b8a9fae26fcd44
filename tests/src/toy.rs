//! Small models, and checkpoints for any constructor.

use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::{Embedding, Linear, VarBuilder, VarMap};
use shardable::{DeviceMap, Loaded, Loader, Place, Shardable, shardable};
use tempfile::TempDir;

/// The width of every toy model.
pub const WIDTH: usize = 8;

/// A constructor, as `Loader::load` takes it.
pub trait Construct<M>: Fn(VarBuilder) -> Result<M> {}

impl<M, F: Fn(VarBuilder) -> Result<M>> Construct<M> for F {}

/// A checkpoint of randomly initialised weights that the constructor can load.
pub fn checkpoint<M>(construct: impl Construct<M>) -> TempDir {
    let (weights, folder) = (VarMap::new(), TempDir::new().unwrap());
    construct(VarBuilder::from_varmap(&weights, DType::F32, &Device::Cpu)).unwrap();
    weights
        .save(folder.path().join("model.safetensors"))
        .unwrap();
    folder
}

/// The model that plain candle loads from a checkpoint, on the CPU.
pub fn plain<M>(folder: &TempDir, construct: impl Construct<M>) -> M {
    let bytes = std::fs::read(folder.path().join("model.safetensors")).unwrap();
    construct(VarBuilder::from_buffered_safetensors(bytes, DType::F32, &Device::Cpu).unwrap())
        .unwrap()
}

/// A loader that pins unit `i`, in the order of calls, to `place(i)`.
pub fn pinned<M: Shardable>(
    folder: &TempDir,
    construct: impl Construct<M>,
    place: impl Fn(usize) -> Place,
) -> Loader {
    let loader = Loader::open(folder).unwrap();
    let description = loader.describe(construct).unwrap();
    let units = description.units().iter().enumerate();
    loader.device_map(units.fold(DeviceMap::new(), |map, (index, unit)| {
        map.pin(&unit.name, place(index))
    }))
}

/// The model with its units dealt over the GPUs in turn, so that every call changes device.
pub fn dealt<M: Shardable>(construct: impl Construct<M>, gpus: usize) -> Loaded<M> {
    let folder = checkpoint(&construct);
    pinned(&folder, &construct, |unit| Place::Gpu(unit % gpus))
        .load(&construct)
        .unwrap()
}

/// Checks that `run` gives the bits that it gives on one GPU when the units are dealt over two, three and four.
///
/// Each model is run twice, so that the second run meets whatever the first left behind.
#[track_caller]
pub fn assert_same_when_dealt<M: Shardable>(
    construct: impl Construct<M>,
    run: impl Fn(&mut M) -> Result<Tensor>,
) {
    let folder = checkpoint(&construct);
    let outputs = |gpus: usize| {
        let mut model = pinned(&folder, &construct, |unit| Place::Gpu(unit % gpus))
            .load(&construct)
            .unwrap();
        [(); 2].map(|()| {
            bits(&run(&mut model).unwrap_or_else(|error| panic!("on {gpus} GPUs: {error}")))
        })
    };
    let expected = outputs(1);
    for gpus in 2..=4 {
        assert_eq!(outputs(gpus), expected, "on {gpus} GPUs");
    }
}

/// Checks that `run` gives plain candle's values, but for rounding, with the units dealt over one to four GPUs.
///
/// `run` is given the device of its own tensors: once the first unit's, and once a handle of the caller's own.
#[track_caller]
pub fn assert_as_plain<M: Shardable>(
    construct: impl Construct<M>,
    run: impl Fn(&mut M, &Device) -> Result<Tensor>,
) {
    let folder = checkpoint(&construct);
    let twice = |model: &mut M, device: &Device| -> Result<Vec<f32>> {
        let outputs = [bits(&run(model, device)?), bits(&run(model, device)?)];
        Ok(outputs.concat().into_iter().map(f32::from_bits).collect())
    };
    let expected = twice(&mut plain(&folder, &construct), &Device::Cpu).unwrap();
    for (gpus, is_own) in [(1, true), (2, false), (3, true), (4, false)] {
        let mut model = pinned(&folder, &construct, |unit| Place::Gpu(unit % gpus))
            .load(&construct)
            .unwrap();
        let device = if is_own {
            Device::new_cuda(0).unwrap()
        } else {
            model.input_device().clone()
        };
        let got =
            twice(&mut model, &device).unwrap_or_else(|error| panic!("on {gpus} GPUs: {error}"));
        let is_close =
            |(got, expected): (&f32, &f32)| (got - expected).abs() <= 1e-4 * (1. + expected.abs());
        assert!(
            got.len() == expected.len() && got.iter().zip(&expected).all(is_close),
            "on {gpus} GPUs: {got:?}, and not {expected:?}"
        );
    }
}

/// A stack of any layers.
#[derive(Shardable)]
#[shard(split)]
pub struct Chain<L> {
    /// The stack.
    pub layers: Vec<L>,
}

#[shardable]
impl<L: Module> Chain<L> {
    /// Applies each in turn.
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.layers
            .iter()
            .try_fold(x.clone(), |x, layer| layer.forward(&x))
    }
}

/// A chain of four layers.
pub fn chain<L>(vb: VarBuilder, layer: impl Construct<L>) -> Result<Chain<L>> {
    Ok(Chain {
        layers: list(4, vb.pp("layers"), layer)?,
    })
}

/// A square layer.
pub fn linear(vb: VarBuilder) -> Result<Linear> {
    candle_nn::linear(WIDTH, WIDTH, vb)
}

/// A list of `count` children under `vb`.
pub fn list<T>(count: usize, vb: VarBuilder, child: impl Construct<T>) -> Result<Vec<T>> {
    (0..count).map(|index| child(vb.pp(index))).collect()
}

/// An input of two rows, on the CPU.
pub fn input() -> Tensor {
    Tensor::arange(0f32, 2. * WIDTH as f32, &Device::Cpu)
        .and_then(|values| values.reshape((2, WIDTH))?.sin())
        .unwrap()
}

/// The bits of a tensor's values, for exact comparison.
pub fn bits(tensor: &Tensor) -> Vec<u32> {
    let values = tensor
        .flatten_all()
        .and_then(|flat| flat.to_dtype(DType::F32)?.to_vec1::<f32>());
    values.unwrap().into_iter().map(f32::to_bits).collect()
}

/// A residual layer.
#[derive(Clone, Shardable)]
#[shard(residual)]
pub struct Block {
    /// The first projection.
    pub up: Linear,
    /// The second.
    pub down: Linear,
}

impl Block {
    /// Loads it.
    pub fn new(vb: VarBuilder) -> Result<Self> {
        Ok(Self {
            up: linear(vb.pp("up"))?,
            down: linear(vb.pp("down"))?,
        })
    }
}

impl Module for Block {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x + x.apply(&self.up)?.tanh()?.apply(&self.down)?
    }
}

/// An embedding, six blocks and a tied head.
#[derive(Clone, Shardable)]
#[shard(split)]
pub struct Tower {
    /// The token table.
    pub embed: Embedding,
    /// The stack.
    pub layers: Vec<Block>,
    /// The head, which shares the table.
    pub head: Linear,
}

#[shardable]
impl Tower {
    /// Loads it.
    pub fn new(vb: VarBuilder) -> Result<Self> {
        let embed = candle_nn::embedding(16, WIDTH, vb.pp("embed"))?;
        let head = Linear::new(embed.embeddings().clone(), None);
        Ok(Self {
            embed,
            layers: list(6, vb.pp("layers"), Block::new)?,
            head,
        })
    }

    /// The logits of each token.
    pub fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        let mut x = self.embed.forward(ids)?;
        for layer in &self.layers {
            x = layer.forward(&x)?;
        }
        x.apply(&self.head)
    }

    /// A few tokens, on the CPU.
    pub fn ids() -> Tensor {
        Tensor::new(&[3u32, 1, 4, 15], &Device::Cpu).unwrap()
    }
}
