//! A mutable pointer may not point into a field, even inside a custom operation.

use candle_core::{Tensor, backprop::GradStore};

#[derive(Shardable)]
struct State {
    keys: Vec<Tensor>,
}

#[derive(Shardable)]
#[shard(no_split)]
struct Layer {
    proj: Linear,
    total: Tensor,
}

impl Layer {
    pub fn forward(&self, x: &Tensor, state: &mut State, grads: &GradStore) -> Result<()> {
        self.total.apply_op2_no_bwd(x, &Scatter);
        Ok(())
    }

    fn key(&self, of: &Tensor) -> TensorId {
        of.id()
    }

    fn own_key(&self) -> TensorId {
        self.key(&self.total)
    }
}

struct Scatter;

impl CustomOp2 for Scatter {
    fn cpu_fwd(
        &self,
        to: &CpuStorage,
        _: &Layout,
        from: &CpuStorage,
        _: &Layout,
    ) -> Result<(CpuStorage, Shape)> {
        // error: [raw_pointer_write]
        unsafe { *(to.as_slice::<f32>()?.as_ptr() as *mut f32) = from.as_slice::<f32>()?[0] }
        todo!()
    }
}
