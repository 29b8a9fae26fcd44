//! Hidden code may not compute on a device from outside the builder.

use candle_core::{Device, Module, Tensor};
use candle_nn::{Func, VarBuilder};
use std::sync::{Arc, atomic::AtomicBool};

struct Config {
    device: Device,
    flag: Arc<AtomicBool>,
}

mod parameter {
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
}

mod from_the_config {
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
                layers.push(Box::new({ shifted(config.device.clone()) }));
            }
            Ok(Self { layers })
        }
    }

    fn shifted(device: Device) -> Func<'static> {
        Func::new(move |x| x + Tensor::arange(0f32, 8., &device)?)
    }
}

mod in_a_boxed_struct {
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
                layers.push(Box::new({
                    Shift {
                        device: device.clone(),
                    }
                }));
            }
            Ok(Self { layers })
        }
    }

    struct Shift {
        device: Device,
    }

    impl Module for Shift {
        fn forward(&self, x: &Tensor) -> Result<Tensor> {
            x + Tensor::arange(0f32, 8., &self.device)?
        }
    }
}

mod in_a_closure {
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
                layers.push(Box::new({
                    let device = device.clone();
                    move |x: &Tensor| x.to_device(&device)
                }));
            }
            Ok(Self { layers })
        }
    }
}

mod in_a_sequence {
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
                layers.push(Box::new({
                    let device = device.clone();
                    candle_nn::seq().add_fn(move |x| x + Tensor::ones(8, F32, &device)?)
                }));
            }
            Ok(Self { layers })
        }
    }
}

mod table_on_it {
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
                layers.push(Box::new({
                    let table = Tensor::arange(0f32, 8., device)?.cos()?;
                    Func::new(move |x| x.broadcast_add(&table))
                }));
            }
            Ok(Self { layers })
        }
    }
}

mod opened_by_number {
    use super::*;

    #[derive(Shardable)]
    #[shard(split)]
    struct Net {
        layers: Vec<Box<dyn Module>>, // error: [global_tensor]
    }

    impl Net {
        fn new(vb: VarBuilder, device: &Device, config: &Config) -> Result<Self> {
            let gpu = Device::new_cuda(0)?;
            let mut layers: Vec<Box<dyn Module>> = Vec::new();
            for i in 0..4 {
                layers.push(Box::new({ shifted(gpu.clone()) })); // error: [global_tensor]
            }
            Ok(Self { layers })
        }
    }

    fn shifted(device: Device) -> Func<'static> {
        Func::new(move |x| x + Tensor::arange(0f32, 8., &device)?)
    }
}
