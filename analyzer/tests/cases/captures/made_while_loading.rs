//! The loader's closure is part of the constructor.

use candle_core::{Device, Module, Tensor};
use candle_nn::VarBuilder;
use std::sync::{Arc, atomic::AtomicBool};

struct Config {
    device: Device,
    flag: Arc<AtomicBool>,
}

#[derive(Shardable)]
#[shard(split)]
struct Net {
    layers: Vec<Box<dyn Module>>,
    #[shard(skip)]
    kept: Option<Arc<AtomicBool>>,
}

impl Net {
    fn new(vb: VarBuilder, device: &Device, config: &Config) -> Result<Self> {
        let mut layers: Vec<Box<dyn Module>> = Vec::new();
        for i in 0..4 {
            layers.push(Box::new({ Gate(config.flag.clone()) }));
        }
        Ok(Self {
            layers,
            kept: Some(config.flag.clone()),
        })
    }
}

struct Gate(Arc<AtomicBool>);

impl Module for Gate {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x * self.0.load(Relaxed) as u8 as f64
    }
}

fn main() {
    Loader::open(dir)?.load(|vb| {
        let config = Config {
            device: Device::Cpu,
            flag: Arc::new(AtomicBool::new(false)), // error: [captured_state]
        };
        Net::new(vb, &Device::Cpu, &config)
    })?;
}
