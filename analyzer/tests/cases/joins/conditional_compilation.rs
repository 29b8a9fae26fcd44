//! Code is analysed under each setting of `cfg`.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
}

#[shardable]
impl Model {
    pub fn two_bindings(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        #[cfg(feature = "a")]
        let h = y;
        #[cfg(not(feature = "a"))]
        let h = x;
        h + x // error: [unbridged_join]
    }

    pub fn two_blocks(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        #[cfg(feature = "a")]
        {
            x + y // error: [unbridged_join]
        }
        #[cfg(not(feature = "a"))]
        {
            x.relu()
        }
    }

    pub fn optional_assignment(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let mut h = y.clone();
        #[cfg(feature = "a")]
        {
            h = x.clone();
        }
        h + x // error: [unbridged_join]
    }

    pub fn two_functions(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        #[cfg(a)]
        fn mix(x: &Tensor, y: &Tensor) -> Result<Tensor> {
            x.relu()
        }
        #[cfg(not(a))]
        fn mix(x: &Tensor, y: &Tensor) -> Result<Tensor> {
            x + y
        }
        mix(x, y) // error: [unbridged_join]
    }
}
