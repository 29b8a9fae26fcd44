//! Values that are on one device do not join.

use candle_core::{Module, Result, Tensor};
use candle_nn::{Activation, Linear};

#[derive(Shardable)]
#[shard(residual)]
struct Block {
    proj: Linear,
}

impl Block {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x + self.proj.forward(x)?
    }

    fn masked(&self, x: &Tensor, mask: Option<&Tensor>) -> Result<Tensor> {
        todo!()
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
    b: Linear,
    act: Activation,
    layers: Vec<Block>,
    table: Tensor,
    cache: Option<(Tensor, Tensor)>,
    scale: f64,
}

#[shardable]
impl Model {
    pub fn chain(&mut self, x: &Tensor) -> Result<Tensor> {
        x.apply(&self.a)?.apply(&self.b)
    }

    pub fn weightless_child(&mut self, x: &Tensor) -> Result<Tensor> {
        x * x.apply(&self.act)?
    }

    pub fn same_child_twice(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        x.apply(&self.a)? + y.apply(&self.a)?
    }

    pub fn index_in_a_tuple(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        x.i((.., y))
    }

    pub fn chunks_of_one_output(&mut self, x: &Tensor) -> Result<Tensor> {
        let h = x.apply(&self.a)?.chunk(2, 1)?;
        &h[0] * h[1].silu()?
    }

    pub fn only_shape_and_type(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        x.reshape(y.shape())?.to_dtype(y.dtype())? * (y.dim(0)? as f64 * self.scale)
    }

    pub fn made_on_the_same_device(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        x + Tensor::ones(y.dims(), y.dtype(), x.device())?
    }

    pub fn through_the_host(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        x + Tensor::new(y.to_vec1::<f32>()?, x.device())?
    }

    pub fn moved_first(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        x.to_device(y.device())? + y
    }

    pub fn constants(&mut self, x: &Tensor) -> Result<Tensor> {
        x * other::SCALE * f64::MAX.sqrt()
    }

    pub fn both_moved_to_a_table(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let d = self.table.device();
        x.to_device(d)? + y.to_device(d)? + &self.table
    }

    pub fn chosen_once(&mut self, x: &Tensor, y: &Tensor, flag: bool) -> Result<Tensor> {
        let h = if flag { x.clone() } else { y.clone() };
        &h * h.tanh()?
    }

    pub fn chosen_as_a_pair(&mut self, x: &Tensor, y: &Tensor, flag: bool) -> Result<Tensor> {
        let (p, q) = if flag { (x, x) } else { (y, y) };
        p + q
    }

    pub fn loop_over_layers(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let mut h = x.clone();
        for l in &self.layers {
            h = l.masked(&h, Some(y))?;
            h = (&h * &h)?;
        }
        Ok(h)
    }

    pub fn branch_that_bails(&mut self, x: &Tensor, y: &Tensor, flag: bool) -> Result<Tensor> {
        let mut h = x.clone();
        if flag {
            h = y.clone();
            candle_core::bail!("no")
        }
        h + x
    }

    pub fn outputs_moved_and_stacked(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let mut all = vec![];
        for l in &self.layers {
            all.push(l.forward(x)?.to_device(y.device())?)
        }
        Tensor::cat(&all, 0)
    }

    pub fn rows_stacked(&mut self, x: &Tensor) -> Result<Tensor> {
        let all = (0..3).map(|i| x.get(i)).collect::<Result<Vec<_>>>()?;
        Tensor::stack(&all, 0)
    }

    pub fn cache_just_assigned(&mut self, x: &Tensor) -> Result<Tensor> {
        self.cache = Some((x.clone(), x.clone()));
        let (k, v) = self.cache.as_ref().unwrap();
        k + v
    }

    pub fn printed_and_logged(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        println!("{x} {}", y);
        tracing::debug!(shape = ?x.shape(), %y);
        Ok(x.clone())
    }

    pub fn helper_reads_only_the_rank(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        fn scaled(x: &Tensor, like: &Tensor) -> Result<Tensor> {
            x * like.rank() as f64
        }
        scaled(x, y)
    }
}
