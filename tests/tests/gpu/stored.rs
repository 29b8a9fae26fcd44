//! Models that change after loading, and state that layers read from each other.

use std::sync::{Arc, Mutex};

use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::kv_cache::{ConcatKvCache, KvCache};
use candle_nn::{Linear, VarBuilder};
use shardable::{Loader, Shardable, Workload, shardable};
use shardable_tests::gpus::{GIB, machine};
use shardable_tests::toy::{
    Block, WIDTH, assert_same_when_dealt, checkpoint, dealt, input, linear, list,
};

type Keys = Vec<Option<Tensor>>;

#[derive(Shardable)]
struct Followed(#[shard(follow)] Keys);

#[derive(Shardable)]
struct Read(#[shard(follow_reads)] Keys);

#[derive(Shardable)]
#[shard(no_split)]
struct Layer {
    linear: Linear,
    cache: ConcatKvCache,
    biases: Vec<Tensor>,
    gain: Option<Tensor>,
    shared: Arc<Mutex<Option<Tensor>>>,
}

impl Layer {
    fn new(vb: VarBuilder) -> Result<Self> {
        Ok(Self {
            linear: linear(vb)?,
            cache: ConcatKvCache::new(0),
            biases: Vec::new(),
            gain: None,
            shared: Arc::default(),
        })
    }

    /// Appends to the keys at `own`, and reads those at `other`.
    fn attend(&self, x: &Tensor, own: usize, other: usize, keys: &mut Keys) -> Result<Tensor> {
        let key = self.linear.forward(x)?;
        keys[own] = Some(Tensor::cat(
            &keys[own].iter().chain([&key]).collect::<Vec<_>>(),
            0,
        )?);
        keys[other]
            .as_ref()
            .map_or(Ok(key.clone()), |other| key.broadcast_add(&other.mean(0)?))
    }

    fn followed(&self, x: &Tensor, own: usize, keys: &mut Followed) -> Result<Tensor> {
        self.attend(x, own, own.min(2), &mut keys.0)
    }

    fn read(&self, x: &Tensor, own: usize, keys: &mut Read) -> Result<Tensor> {
        self.attend(x, own, own.min(2), &mut keys.0)
    }

    fn use_stored(&mut self, x: &Tensor) -> Result<Tensor> {
        let x = self.linear.forward(x)?;
        let (keys, _) = self.cache.append(&x, &x)?;
        let x = self
            .biases
            .iter()
            .chain(&self.gain)
            .try_fold(x, |sum, stored| sum + stored)?;
        let x = (&x + &*self.shared.lock().unwrap().get_or_insert(x.clone()))?;
        x.broadcast_add(&keys.mean(0)?)
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Net {
    layers: Vec<Layer>,
    memory: KvCache,
}

#[shardable]
impl Net {
    fn new(vb: VarBuilder) -> Result<Self> {
        Ok(Self {
            layers: list(6, vb.pp("layers"), Layer::new)?,
            memory: KvCache::new(0, 16),
        })
    }

    fn forward(&self, x: &Tensor, keys: &mut Keys) -> Result<Tensor> {
        self.layers
            .iter()
            .enumerate()
            .try_fold(x.clone(), |x, (at, layer)| layer.attend(&x, at, at, keys))
    }

    fn followed(&self, x: &Tensor, keys: &mut Followed) -> Result<Tensor> {
        self.layers
            .iter()
            .enumerate()
            .try_fold(x.clone(), |x, (at, layer)| layer.followed(&x, at, keys))
    }

    fn read(&self, x: &Tensor, keys: &mut Read) -> Result<Tensor> {
        self.layers
            .iter()
            .enumerate()
            .try_fold(x.clone(), |x, (at, layer)| layer.read(&x, at, keys))
    }

    fn store(&mut self, x: &Tensor) -> Result<()> {
        let shared = Arc::default();
        for layer in &mut self.layers {
            layer.cache.append(x, x)?;
            layer.biases.push(x.clone());
            layer.gain = Some(x.cos()?);
            layer.shared = Arc::clone(&shared);
        }
        Ok(())
    }

    fn use_stored(&mut self, x: &Tensor) -> Result<Tensor> {
        self.layers
            .iter_mut()
            .try_fold(x.clone(), |x, layer| layer.use_stored(&x))
    }

    fn remember(&mut self, x: &Tensor) -> Result<Tensor> {
        let (k, v) = (self.layers[1].use_stored(x)?, self.layers[2].use_stored(x)?);
        let (k, v) = self.memory.append(&k, &v)?;
        k + v
    }
}

#[test]
fn what_a_parent_stores_in_a_child_goes_to_its_device() {
    let _gpus = machine(4, GIB);
    assert_same_when_dealt(Net::new, |net| {
        net.store(&input())?;
        net.use_stored(&input())
    });
}

#[test]
fn a_callee_with_no_device_gets_its_arguments_on_one() {
    let _gpus = machine(4, GIB);
    assert_same_when_dealt(Net::new, |net| net.remember(&input()));
}

#[test]
fn layers_may_be_pruned_and_reordered() {
    let _gpus = machine(4, GIB);
    let changes: [fn(&mut Vec<Layer>); 2] =
        [|layers| drop(layers.remove(1)), |layers| layers.swap(0, 3)];
    for change in changes {
        assert_same_when_dealt(Net::new, |net| {
            change(&mut net.layers);
            let mut keys = vec![None; 6];
            net.forward(&net.forward(&input(), &mut keys)?, &mut keys)
        });
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Pair {
    attention: Layer,
    mlp: Linear,
}

#[shardable]
impl Pair {
    fn forward(&self, x: &Tensor, at: usize, keys: &mut Keys) -> Result<Tensor> {
        self.mlp
            .forward(&self.attention.attend(x, at, at / 2 * 2, keys)?)
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Pairs(Vec<Pair>);

#[shardable]
impl Pairs {
    fn forward(&self, x: &Tensor, keys: &mut Keys) -> Result<Tensor> {
        self.0
            .iter()
            .enumerate()
            .try_fold(x.clone(), |x, (at, pair)| pair.forward(&x, at, keys))
    }
}

#[test]
fn a_part_of_a_split_layer_may_read_another_layers_keys() {
    let _gpus = machine(4, GIB);
    let pair = |vb: VarBuilder| {
        Ok(Pair {
            attention: Layer::new(vb.pp("attention"))?,
            mlp: linear(vb.pp("mlp"))?,
        })
    };
    assert_same_when_dealt(
        |vb: VarBuilder| list(4, vb, pair).map(Pairs),
        |net| {
            let mut keys = vec![None; 4];
            net.forward(&net.forward(&input(), &mut keys)?, &mut keys)
        },
    );
}

const ROWS: usize = 1024;
const KEYS_BYTES: u64 = (4 * ROWS * WIDTH) as u64;

fn prompt() -> Tensor {
    Tensor::ones((ROWS, WIDTH), DType::F32, &Device::Cpu).unwrap()
}

#[test]
fn follow_reads_moves_only_the_keys_that_are_read() {
    let gpus = machine(4, GIB);
    assert_same_when_dealt(Net::new, |net| {
        let mut keys = Read(vec![None; 6]);
        net.read(&net.read(&input(), &mut keys)?, &mut keys)
    });

    let model = Loader::open(checkpoint(Net::new))
        .unwrap()
        .max_memory("2x1GiB".parse().unwrap())
        .load(Net::new)
        .unwrap();
    let (mut followed, mut read) = (Followed(vec![None; 6]), Read(vec![None; 6]));
    model.followed(&prompt(), &mut followed).unwrap();
    model.read(&prompt(), &mut read).unwrap();
    let keys_moved_by = |step: &mut dyn FnMut() -> Result<Tensor>| {
        gpus.reset();
        step().unwrap();
        gpus.report().between_gpus().bytes / KEYS_BYTES
    };
    assert_eq!(
        keys_moved_by(&mut || model.followed(&input(), &mut followed)),
        12
    );
    assert_eq!(
        keys_moved_by(&mut || model.read(&input(), &mut read)),
        2,
        "layer 2's, home and out again"
    );
}

#[test]
fn a_profile_counts_the_state_that_follows() {
    let workload = Workload::inference(1, ROWS);
    let folder = checkpoint(Net::new);
    let loader = Loader::open(&folder).unwrap();
    let run = |model: &Net| model.followed(&prompt(), &mut Followed(vec![None; 6]));
    let gpus = machine(3, GIB);
    let profile = loader
        .measure(Net::new, &[workload], |model, _| run(model))
        .unwrap();
    let model = loader.profile(profile).load(Net::new).unwrap();
    gpus.reset();
    run(&model).unwrap();
    for (gpu, planned) in gpus.report().gpus().iter().zip(model.plan().devices()) {
        assert!(gpu.peak <= planned.peak, "{gpu:?} against {planned:?}");
    }
}

/// Its first field is at its own address.
#[derive(Shardable)]
#[shard(split)]
#[repr(C)]
struct Inner {
    first: Block,
    second: Linear,
}

#[shardable]
impl Inner {
    fn is_given_on_host(&self, x: &Tensor) -> bool {
        x.device().is_cpu()
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Outer {
    inner: Inner,
}

#[shardable]
impl Outer {
    fn is_given_on_host(&mut self, x: &Tensor) -> bool {
        self.inner.is_given_on_host(x)
    }
}

#[test]
fn a_split_child_is_not_taken_for_a_part_of_its_first_unit() {
    let _gpus = machine(2, GIB);
    let construct = |vb: VarBuilder| {
        Ok(Outer {
            inner: Inner {
                first: Block::new(vb.pp("first"))?,
                second: linear(vb.pp("second"))?,
            },
        })
    };
    assert!(dealt(construct, 2).is_given_on_host(&input()));
}
