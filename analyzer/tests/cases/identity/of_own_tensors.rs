//! A whole layer may ask which tensor one of its own is.

use candle_core::{Tensor, Var, backprop::GradStore};

#[derive(Shardable)]
#[shard(no_split)]
struct Layer {
    proj: Linear,
    total: Tensor,
}

impl Layer {
    pub fn field(&self, x: &Tensor) -> Result<()> {
        self.total.id();
        Ok(())
    }

    fn key(&self, of: &Tensor) -> TensorId {
        of.id()
    }

    fn own_key(&self) -> TensorId {
        self.key(&self.total)
    }

    pub fn weight(&self, x: &Tensor) -> Result<()> {
        self.proj.weight().is_variable();
        Ok(())
    }

    pub fn output(&self, x: &Tensor) -> Result<()> {
        self.proj.forward(x)?.id();
        Ok(())
    }

    pub fn gradient_of_a_field(&self, x: &Tensor, grads: &GradStore) -> Result<()> {
        grads.get(&self.total);
        Ok(())
    }

    pub fn gradient_of_a_new_variable(&self, x: &Tensor) -> Result<()> {
        let v = Var::from_tensor(&x.detach())?;
        self.proj.forward(&v)?.backward()?.get(&v);
        Ok(())
    }

    pub fn row_of_an_argument(&self, x: &Tensor) -> Result<()> {
        x.get(0);
        Ok(())
    }
}
