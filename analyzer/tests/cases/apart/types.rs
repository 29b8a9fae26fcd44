//! The types of field that cannot be apart, however they are used.

use candle_core::{Module, Result, Tensor};
use candle_nn::{Activation, Dropout, Func, Linear};

#[derive(Shardable)]
struct Wrapper { proj: Linear, #[shard(opaque)] other: other::Layer }

#[derive(Shardable)]
struct Optional { proj: Option<Linear> }

#[derive(Shardable)]
struct Sharing { proj: Linear, total: Arc<Mutex<Tensor>> }

#[derive(Shardable)]
#[shard(random)]
struct Noisy { proj: Linear, dropout: Dropout }

trait Block: Shardable { fn run(&self, x: &Tensor) -> Result<Tensor>; }

#[derive(Shardable)]
struct Dense { proj: Linear }

impl Block for Dense {
    fn run(&self, x: &Tensor) -> Result<Tensor> { self.proj.forward(x) }
}

#[derive(Shardable)]
#[shard(no_split)]
struct Host {
    #[shard(apart)] count: usize, // error: [unsafe_apart] "not a layer with weights"
    #[shard(apart)] act: Activation, // error: [unsafe_apart] "not a layer with weights"
    #[shard(apart)] by_name: HashMap<String, Linear>, // error: [unsafe_apart] "not a layer with weights"
    #[shard(apart)] grid: Vec<Vec<Linear>>, // error: [unsafe_apart] "not a layer with weights"
    #[shard(apart)] raw: Vec<Tensor>, // error: [unsafe_apart] "not a layer with weights"
    #[shard(apart)] closure: Func<'static>, // error: [unsafe_apart] "cannot see"
    #[shard(apart)] erased: Vec<Box<dyn Module>>, // error: [unsafe_apart] "cannot see"
    #[shard(apart)] wrapper: Wrapper, // error: [unsafe_apart] "cannot see"
    #[shard(apart)] optional: Optional, // error: [unsafe_apart] "may hold no tensor"
    #[shard(apart)] sharing: Sharing, // error: [unsafe_apart] "behind a lock"
    #[shard(apart)] noisy: Noisy, // error: [unsafe_apart] "random numbers"
    #[shard(apart, allow(unsafe_apart))] allowed: Optional,
    #[shard(apart)] blocks: Vec<Box<dyn Block>>,
}

#[shardable]
impl Host {
    fn forward(&self, x: &Tensor, at: usize) -> Result<Tensor> { x + self.blocks[at].run(x)? }
}

#[derive(Shardable)]
#[shard(split)]
struct Model {
    #[shard(apart)] hosts: Vec<Host>, // warning: [stale_declaration] "needs no `apart`"
}
