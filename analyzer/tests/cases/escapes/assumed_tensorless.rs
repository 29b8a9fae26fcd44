//! What was taken to hold no tensor may hold one.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

#[derive(Shardable)]
#[shard(residual)]
struct Block {
    proj: Linear,
}

impl Block {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x + self.proj.forward(x)?
    }

    fn tap(&self, x: &Tensor, taps: &mut Taps) {}
}

#[derive(Default, Shardable)]
struct Taps {
    first: Option<Tensor>,
}

thread_local! { static LAST: RefCell<Option<Tensor>> = RefCell::new(None); }

lazy_static::lazy_static! { static ref MEAN: Tensor = todo!(); }

#[derive(Shardable)]
#[shard(split)]
struct Model {
    layers: Vec<Block>,
}

#[shardable]
impl Model {
    pub fn default_with_a_type(&mut self, x: &Tensor) -> Result<Tensor> {
        let mut taps: Taps = Default::default();
        self.layers[0].tap(x, &mut taps);
        x + taps.first.unwrap() // error: [unbridged_join]
    }

    pub fn default_without_a_type(&mut self, x: &Tensor) -> Result<Tensor> {
        let mut taps = Default::default();
        self.layers[0].tap(x, &mut taps);
        let Taps { first } = taps;
        x + first.unwrap() // error: [unbridged_join]
    }

    pub fn default_filled_by_unknown_code(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let mut taps = Default::default();
        other::fill(&mut taps, y);
        x + other::first(&taps) // error: [unbridged_join]
    }

    pub fn thread_local(&mut self, x: &Tensor) -> Result<Tensor> {
        LAST.with(|last| x + last.borrow().as_ref().unwrap()) // error: [unbridged_join]
    }

    pub fn thread_local_borrowed(&mut self, x: &Tensor) -> Result<Tensor> {
        LAST.with_borrow(|last| x + last.as_ref().unwrap()) // error: [unbridged_join]
    }

    pub fn lazy_static(&mut self, x: &Tensor) -> Result<Tensor> {
        x.broadcast_add(&MEAN) // error: [unbridged_join]
    }

    pub fn unknown_constant(&mut self, x: &Tensor) -> Result<Tensor> {
        x.broadcast_add(&other::MEAN) // error: [unbridged_join]
    }

    pub fn converted_from_numbers(&mut self, x: &Tensor) -> Result<Tensor> {
        x.broadcast_mul(&vec![1f32].try_into()?) // error: [unbridged_join]
    }

    pub fn unknown_collection(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        // error: [unbridged_join]
        let all: other::Stack = vec![x.clone(), y.clone()].into_iter().collect();
        x.relu()
    }

    pub fn unknown_macro_named_as_a_logger(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        other::error!(x, y) // error: [unbridged_join]
    }

    pub fn unknown_macro_named_as_in_std(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        use other::println;
        println!(x, y) // error: [unbridged_join]
    }

    pub fn tensor_as_an_error(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let failed: std::result::Result<(), Tensor> = Err(y.clone());
        match failed {
            Err(h) => x + h, // error: [unbridged_join]
            _ => x.relu(),
        }
    }
}
