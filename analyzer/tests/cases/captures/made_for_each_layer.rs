//! Each layer may capture what is made anew for it alone.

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
        let mut layers: Vec<Box<dyn Module>> = Vec::new();
        for i in 0..4 {
            layers.push(Box::new({
                let shared = Arc::new(AtomicBool::new(false));
                let shared = shared.clone();
                Func::new(move |x| apply(x, &shared))
            }));
        }
        Ok(Self { layers })
    }

    fn list(vb: VarBuilder) -> Result<Self> {
        let mut layers: Vec<Box<dyn Module>> = Vec::new();
        for i in 0..4 {
            layers.push(Box::new({
                let shared = Arc::new(Mutex::new(Vec::new()));
                let shared = shared.clone();
                Func::new(move |x| apply(x, &shared))
            }));
        }
        Ok(Self { layers })
    }

    fn counts(vb: VarBuilder) -> Result<Self> {
        let mut layers: Vec<Box<dyn Module>> = Vec::new();
        for i in 0..4 {
            layers.push(Box::new({
                let shared = Arc::new(Counts::default());
                let shared = shared.clone();
                Func::new(move |x| apply(x, &shared))
            }));
        }
        Ok(Self { layers })
    }

    fn variable(vb: VarBuilder) -> Result<Self> {
        let mut layers: Vec<Box<dyn Module>> = Vec::new();
        for i in 0..4 {
            layers.push(Box::new({
                let shared = Var::zeros(8, F32, vb.device())?;
                let shared = shared.clone();
                Func::new(move |x| apply(x, &shared))
            }));
        }
        Ok(Self { layers })
    }

    fn tensor_of_a_variable(vb: VarBuilder) -> Result<Self> {
        let mut layers: Vec<Box<dyn Module>> = Vec::new();
        for i in 0..4 {
            layers.push(Box::new({
                let shared = Var::zeros(8, F32, vb.device())?.as_tensor().clone();
                let shared = shared.clone();
                Func::new(move |x| apply(x, &shared))
            }));
        }
        Ok(Self { layers })
    }

    fn random_signs(vb: VarBuilder) -> Result<Self> {
        let mut layers: Vec<Box<dyn Module>> = Vec::new();
        for i in 0..4 {
            layers.push(Box::new({
                let shared = Tensor::randn(0f32, 1., 8, &Device::Cpu)?
                    .sign()?
                    .to_device(vb.device())?;
                let shared = shared.clone();
                Func::new(move |x| apply(x, &shared))
            }));
        }
        Ok(Self { layers })
    }

    fn shuffled_order(vb: VarBuilder) -> Result<Self> {
        let mut layers: Vec<Box<dyn Module>> = Vec::new();
        for i in 0..4 {
            layers.push(Box::new({
                let shared = {
                    let mut order: Vec<u32> = (0..8).collect();
                    order.shuffle(&mut rand::rng());
                    order
                };
                let shared = shared.clone();
                Func::new(move |x| apply(x, &shared))
            }));
        }
        Ok(Self { layers })
    }
}

#[derive(Default)]
struct Counts {
    calls: Mutex<usize>,
}
