//! Parts that are reached indirectly: through generics, trait objects, conversions, macros and statics.

use std::cell::RefCell;
use std::sync::{LazyLock, Mutex};

use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::{Linear, VarBuilder};
use shardable::{Shardable, shardable};

use crate::parts::{Block, Both, Build, Fork, SIDE, Stock};

pub static TABLE: LazyLock<Tensor> =
    LazyLock::new(|| Tensor::eye(SIDE, DType::F32, &Device::new_cuda(0).unwrap()).unwrap());

thread_local! {
    pub static LAST: RefCell<Option<Tensor>> = const { RefCell::new(None) };
}

macro_rules! sum_of {
    ($first:ident $(, $rest:ident)*) => { &$first $(+ &$rest)* };
}

macro_rules! shapes {
    ($($tensor:expr),*) => { $(assert_eq!($tensor.dims(), [SIDE, SIDE]);)* };
}
pub(crate) use {shapes, sum_of};

/// A whole child that is right on GPU 0 only.
#[derive(Shardable)]
#[shard(no_split)]
pub struct Global(Linear);

impl Build for Global {
    fn build(vb: VarBuilder, stock: &Stock) -> Result<Self> {
        Build::build(vb, stock).map(Self)
    }
}

impl Global {
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.0.forward(x)? + &*TABLE
    }
}

pub trait Stage: Shardable {
    fn run(&self, x: &Tensor) -> Result<Tensor>;
}

impl Stage for Block {
    fn run(&self, x: &Tensor) -> Result<Tensor> {
        self.forward(x)
    }
}

impl Build for Box<dyn Stage> {
    fn build(vb: VarBuilder, stock: &Stock) -> Result<Self> {
        Ok(Box::new(Block::build(vb, stock)?))
    }
}

#[derive(Shardable)]
#[shard(residual)]
pub struct Wrapper<M>(M);

impl<M: Build> Build for Wrapper<M> {
    fn build(vb: VarBuilder, stock: &Stock) -> Result<Self> {
        M::build(vb, stock).map(Self)
    }
}

impl<M: Module> Wrapper<M> {
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x + self.0.forward(x)?
    }
}

impl Build for RefCell<Option<Tensor>> {
    fn build(_: VarBuilder, _: &Stock) -> Result<Self> {
        Ok(Self::default())
    }
}

pub trait Residual {
    fn residual(&self, x: &Tensor) -> Result<Tensor>;
}

impl<M: Module> Residual for M {
    fn residual(&self, x: &Tensor) -> Result<Tensor> {
        x + self.forward(x)?
    }
}

#[shardable]
impl Module for Fork {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x.apply(&self.left)?.apply(&self.right)
    }
}

#[shardable]
impl Fork {
    pub fn pooled(&self, x: &Tensor) -> Result<(Tensor, Tensor)> {
        let hidden = self.forward(x)?;
        Ok((hidden.mean_keepdim(0)?, hidden))
    }
}

pub trait Table {
    fn table(&self) -> &Tensor;
}

pub trait Placed: Table + Shardable {}

#[derive(Default, Shardable)]
pub struct Taps {
    pub last: Option<Tensor>,
}

impl Table for Taps {
    fn table(&self) -> &Tensor {
        self.last.as_ref().unwrap()
    }
}

impl Placed for Taps {}

impl Table for Both {
    fn table(&self) -> &Tensor {
        &self.first
    }
}

#[derive(Shardable)]
pub struct Borrowing<'a> {
    pub mask: &'a Tensor,
}

impl Block {
    pub fn with<T: Table + ?Sized>(&self, x: &Tensor, table: &T) -> Result<Tensor> {
        self.proj.forward(x)? + table.table()
    }

    pub fn then(&self, x: &Tensor, next: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
        next(&self.proj.forward(x)?)? + x
    }

    pub fn tap(&self, x: &Tensor, taps: &mut Taps) -> Result<Tensor> {
        Ok(taps.last.insert(self.proj.forward(x)?).clone())
    }

    pub fn locked(&self, x: &Tensor, other: &Mutex<Tensor>) -> Result<Tensor> {
        self.proj.forward(x)? + &*other.lock().unwrap()
    }

    pub fn lent(&self, x: &Tensor, context: &mut Borrowing) -> Result<Tensor> {
        self.proj.forward(x)? * context.mask
    }

    pub fn record(&self, x: &Tensor, out: &Tensor) -> Result<Tensor> {
        let hidden = self.proj.forward(x)?;
        out.contiguous()?.slice_set(&hidden, 0, 0)?;
        Ok(hidden)
    }
}

pub fn plus(x: impl AsRef<Tensor>, y: &Tensor) -> Result<Tensor> {
    x.as_ref() + y
}

/// A tensor whose conversions and operators compute.
pub struct Sum(pub Tensor);

impl TryFrom<Vec<Tensor>> for Sum {
    type Error = candle_core::Error;

    fn try_from(all: Vec<Tensor>) -> Result<Self> {
        Tensor::stack(&all, 0)?.sum(0).map(Self)
    }
}

impl FromIterator<Tensor> for Sum {
    fn from_iter<I: IntoIterator<Item = Tensor>>(all: I) -> Self {
        Self(all.into_iter().reduce(|sum, x| (sum + x).unwrap()).unwrap())
    }
}

impl PartialEq for Sum {
    fn eq(&self, other: &Self) -> bool {
        let gap = (&self.0 - &other.0).unwrap().abs().unwrap();
        gap.sum_all().unwrap().to_scalar::<f32>().unwrap() == 0.
    }
}

impl std::ops::Add for Sum {
    type Output = Result<Self>;

    fn add(self, other: Self) -> Result<Self> {
        (self.0 + other.0).map(Self)
    }
}
