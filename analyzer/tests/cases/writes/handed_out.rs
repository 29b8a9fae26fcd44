//! Memory is followed through all that a child hands out.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

#[derive(Shardable)]
#[shard(residual)]
struct Block {
    proj: Linear,
}

impl Block {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x + self.proj.forward(x)?
    }
}

#[derive(Shardable)]
#[shard(no_split)]
struct Ring {
    proj: Linear,
    rows: Tensor,
}

impl Ring {
    fn renew(&mut self, x: &Tensor) -> Result<Tensor> {
        let rows = x.relu()?;
        self.rows = rows.clone();
        Ok(rows)
    }

    fn lend(&self, out: &mut Option<Tensor>) {
        *out = Some(self.rows.clone())
    }

    fn rows(&self) -> Tensor {
        self.rows.clone()
    }

    fn clear(&self) -> Result<()> {
        self.rows.zero_set()
    }

    fn keep(&mut self, x: &Tensor) {
        self.rows = x.clone()
    }

    fn read(&self, state: &mut Option<Tensor>) {}
}

trait Reset {
    fn reset(&self);
}

impl<T: HasRows> Reset for T {
    fn reset(&self) {
        self.all().zero_set();
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Model {
    layers: Vec<Block>,
    ring: Ring,
}

#[shardable]
impl Model {
    pub fn returned_and_kept(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let rows = self.ring.renew(x)?;
        let far = rows.to_device(y.device())?;
        self.ring.clear()?; // error: [lost_write]
        Ok(far)
    }

    pub fn lent_through_an_argument(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let mut rows = None;
        self.ring.lend(&mut rows);
        let rows = rows.unwrap();
        let far = rows.to_device(y.device())?;
        self.ring.clear()?; // error: [lost_write]
        Ok(far)
    }

    pub fn cleared_by_a_blanket_impl(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let far = self.ring.rows().to_device(y.device())?;
        self.ring.reset(); // error: [lost_write]
        Ok(far)
    }

    pub fn state_that_may_be_untouched(&mut self, x: &Tensor) -> Result<Tensor> {
        let old = x.relu()?;
        let mut state = Some(old.clone());
        self.ring.read(&mut state);
        state.unwrap().zero_set()?; // error: [lost_write]
        Ok(old)
    }

    pub fn only_the_child_holds_it(&mut self, x: &Tensor) -> Result<Tensor> {
        let h = self.ring.renew(x)?;
        self.ring.keep(&h);
        self.ring.clear()?;
        x.relu()
    }

    pub fn decoded_into_a_buffer(&mut self, x: &Tensor) -> Result<Tensor> {
        let all = x.zeros_like()?;
        for at in 0..4 {
            let mut h = all.narrow(0, at, 1)?;
            for layer in &self.layers {
                h = layer.forward(&h)?;
            }
            all.slice_set(&h.to_device(all.device())?, 0, at)?;
        }
        Ok(all)
    }
}
