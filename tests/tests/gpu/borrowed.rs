//! A weight that is passed as an argument is a tie: the plan counts its copy, and the copy is made once.

use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::{Embedding, Linear, VarBuilder};
use shardable::{Loader, Place, Shardable, Workload, shardable};
use shardable_tests::gpus::{GIB, machine};
use shardable_tests::toy::{Block, WIDTH, assert_as_plain, checkpoint, linear, list, pinned};

const WORDS: usize = 4096;
const TABLE: u64 = (4 * WORDS * WIDTH) as u64;

#[derive(Shardable)]
#[shard(no_split)]
struct Head(Linear);

impl Head {
    fn forward(&self, x: &Tensor, table: &Tensor) -> Result<Tensor> {
        self.0.forward(x)?.matmul(table)
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Net {
    embed: Embedding,
    layers: Vec<Block>,
    head: Head,
}

#[shardable]
impl Net {
    fn new(vb: VarBuilder) -> Result<Self> {
        Ok(Self {
            embed: candle_nn::embedding(WORDS, WIDTH, vb.pp("embed"))?,
            layers: list(2, vb.pp("layers"), Block::new)?,
            head: Head(linear(vb.pp("head"))?),
        })
    }

    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        let x = self
            .layers
            .iter()
            .try_fold(self.embed.forward(ids)?, |x, layer| layer.forward(&x))?;
        let table = self.embed.embeddings().t()?;
        self.head.forward(&x, &table)
    }
}

/// It is handed the table in a way that the attribute cannot follow.
#[derive(Shardable)]
#[shard(split)]
struct Indirect {
    embed: Embedding,
    head: Head,
}

#[shardable]
impl Indirect {
    fn new(vb: VarBuilder) -> Result<Self> {
        let Net { embed, head, .. } = Net::new(vb)?;
        Ok(Self { embed, head })
    }

    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        self.head.forward(
            &self.embed.forward(ids)?,
            &Tensor::t(self.embed.embeddings())?,
        )
    }
}

fn ids(device: &Device) -> Result<Tensor> {
    Tensor::ones(1, DType::U32, device)
}

#[test]
fn it_is_planned_on_both_gpus_and_crosses_once() -> Result<()> {
    let (gpus, folder) = (machine(2, GIB), checkpoint(Net::new));
    let net = pinned(&folder, Net::new, |unit| Place::Gpu(unit / 2)).load(Net::new)?;
    assert!(
        net.plan()
            .devices()
            .iter()
            .all(|gpu| (TABLE..TABLE + TABLE / 8).contains(&gpu.weights))
    );
    net.forward(&ids(&Device::Cpu)?)?;
    gpus.reset();
    net.forward(&ids(&Device::Cpu)?)?;
    assert!(gpus.report().between_gpus().bytes < TABLE / 8);
    Ok(())
}

#[test]
fn its_copy_follows_a_write() {
    let _gpus = machine(4, GIB);
    assert_as_plain(Net::new, |net, device| {
        let before = net.forward(&ids(device)?)?;
        net.embed.embeddings().get(2)?.one_set()?;
        (before + net.forward(&ids(device)?)?)?.narrow(1, 0, 4)
    });
}

#[test]
fn a_profile_counts_one_that_the_attribute_cannot_follow() -> Result<()> {
    let (gpus, folder) = (machine(2, GIB), checkpoint(Indirect::new));
    let workload = Workload::inference(1, 1);
    let profile = Loader::open(&folder)?.measure(Indirect::new, &[workload], |net, _| {
        net.forward(&ids(&Device::Cpu)?)
    })?;
    let net = pinned(&folder, Indirect::new, Place::Gpu)
        .profile(profile)
        .load(Indirect::new)?;
    gpus.reset();
    net.forward(&ids(&Device::Cpu)?)?;
    assert!((TABLE..=net.plan().devices()[1].peak).contains(&gpus.report().gpu(1).peak));
    Ok(())
}

/// A whole layer with a split part, which is shown the part of the layer before it.
#[derive(Shardable)]
#[shard(no_split)]
struct Slice {
    inner: Indirect,
}

#[derive(Shardable)]
#[shard(split)]
struct Slices(Vec<Slice>);

impl Indirect {
    fn look_at(&mut self, _: &Self) {}
}

#[shardable]
impl Slices {
    fn forward(&mut self, ids: &Tensor) -> Result<Tensor> {
        let (before, after) = self.0.split_at_mut(1);
        after[0].inner.look_at(&before[0].inner);
        after[0].inner.embed.forward(ids)
    }
}

#[test]
fn a_profile_counts_the_weights_that_a_part_of_a_layer_is_given() -> Result<()> {
    let construct = |vb: VarBuilder| {
        list(2, vb, |vb| Indirect::new(vb).map(|inner| Slice { inner })).map(Slices)
    };
    let (gpus, folder) = (machine(2, GIB), checkpoint(construct));
    let (ids, workload) = (ids(&Device::Cpu)?, Workload::inference(1, 1));
    let profile =
        Loader::open(&folder)?.measure(construct, &[workload], |net, _| net.forward(&ids))?;
    let mut net = pinned(&folder, construct, Place::Gpu)
        .profile(profile)
        .load(construct)?;
    gpus.reset();
    net.forward(&ids)?;
    assert!((2 * TABLE..=net.plan().devices()[1].peak).contains(&gpus.report().gpu(1).peak));
    Ok(())
}
