//! Layers may not share what each run of the constructor makes anew.

use candle_core::{Device, Module, Tensor, Var};
use candle_nn::{Func, VarBuilder};
use std::sync::{Arc, Mutex, atomic::AtomicBool};

#[derive(Shardable)]
#[shard(split)]
struct Net {
    layers: Vec<Box<dyn Module>>,
}

impl Net {
    fn flag(vb: VarBuilder) -> Result<Self> {
        let shared = Arc::new(AtomicBool::new(false)); // error: [captured_state]
        let mut layers: Vec<Box<dyn Module>> = Vec::new();
        for i in 0..4 {
            layers.push(Box::new({
                let shared = shared.clone();
                Func::new(move |x| apply(x, &shared))
            }));
        }
        Ok(Self { layers })
    }

    fn list(vb: VarBuilder) -> Result<Self> {
        let shared = Arc::new(Mutex::new(Vec::new())); // error: [captured_state]
        let mut layers: Vec<Box<dyn Module>> = Vec::new();
        for i in 0..4 {
            layers.push(Box::new({
                let shared = shared.clone();
                Func::new(move |x| apply(x, &shared))
            }));
        }
        Ok(Self { layers })
    }

    fn counts(vb: VarBuilder) -> Result<Self> {
        let shared = Arc::new(Counts::default()); // error: [captured_state]
        let mut layers: Vec<Box<dyn Module>> = Vec::new();
        for i in 0..4 {
            layers.push(Box::new({
                let shared = shared.clone();
                Func::new(move |x| apply(x, &shared))
            }));
        }
        Ok(Self { layers })
    }

    fn variable(vb: VarBuilder) -> Result<Self> {
        let shared = Var::zeros(8, F32, vb.device())?; // error: [captured_state]
        let mut layers: Vec<Box<dyn Module>> = Vec::new();
        for i in 0..4 {
            layers.push(Box::new({
                let shared = shared.clone();
                Func::new(move |x| apply(x, &shared))
            }));
        }
        Ok(Self { layers })
    }

    fn tensor_of_a_variable(vb: VarBuilder) -> Result<Self> {
        // error: [captured_state]
        let shared = Var::zeros(8, F32, vb.device())?.as_tensor().clone();
        let mut layers: Vec<Box<dyn Module>> = Vec::new();
        for i in 0..4 {
            layers.push(Box::new({
                let shared = shared.clone();
                Func::new(move |x| apply(x, &shared))
            }));
        }
        Ok(Self { layers })
    }

    fn random_signs(vb: VarBuilder) -> Result<Self> {
        let shared = Tensor::randn(0f32, 1., 8, &Device::Cpu)? // error: [captured_state]
            .sign()?
            .to_device(vb.device())?;
        let mut layers: Vec<Box<dyn Module>> = Vec::new();
        for i in 0..4 {
            layers.push(Box::new({
                let shared = shared.clone();
                Func::new(move |x| apply(x, &shared))
            }));
        }
        Ok(Self { layers })
    }

    fn shuffled_order(vb: VarBuilder) -> Result<Self> {
        let shared = {
            let mut order: Vec<u32> = (0..8).collect();
            order.shuffle(&mut rand::rng()); // error: [captured_state]
            order
        };
        let mut layers: Vec<Box<dyn Module>> = Vec::new();
        for i in 0..4 {
            layers.push(Box::new({
                let shared = shared.clone();
                Func::new(move |x| apply(x, &shared))
            }));
        }
        Ok(Self { layers })
    }

    fn flag_in_a_struct(vb: VarBuilder) -> Result<Self> {
        let shared = Arc::new(AtomicBool::new(false)); // error: [captured_state]
        let mut layers: Vec<Box<dyn Module>> = Vec::new();
        for i in 0..4 {
            layers.push(Box::new({ Gate(shared.clone()) }));
        }
        Ok(Self { layers })
    }

    fn table_written_in_place(vb: VarBuilder) -> Result<Self> {
        let shared = Tensor::zeros(8, F32, vb.device())?; // error: [captured_state]
        let mut layers: Vec<Box<dyn Module>> = Vec::new();
        for i in 0..4 {
            layers.push(Box::new({
                let shared = shared.clone();
                Func::new(move |x| {
                    shared.slice_set(x, 0, 0)?;
                    x.relu()
                })
            }));
        }
        Ok(Self { layers })
    }
}

struct Gate(Arc<AtomicBool>);

impl Module for Gate {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x * self.0.load(Relaxed) as u8 as f64
    }
}

#[derive(Default)]
struct Counts {
    calls: Mutex<usize>,
}
