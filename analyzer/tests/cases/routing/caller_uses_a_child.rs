//! A caller may use a child only on its device.

use candle_core::{Device, Module, Result, Tensor};
use candle_nn::{Embedding, Linear};

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
    embed: Embedding,
}

#[shardable]
impl Model {
    pub fn forward(&mut self, x: &Tensor, y: &Tensor, flag: bool) -> Result<Tensor> {
        x.apply(&self.a)
    }
}

impl Model {
    fn new(vb: VarBuilder) -> Result<Self> {
        todo!()
    }
}

fn input_not_moved() {
    let model = shardable::Loader::open("dir")?
        .dtype(F32)
        .load(|vb| Model::new(vb))?;
    let ids = Tensor::new(&[1u32], &Device::Cpu)?;
    model.embed.forward(&ids)?; // error: [unrouted_call] at `model.embed.forward(&ids)`
}

fn input_moved() {
    let model = shardable::Loader::open("dir")?
        .dtype(F32)
        .load(|vb| Model::new(vb))?;
    let ids = Tensor::new(&[1u32], &Device::Cpu)?;
    model
        .embed
        .forward(&ids.to_device(&model.device_of(&model.embed)?)?)?;
}

fn result_of_the_model() {
    let model = shardable::Loader::open("dir")?
        .dtype(F32)
        .load(|vb| Model::new(vb))?;
    let ids = Tensor::new(&[1u32], &Device::Cpu)?;
    (model.forward(&ids, &ids, true)? + ids)?;
}
