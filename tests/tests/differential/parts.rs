//! The children and helpers that generated models are made of.

use std::cell::RefCell;

use candle_core::{Device, Module, Result, Tensor, Var};
use candle_nn::{Activation, Linear, VarBuilder, VarMap};
use shardable::{Shardable, shardable};

use crate::views::Cut;

/// Every tensor is this square, so that any two can be added or multiplied.
pub const SIDE: usize = 4;

/// What the caller has before the load, and lets the constructor use.
pub struct Stock {
    pub buffer: Tensor,
    /// How each of three layers takes its view of a buffer.
    pub cuts: [Cut; 3],
    pub map: VarMap,
    pub list: RefCell<Vec<(String, Var)>>,
}

/// What the caller takes from a loaded model, or puts into it.
pub struct Reach {
    /// The caller's own.
    pub device: Device,
    pub buffers: Vec<Tensor>,
    /// The model's copies of a buffer that the caller has too. The runtime cannot act between the caller's write to one
    /// and its read of the other, so these are only read, and only after a call.
    pub copies: Vec<Tensor>,
    pub variables: Vec<(String, Var)>,
}

/// A value that can be a model's field.
pub trait Build: Sized {
    fn build(vb: VarBuilder, stock: &Stock) -> Result<Self>;

    /// What the caller does with it after the load.
    fn open(&mut self, _: &mut Reach) -> Result<()> {
        Ok(())
    }
}

/// [`Build::open`] for a whole model.
pub trait Open {
    fn open_fields(&mut self, reach: &mut Reach) -> Result<()>;
}

/// Implements [`Build`] and [`Open`] for a struct, field by field.
macro_rules! build {
    ($name:ident: $($field:ident)*; $($opened:ident)*) => {
        impl Build for $name {
            fn build(vb: VarBuilder, stock: &Stock) -> Result<Self> {
                Ok(Self { $($field: Build::build(vb.pp(stringify!($field)), stock)?),* })
            }
        }

        impl Open for $name {
            fn open_fields(&mut self, reach: &mut Reach) -> Result<()> {
                $(self.$opened.open(reach)?;)*
                Ok(())
            }
        }
    };
}
pub(crate) use build;

impl Build for Linear {
    fn build(vb: VarBuilder, _: &Stock) -> Result<Self> {
        candle_nn::linear_no_bias(SIDE, SIDE, vb)
    }
}

impl Build for Tensor {
    fn build(vb: VarBuilder, _: &Stock) -> Result<Self> {
        vb.get((SIDE, SIDE), "table")
    }
}

impl Build for Device {
    fn build(vb: VarBuilder, _: &Stock) -> Result<Self> {
        Ok(vb.device().clone())
    }
}

impl Build for Activation {
    fn build(_: VarBuilder, _: &Stock) -> Result<Self> {
        Ok(Self::Relu)
    }
}

impl Build for Option<Tensor> {
    fn build(_: VarBuilder, _: &Stock) -> Result<Self> {
        Ok(None)
    }
}

impl Build for Option<Linear> {
    fn build(vb: VarBuilder, stock: &Stock) -> Result<Self> {
        Linear::build(vb, stock).map(Some)
    }
}

impl<T: Build> Build for Vec<T> {
    fn build(vb: VarBuilder, stock: &Stock) -> Result<Self> {
        (0..3).map(|index| T::build(vb.pp(index), stock)).collect()
    }
}

/// A whole child.
#[derive(Shardable)]
#[shard(residual)]
pub struct Block {
    pub proj: Linear,
}

impl Build for Block {
    fn build(vb: VarBuilder, stock: &Stock) -> Result<Self> {
        Ok(Self {
            proj: Build::build(vb, stock)?,
        })
    }
}

impl Module for Block {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x + self.proj.forward(x)?
    }
}

impl Block {
    pub fn mix(&self, x: &Tensor, other: Option<&Tensor>) -> Result<Tensor> {
        other.unwrap_or(x) + self.proj.forward(x)?
    }

    pub fn gather(&self, all: &[Tensor]) -> Result<Tensor> {
        all.iter()
            .try_fold(self.proj.weight().clone(), |sum, x| sum + x)
    }

    pub fn pair(&self, x: &Tensor) -> Result<(Tensor, Tensor)> {
        Ok((self.proj.forward(x)?, x.relu()?))
    }

    pub fn inner(&self) -> &Linear {
        &self.proj
    }
}

/// A split child, whose two results are on different devices.
#[derive(Shardable)]
#[shard(split)]
pub struct Fork {
    pub left: Linear,
    pub right: Linear,
}

impl Build for Fork {
    fn build(vb: VarBuilder, stock: &Stock) -> Result<Self> {
        Ok(Self {
            left: Build::build(vb.pp("left"), stock)?,
            right: Build::build(vb.pp("right"), stock)?,
        })
    }
}

#[shardable]
impl Fork {
    pub fn pair(&self, x: &Tensor) -> Result<(Tensor, Tensor)> {
        Ok((self.left.forward(x)?, self.right.forward(x)?))
    }
}

/// An enum child.
#[derive(Shardable)]
pub enum Choice {
    Dense(Linear),
    Deep { block: Block },
}

impl Build for Choice {
    fn build(vb: VarBuilder, stock: &Stock) -> Result<Self> {
        Ok(match vb.prefix().ends_with('1') {
            true => Self::Deep {
                block: Build::build(vb, stock)?,
            },
            false => Self::Dense(Build::build(vb, stock)?),
        })
    }
}

/// A child that holds nothing, so that a call of it moves nothing.
#[derive(Shardable)]
#[shard(no_split)]
pub struct Empty {
    bias: Option<Tensor>,
}

impl Build for Empty {
    fn build(_: VarBuilder, _: &Stock) -> Result<Self> {
        Ok(Self { bias: None })
    }
}

impl Empty {
    pub fn blend(&self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        self.bias.as_ref().unwrap_or(x) + y
    }
}

/// Tensors that travel together.
pub struct Both {
    pub first: Tensor,
    pub second: Tensor,
}

impl Both {
    pub fn sum(&self) -> Result<Tensor> {
        &self.first + &self.second
    }
}

pub fn gate(x: &Tensor, y: &Tensor) -> Result<Tensor> {
    candle_nn::ops::silu(x)? * y
}

pub fn add_there(x: &Tensor, y: &Tensor) -> Result<Tensor> {
    shardable::transfer(x, y.device())? + y
}

pub fn overwrite(target: &mut Tensor, value: &Tensor) {
    *target = value.clone();
}

pub fn run(module: &impl Module, x: &Tensor) -> Result<Tensor> {
    module.forward(x)
}
