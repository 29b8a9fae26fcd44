//! A caller gets its own tensors back in a struct that it lends only if that is `Shardable`.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

struct Plain {
    last: Tensor,
}

#[derive(Shardable)]
struct Derived {
    last: Tensor,
}

struct Counts {
    calls: usize,
}

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
}

#[shardable]
impl Model {
    // error: [unmovable_result]
    pub fn plain(&self, state: &mut Plain) -> Result<()> {
        state.last = self.a.forward(&state.last)?;
        Ok(())
    }

    // error: [unmovable_result]
    pub fn optional(&self, x: &Tensor, state: Option<&mut Plain>) -> Result<()> {
        if let Some(state) = state {
            state.last = self.a.forward(x)?;
        }
        Ok(())
    }

    // error: [unmovable_result]
    pub fn only_sent(&self, state: &mut Plain) -> Result<Tensor> {
        self.a.forward(&state.last)
    }

    pub fn only_listed(&self, x: &Tensor, state: &mut Plain) -> Result<Tensor> {
        state.last = self.a.weight().clone();
        self.a.forward(x)
    }

    pub fn derived(&self, state: &mut Derived, counts: &mut Counts) -> Result<()> {
        counts.calls += 1;
        state.last = self.a.forward(&state.last)?;
        Ok(())
    }
}
