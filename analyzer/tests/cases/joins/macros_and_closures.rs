//! A join is found inside macros and closures, and unknown code is taken to join what it is given.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
}

#[shardable]
impl Model {
    pub fn unknown_method(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        x.unheard_of(y) // error: [unbridged_join]
    }

    pub fn unknown_macro(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        fuse!(x => y) // error: [unbridged_join]
    }

    pub fn local_macro(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        macro_rules! plus {
            ($h:expr) => {
                $h + y
            };
        }
        plus!(x) // error: [unbridged_join]
    }

    pub fn assertion(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        assert!((x + y).is_ok(), "{}", 1); // error: [unbridged_join]
        Ok(x.clone())
    }

    pub fn closure_for_unknown_code(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        other::with(|| x + y) // error: [unbridged_join]
    }

    pub fn boxed_closure(&mut self, x: &Tensor, y: &Tensor, flag: bool) -> Result<Tensor> {
        let f: Box<dyn Fn() -> Result<Tensor>> = if flag {
            Box::new(|| x.relu())
        } else {
            Box::new(|| x + y) // error: [unbridged_join]
        };
        f()
    }
}
