//! A field of a whole child may be assigned.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

#[derive(Shardable)]
struct Rows {
    #[shard(follow)]
    rows: Tensor,
}

#[derive(Shardable)]
#[shard(no_split)]
struct Storing {
    proj: Linear,
    kept: Option<Tensor>,
    f: Box<dyn Module>,
}

impl Storing {
    fn pass(&self, x: &Tensor) -> Result<Tensor> {
        Ok(x.clone())
    }

    fn run(&self, x: &Tensor) -> Result<Tensor> {
        self.f.forward(x)
    }

    fn memory(&self) -> Tensor {
        self.kept.clone().unwrap()
    }

    fn keep(&mut self, x: &Tensor) {
        self.kept = Some(x.clone())
    }

    fn fill(&self, x: &Tensor, rows: &mut Rows) -> Result<()> {
        rows.rows.slice_set(x, 0, 0)
    }
}

fn scratch(x: &Tensor) -> Result<Tensor> {
    x.zeros_like()
}

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
    k: Storing,
}

#[shardable]
impl Model {
    pub fn forward(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let out = scratch(x)?;
        self.k.kept = Some(x.clone());
        x.relu()
    }
}
