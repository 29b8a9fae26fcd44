//! The runtime carries a write across a bridge when its statement ends.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
}

#[shardable]
impl Model {
    pub fn to_a_view_of_the_copy(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let out = x.zeros_like()?;
        let far = out.to_device(y.device())?;
        far.narrow(0, 0, 1)?.slice_set(y, 0, 0)?;
        Ok(out)
    }

    pub fn to_the_original(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let out = x.zeros_like()?;
        let far = out.to_device(y.device())?;
        out.slice_set(x, 0, 0)?;
        far + y
    }

    pub fn on_the_next_turn(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let out = x.zeros_like()?;
        let far = out.to_device(y.device())?;
        for _ in 0..2 {
            (&far + y)?;
            out.slice_set(x, 0, 0)?;
        }
        x.relu()
    }

    pub fn between_operands(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let out = x.zeros_like()?;
        out.to_device(y.device())? + {
            out.slice_set(x, 0, 0)?;
            y
        }
    }

    pub fn before_a_lazy_bridge(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let out = x.zeros_like()?;
        let later = (0..2).map(|_| out.to_device(y.device()));
        out.slice_set(x, 0, 0)?;
        later.last().unwrap()
    }

    pub fn copy_kept_in_a_cell(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let out = x.zeros_like()?;
        let slot = RefCell::new(None);
        *slot.borrow_mut() = Some(out.to_device(y.device())?);
        let far = slot.borrow().clone().unwrap();
        far.slice_set(&y.to_device(far.device())?, 0, 0)?;
        Ok(out)
    }

    pub fn to_a_copy_of_an_argument(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let out = x.zeros_like()?;
        x.to_device(y.device())?.contiguous()?.slice_set(y, 0, 0)?;
        y.relu()
    }

    pub fn before_the_bridge(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let out = x.zeros_like()?;
        out.slice_set(&y.to_device(out.device())?, 0, 0)?;
        out.to_device(y.device())? + y
    }

    pub fn original_copied_first(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let out = x.zeros_like()?;
        let far = out.copy()?.to_device(y.device())?;
        out.slice_set(x, 0, 0)?;
        far + y
    }

    pub fn copy_copied_again(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let out = x.zeros_like()?;
        let far = x.to_device(y.device())?.copy()?;
        far.slice_set(y, 0, 0)?;
        x.relu()
    }
}
