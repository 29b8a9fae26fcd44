//! An assignment is seen through references, closures and cells.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
}

#[shardable]
impl Model {
    pub fn through_a_pattern(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let mut h = Some(x.clone());
        if let Some(ref mut inner) = h {
            *inner = y.clone()
        }
        h.unwrap() + x // error: [unbridged_join]
    }

    pub fn in_a_closure(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let mut h = x.clone();
        let mut set = || h = y.clone();
        set();
        h + x // error: [unbridged_join]
    }

    pub fn by_unknown_code(&mut self, x: &Tensor) -> Result<Tensor> {
        let mut h = x.clone();
        other::update(&mut h);
        h + x // error: [unbridged_join]
    }

    pub fn through_a_cell(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let cell = std::cell::RefCell::new(x.clone());
        *cell.borrow_mut() = y.clone();
        &*cell.borrow() + x // error: [unbridged_join]
    }
}
