//! What may go to a child that is apart, and what may come back.

use candle_core::{Device, Module, Result, Tensor};
use candle_nn::{Linear, kv_cache::KvCache};

type Pair = (Tensor, Option<Tensor>);

#[derive(Shardable)]
struct Masks { causal: Tensor }

struct Bare { causal: Tensor }

#[derive(Shardable)]
struct Outputs { hidden: Tensor }

#[derive(Shardable)]
#[shard(attention)]
struct Child { proj: Linear, cache: KvCache }

impl Child {
    fn masked(&self, x: &Tensor, mask: Option<&Tensor>, masks: &Masks, steps: &mut usize) -> Result<Pair> { todo!() }
    fn step(&mut self, x: &Tensor) -> anyhow::Result<Vec<Tensor>> {
        let (k, v) = self.cache.append(&self.proj.forward(x)?, x)?;
        Ok(vec![k.matmul(&v)?])
    }
    fn infallible(&self, x: Tensor) -> (Tensor, Tensor, Tensor) { todo!() }
    fn reset(&mut self) { self.cache.reset() }
    fn width(&self) -> Result<usize> { self.proj.weight().dim(0) }

    fn cached(&self, x: &Tensor, cache: &mut KvCache) -> Result<Tensor> { todo!() }
    fn locked(&self, total: &Mutex<Tensor>) -> Result<Tensor> { todo!() }
    fn bare(&self, masks: &Bare) -> Result<Tensor> { todo!() }
    fn hooked(&self, hook: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> { todo!() }
    fn with(&self, x: &Tensor, other: &Linear) -> Result<Tensor> { other.forward(x) }

    fn outputs(&self, x: &Tensor) -> Result<Outputs> { todo!() }
    fn counted(&self, x: &Tensor) -> Result<(Tensor, usize)> { todo!() }
    fn boxed(&self, x: &Tensor) -> Result<Box<Tensor>> { todo!() }
    fn own_error(&self, x: &Tensor) -> std::result::Result<Tensor, String> { todo!() }
    fn weight(&self) -> &Tensor { self.proj.weight() }
    fn home(&self) -> Device { self.proj.weight().device().clone() }
}

#[derive(Shardable)]
#[shard(no_split)]
struct Host { #[shard(apart)] child: Child, #[shard(apart)] proj: Linear, near: Linear, table: Tensor, cache: KvCache }

#[shardable]
impl Host {
    pub fn accepted(&mut self, x: &Tensor, masks: &Masks) -> anyhow::Result<()> {
        self.child.masked(&(x * &self.table)?, Some(x), masks, &mut 0)?;
        self.child.step(&self.near.forward(x)?)?;
        self.child.infallible(x.clone());
        self.child.reset();
        self.child.width()?;
        Ok(())
    }
    pub fn arguments(&mut self, x: &Tensor, total: &Mutex<Tensor>, bare: &Bare) -> Result<Tensor> {
        self.child.cached(x, &mut self.cache)?; // error: [unsafe_apart] "given state" at `&mut self.cache`
        self.child.locked(total)?; // error: [unsafe_apart] "given state"
        self.child.bare(bare)?; // error: [unsafe_apart] "`Bare` is not `Shardable`"
        self.child.hooked(|y| y + x)?; // error: [unsafe_apart] "a closure"
        self.child.with(x, &self.near)?; // error: [unsafe_apart] "a weight or a layer" at `&self.near`
        self.proj.forward(&self.table.t()?)?; // error: [unsafe_apart] "a weight or a layer"
        self.through(self.near.weight())
    }
    fn through(&self, x: &Tensor) -> Result<Tensor> {
        self.proj.forward(x) // error: [unsafe_apart] "a weight or a layer"
    }
    pub fn results(&self, x: &Tensor) {
        self.child.outputs(x); // error: [unsafe_apart] "cannot be brought back"
        self.child.counted(x); // error: [unsafe_apart] "cannot be brought back"
        self.child.boxed(x); // error: [unsafe_apart] "cannot be brought back"
        self.child.own_error(x); // error: [unsafe_apart] "cannot be brought back"
        self.child.weight(); // error: [unsafe_apart] "cannot be brought back"
        self.child.home(); // error: [unsafe_apart] "cannot be brought back"
        self.proj.weight(); // error: [unsafe_apart] "cannot be brought back"
        self.proj.bias(); // error: [unsafe_apart] "cannot be brought back"
    }
}
