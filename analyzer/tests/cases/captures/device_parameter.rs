//! A device parameter is what its callers give.

use candle_core::{Device, Module, Tensor};
use candle_nn::{Func, VarBuilder};
use std::sync::{Arc, atomic::AtomicBool};

struct Config {
    device: Device,
    flag: Arc<AtomicBool>,
}

mod from_the_builder {
    use super::*;

    #[derive(Shardable)]
    #[shard(split)]
    struct Net {
        layers: Vec<Box<dyn Module>>,
    }

    impl Net {
        fn new(vb: VarBuilder, device: &Device, config: &Config) -> Result<Self> {
            let mut layers: Vec<Box<dyn Module>> = Vec::new();
            for i in 0..4 {
                layers.push(Box::new({ shifted(device.clone()) }));
            }
            Ok(Self { layers })
        }
    }

    fn shifted(device: Device) -> Func<'static> {
        Func::new(move |x| x + Tensor::arange(0f32, 8., &device)?)
    }

    fn build(vb: VarBuilder, device: &Device) -> Result<Net> {
        Net::new(vb, device, &config())
    }

    fn main() {
        let gpu = other::device()?;
        Loader::open(dir)?.load(|vb| {
            let device = vb.device().clone();
            build(vb, &device)
        })?;
    }
}

mod from_outside {
    use super::*;

    #[derive(Shardable)]
    #[shard(split)]
    struct Net {
        layers: Vec<Box<dyn Module>>, // error: [global_tensor]
    }

    impl Net {
        fn new(vb: VarBuilder, device: &Device, config: &Config) -> Result<Self> {
            let mut layers: Vec<Box<dyn Module>> = Vec::new();
            for i in 0..4 {
                layers.push(Box::new({ shifted(device.clone()) }));
            }
            Ok(Self { layers })
        }
    }

    fn shifted(device: Device) -> Func<'static> {
        Func::new(move |x| x + Tensor::arange(0f32, 8., &device)?)
    }

    fn build(vb: VarBuilder, device: &Device) -> Result<Net> {
        Net::new(vb, device, &config())
    }

    fn main() {
        let gpu = other::device()?;
        Loader::open(dir)?.load(|vb| {
            let device = gpu.clone();
            build(vb, &device)
        })?;
    }
}
