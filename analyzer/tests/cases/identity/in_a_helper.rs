//! A helper may not ask which tensor the argument of a whole layer is.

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
        self.key(x);
        Ok(())
    }

    fn key(&self, of: &Tensor) -> TensorId {
        of.id() // error: [tensor_identity]
    }

    fn own_key(&self) -> TensorId {
        self.key(&self.total)
    }
}
