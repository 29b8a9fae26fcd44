//! A private method is judged by its callers, and a public one by its signature.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

mod private {
    use super::*;

    #[derive(Shardable)]
    #[shard(split)]
    struct Model {
        a: Linear,
    }

    #[shardable]
    impl Model {
        pub fn forward(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
            self.sum(x, &x.relu()?)
        }

        fn sum(&self, p: &Tensor, q: &Tensor) -> Result<Tensor> {
            p + q
        }
    }
}

mod public {
    use super::*;

    #[derive(Shardable)]
    #[shard(split)]
    struct Model {
        a: Linear,
    }

    #[shardable]
    impl Model {
        pub fn forward(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
            self.sum(x, &x.relu()?)
        }

        pub fn sum(&self, p: &Tensor, q: &Tensor) -> Result<Tensor> {
            p + q // error: [unbridged_join] at `p + q`
        }
    }
}
