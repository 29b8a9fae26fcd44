//! A tensor from the host, from a global or from unknown code may be on any device.

use candle_core::{Device, Module, Result, Tensor};
use candle_nn::Linear;

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
}

#[shardable]
impl Model {
    pub fn host_tensor(&mut self, x: &Tensor) -> Result<Tensor> {
        x + Tensor::new(1f32, &Device::Cpu)? // error: [unbridged_join]
    }

    pub fn unknown_function(&mut self, x: &Tensor) -> Result<Tensor> {
        x + other::table() // error: [unbridged_join]
    }

    pub fn unknown_function_of_the_input(&mut self, x: &Tensor) -> Result<Tensor> {
        x + other::relocate(x)? // error: [unbridged_join]
    }

    pub fn own_static(&mut self, x: &Tensor) -> Result<Tensor> {
        static TABLE: OnceLock<Tensor> = OnceLock::new();
        x + TABLE.get_or_init(|| x.clone()) // error: [unbridged_join]
    }

    pub fn unknown_static(&mut self, x: &Tensor) -> Result<Tensor> {
        x + &*other::TABLE // error: [unbridged_join]
    }

    pub fn unknown_cell(&mut self, x: &Tensor) -> Result<Tensor> {
        x + other::TABLE.get().unwrap() // error: [unbridged_join]
    }

    pub fn channel(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let (into, from) = std::sync::mpsc::channel();
        into.send(y.clone()).unwrap(); // error: [unbridged_join]
        x + from.recv().unwrap() // error: [unbridged_join]
    }

    pub fn shared_list(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let all: Arc<Mutex<Vec<Tensor>>> = Arc::default();
        all.lock().unwrap().push(y.clone());
        x + &all.lock().unwrap()[0] // error: [unbridged_join]
    }
}
