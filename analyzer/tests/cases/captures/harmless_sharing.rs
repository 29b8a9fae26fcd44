//! Layers may share what is the same in each run of the constructor.

use candle_core::{Device, Module, Tensor};
use candle_nn::{Func, VarBuilder};
use std::sync::{Arc, atomic::AtomicBool};

struct Config {
    device: Device,
    flag: Arc<AtomicBool>,
}

#[derive(Shardable)]
#[shard(split)]
struct Net {
    layers: Vec<Box<dyn Module>>,
}

impl Net {
    fn table_only_read(vb: VarBuilder) -> Result<Self> {
        let shared = Tensor::zeros(8, F32, vb.device())?;
        let mut layers: Vec<Box<dyn Module>> = Vec::new();
        for i in 0..4 {
            layers.push(Box::new({
                let shared = shared.clone();
                Func::new(move |x| apply(x, &shared))
            }));
        }
        Ok(Self { layers })
    }

    fn flag_from_the_config(vb: VarBuilder, config: &Config) -> Result<Self> {
        let shared = config.flag.clone();
        let mut layers: Vec<Box<dyn Module>> = Vec::new();
        for i in 0..4 {
            layers.push(Box::new({
                let shared = shared.clone();
                Func::new(move |x| apply(x, &shared))
            }));
        }
        Ok(Self { layers })
    }

    fn plain_value(vb: VarBuilder) -> Result<Self> {
        let shared = AtomicBool::new(true).load(Relaxed);
        let mut layers: Vec<Box<dyn Module>> = Vec::new();
        for i in 0..4 {
            layers.push(Box::new({
                let shared = shared.clone();
                Func::new(move |x| apply(x, &shared))
            }));
        }
        Ok(Self { layers })
    }
}
