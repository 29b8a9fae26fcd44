//! A result with computed tensors has to be `Shardable`, so that it can return to the caller.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

struct Plain {
    logits: Tensor,
}

struct Usage {
    tokens: usize,
}

enum Own {
    Candle(candle_core::Error),
}

type OwnResult<T> = std::result::Result<T, Own>;

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
}

#[shardable]
impl Model {
    // error: [unmovable_result]
    pub fn plain_struct(&self, x: &Tensor) -> Result<Plain> {
        let logits = self.a.forward(x).unwrap();
        Ok(Plain { logits })
    }

    // error: [unmovable_result]
    pub fn list_of_plain_structs(&self, x: &Tensor) -> Vec<Plain> {
        let logits = self.a.forward(x).unwrap();
        vec![Plain { logits }]
    }

    // error: [unmovable_result]
    pub fn tuple_with_a_plain_struct(&self, x: &Tensor) -> Result<(Tensor, Usage)> {
        let logits = self.a.forward(x).unwrap();
        Ok((logits, Usage { tokens: 1 }))
    }

    // error: [unmovable_result]
    pub fn iterator(&self, x: &Tensor) -> impl Iterator<Item = Tensor> {
        let logits = self.a.forward(x).unwrap();
        std::iter::once(logits)
    }

    // error: [unmovable_result]
    pub fn boxed_iterator(&self, x: &Tensor) -> Result<Box<dyn Iterator<Item = Tensor>>> {
        let logits = self.a.forward(x).unwrap();
        Ok(Box::new(std::iter::once(logits)))
    }

    // error: [unmovable_result]
    pub fn closure(&self, x: &Tensor) -> impl Fn() -> Tensor {
        let logits = self.a.forward(x).unwrap();
        move || logits.clone()
    }

    // error: [unmovable_result]
    pub fn string_error(&self, x: &Tensor) -> std::result::Result<Tensor, String> {
        let logits = self.a.forward(x).unwrap();
        Ok(logits)
    }

    // error: [unmovable_result]
    pub fn io_error(&self, x: &Tensor) -> std::io::Result<Tensor> {
        let logits = self.a.forward(x).unwrap();
        Ok(logits)
    }

    // error: [unmovable_result]
    pub fn own_error(&self, x: &Tensor) -> OwnResult<Tensor> {
        let logits = self.a.forward(x).unwrap();
        Ok(logits)
    }

    // error: [unmovable_result]
    pub fn result_in_an_option(&self, x: &Tensor) -> Option<Result<Tensor>> {
        let logits = self.a.forward(x).unwrap();
        Some(Ok(logits))
    }
}
