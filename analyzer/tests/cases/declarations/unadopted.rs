//! Beside an annotated model, a plain one is told that it is not adopted, unless that is allowed.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
}

#[shardable]
impl Model {
    pub fn forward(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        x.relu()
    }
}

mod reported {
    use super::*;

    // warning: [unadopted_model] at `Plain`
    struct Plain {
        a: Linear,
    }

    impl Plain {
        fn forward(&self, x: &Tensor) -> Result<Tensor> {
            x + x.apply(&self.a)?
        }
    }
}

mod allowed {
    use super::*;

    #[cfg_attr(any(), shard(allow(unadopted_model)))]
    struct Plain {
        a: Linear,
    }

    impl Plain {
        fn forward(&self, x: &Tensor) -> Result<Tensor> {
            x + x.apply(&self.a)?
        }
    }
}
