//! A write is safe if no routed call has parted its tensor from a copy that is still in use.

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
    pub fn new_result(&mut self, x: &Tensor) -> Result<Tensor> {
        let out = scratch(x)?;
        let h = self.a.forward(&out)?;
        out.slice_set(&h.to_device(x.device())?, 0, 0)?;
        Ok(h)
    }

    pub fn state_filled_twice(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let out = scratch(x)?;
        let mut rows = Rows {
            rows: y.zeros_like()?,
        };
        for _ in 0..2 {
            self.k.fill(x, &mut rows)?;
        }
        Ok(rows.rows)
    }
}
