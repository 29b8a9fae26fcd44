//! Hidden code may compute on the builder's device, and may hold another that it does not compute on.

use candle_core::{Device, Module, Tensor};
use candle_nn::{Func, VarBuilder};

#[derive(Shardable)]
#[shard(split)]
struct Net {
    layers: Vec<Box<dyn Module>>,
}

impl Net {
    fn of_the_builder(vb: VarBuilder) -> Result<Self> {
        let mut layers: Vec<Box<dyn Module>> = Vec::new();
        for i in 0..4 {
            layers.push(Box::new({ shifted(vb.device().clone()) }));
        }
        Ok(Self { layers })
    }

    fn of_a_weight(vb: VarBuilder) -> Result<Self> {
        let mut layers: Vec<Box<dyn Module>> = Vec::new();
        for i in 0..4 {
            layers.push(Box::new({ shifted(vb.get(8, "bias")?.device().clone()) }));
        }
        Ok(Self { layers })
    }

    fn in_a_boxed_struct(vb: VarBuilder, device: &Device) -> Result<Self> {
        let mut layers: Vec<Box<dyn Module>> = Vec::new();
        for i in 0..4 {
            layers.push(Box::new({
                Shift {
                    device: vb.pp(i).device().clone(),
                }
            }));
        }
        Ok(Self { layers })
    }

    fn only_synchronized(vb: VarBuilder, device: &Device) -> Result<Self> {
        let mut layers: Vec<Box<dyn Module>> = Vec::new();
        for i in 0..4 {
            layers.push(Box::new({
                let device = device.clone();
                Func::new(move |x| {
                    device.synchronize()?;
                    x.relu()
                })
            }));
        }
        Ok(Self { layers })
    }

    fn table_transferred(vb: VarBuilder, device: &Device) -> Result<Self> {
        let mut layers: Vec<Box<dyn Module>> = Vec::new();
        for i in 0..4 {
            layers.push(Box::new({
                let table = Tensor::ones(8, F32, device)?;
                Func::new(move |x| x + shardable::transfer(&table, x.device())?)
            }));
        }
        Ok(Self { layers })
    }
}

fn shifted(device: Device) -> Func<'static> {
    Func::new(move |x| x + Tensor::arange(0f32, 8., &device)?)
}

struct Shift {
    device: Device,
}

impl Module for Shift {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x + Tensor::arange(0f32, 8., &self.device)?
    }
}
