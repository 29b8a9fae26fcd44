//! These results can return to the caller, or have no need to.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

struct Plain {
    logits: Tensor,
}

#[derive(Shardable)]
struct Derived {
    logits: Tensor,
}

struct Usage {
    tokens: usize,
}

enum Own {
    Candle(candle_core::Error),
}

enum Derives {
    Candle(#[from] candle_core::Error),
}

struct Converts;

impl From<candle_core::Error> for Converts {
    fn from(_: candle_core::Error) -> Self {
        Self
    }
}

type OwnResult<T> = std::result::Result<T, Own>;

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
    table: Tensor,
}

#[shardable]
impl Model {
    pub fn tensor(&self, x: &Tensor) -> Tensor {
        let logits = self.a.forward(x).unwrap();
        logits
    }

    pub fn derived_and_nested(&self, x: &Tensor) -> Result<(Derived, Option<Vec<Tensor>>, usize)> {
        let logits = self.a.forward(x).unwrap();
        Ok((Derived { logits }, None, 1))
    }

    pub fn anyhow_error(&self, x: &Tensor) -> anyhow::Result<Tensor> {
        let logits = self.a.forward(x).unwrap();
        Ok(logits)
    }

    pub fn boxed_error(
        &self,
        x: &Tensor,
    ) -> std::result::Result<Tensor, Box<dyn std::error::Error>> {
        let logits = self.a.forward(x).unwrap();
        Ok(logits)
    }

    pub fn error_with_a_conversion(&self, x: &Tensor) -> std::result::Result<Tensor, Converts> {
        let logits = self.a.forward(x).unwrap();
        Ok(logits)
    }

    pub fn error_with_a_derived_conversion(
        &self,
        x: &Tensor,
    ) -> std::result::Result<Tensor, Derives> {
        let logits = self.a.forward(x).unwrap();
        Ok(logits)
    }

    pub fn no_tensor(&self, x: &Tensor) -> OwnResult<Usage> {
        let logits = self.a.forward(x).unwrap();
        Ok(Usage {
            tokens: logits.rank(),
        })
    }

    pub fn numbers(&self, x: &Tensor) -> OwnResult<Vec<f32>> {
        let logits = self.a.forward(x).unwrap();
        Ok(logits.to_vec1().unwrap())
    }

    pub fn reference(&self, x: &Tensor) -> &Tensor {
        let logits = self.a.forward(x).unwrap();
        &self.table
    }

    pub fn moved_by_hand(&self, x: &Tensor) -> Result<Plain> {
        let logits = self.a.forward(x).unwrap();
        Ok(Plain {
            logits: logits.to_device(x.device())?,
        })
    }
}
