//! State that is made before the loader's closure is the same in each run.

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
    let config = Config {
        device: Device::Cpu,
        flag: Arc::new(AtomicBool::new(false)),
    };
    Loader::open(dir)?.load(|vb| Net::new(vb, &Device::Cpu, &config))?;
}
