//! A routed call is a bridge for what the child returns, keeps or writes.

use candle_core::{Module, Result, Tensor};
use candle_nn::{Activation, Linear};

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
    act: Activation,
    k: Storing,
}

#[shardable]
impl Model {
    pub fn result_is_the_argument(&mut self, x: &Tensor) -> Result<Tensor> {
        let out = scratch(x)?;
        let h = self.k.pass(&out)?;
        h.slice_set(&h, 0, 0)?; // error: [lost_write]
        Ok(out)
    }

    pub fn result_may_be_the_argument(&mut self, x: &Tensor) -> Result<Tensor> {
        let out = scratch(x)?;
        let h = self.k.run(&out)?;
        out.slice_set(x, 0, 0)?; // error: [lost_write]
        Ok(h)
    }

    pub fn childs_memory(&mut self, x: &Tensor) -> Result<Tensor> {
        let out = scratch(x)?;
        self.k.memory().to_device(x.device())?.slice_set(x, 0, 0)?; // error: [lost_write]
        x.relu()
    }

    pub fn kept_by_the_child(&mut self, x: &Tensor) -> Result<Tensor> {
        let out = scratch(x)?;
        self.k.keep(&out);
        out.slice_set(x, 0, 0)?; // error: [lost_write]
        x.relu()
    }

    pub fn written_by_the_child(&mut self, x: &Tensor) -> Result<Tensor> {
        let out = scratch(x)?;
        let mut rows = Rows { rows: out.clone() };
        self.k.fill(x, &mut rows)?; // error: [lost_write]
        Ok(out)
    }

    pub fn helper_called_again(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let out = scratch(x)?;
        out.to_device(y.device())?.slice_set(y, 0, 0)?; // error: [lost_write]
        scratch(x)?;
        Ok(out)
    }

    pub fn cat_of_one(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let out = scratch(x)?;
        Tensor::cat(&[out.to_device(y.device())?], 0)?.slice_set(y, 0, 0)?; // error: [lost_write]
        Ok(out)
    }

    pub fn activation(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let out = scratch(x)?;
        self.act // error: [lost_write]
            .forward(&out.to_device(y.device())?)?
            .slice_set(y, 0, 0)?;
        Ok(out)
    }
}
