//! A whole layer may not ask which tensor its argument is, because it may be given a copy.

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
    pub fn id(&self, x: &Tensor) -> Result<()> {
        x.id(); // error: [tensor_identity]
        Ok(())
    }

    fn key(&self, of: &Tensor) -> TensorId {
        of.id()
    }

    fn own_key(&self) -> TensorId {
        self.key(&self.total)
    }

    pub fn id_of_a_clone(&self, x: &Tensor) -> Result<()> {
        x.clone().id(); // error: [tensor_identity]
        Ok(())
    }

    pub fn id_of_state(&self, x: &Tensor, state: &mut State) -> Result<()> {
        state.keys[0].id(); // error: [tensor_identity]
        Ok(())
    }

    pub fn is_variable(&self, x: &Tensor) -> Result<()> {
        x.is_variable(); // error: [tensor_identity]
        Ok(())
    }

    pub fn given_gradient(&self, x: &Tensor, grads: &GradStore) -> Result<()> {
        grads.get(x); // error: [tensor_identity]
        Ok(())
    }

    pub fn gradient_read(&self, x: &Tensor) -> Result<()> {
        self.proj.forward(x)?.backward()?.get(x); // error: [tensor_identity]
        Ok(())
    }

    pub fn gradient_removed(&self, x: &Tensor) -> Result<()> {
        self.proj.forward(x)?.backward()?.remove(&x); // error: [tensor_identity]
        Ok(())
    }
}
