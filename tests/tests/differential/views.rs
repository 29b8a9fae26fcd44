//! Parts that read and write views of one buffer.

use std::cell::RefCell;

use candle_core::{Module, Result, Tensor, Var};
use candle_nn::{Linear, VarBuilder};
use shardable::{Shardable, shardable};

use crate::parts::{Block, Build, Reach, SIDE, Stock};
use crate::variables::Tuning;

/// The elements of a flat buffer.
pub const BUFFER: usize = 4 * SIDE * SIDE;

/// A square view of a flat buffer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cut {
    pub start: usize,
    /// From one row to the next.
    pub stride: usize,
    pub is_transposed: bool,
}

impl Cut {
    pub fn of(self, buffer: &Tensor) -> Result<Tensor> {
        let column = self.start % self.stride;
        let rows = match self.stride {
            SIDE => buffer
                .narrow(0, self.start, SIDE * SIDE)?
                .reshape((SIDE, SIDE))?,
            _ => (buffer.narrow(0, self.start - column, SIDE * self.stride)?)
                .reshape((SIDE, self.stride))?
                .narrow(1, column, SIDE)?,
        };
        if self.is_transposed {
            rows.t()
        } else {
            Ok(rows)
        }
    }
}

/// Writes a square view in place. `slice_set` needs a contiguous target, so it goes by rows or by columns.
pub fn write(view: &Tensor, values: &Tensor) -> Result<()> {
    let dim = usize::from(view.stride()[1] != 1);
    for at in 0..SIDE {
        let line = values.get_on_dim(dim, at)?.contiguous()?;
        view.get_on_dim(dim, at)?.slice_set(&line, 0, 0)?;
    }
    Ok(())
}

#[derive(Shardable)]
pub struct Pair {
    pub first: Tensor,
    pub second: Tensor,
}

/// What the caller passes by `&`.
#[derive(Shardable)]
pub struct Given {
    pub pair: Pair,
    /// A view with no gaps, which a product accepts.
    pub dense: Tensor,
    pub scale: Var,
}

#[derive(Shardable)]
pub struct Slots {
    pub own: Vec<Tensor>,
}

#[derive(Shardable)]
pub struct Pages {
    #[shard(follow)]
    pub all: Vec<Tensor>,
}

#[derive(Shardable)]
pub struct Sparse {
    #[shard(follow_reads)]
    pub all: Vec<Tensor>,
}

/// What the caller passes by `&mut`.
#[derive(Shardable)]
pub struct State {
    pub slots: Slots,
    pub pages: Pages,
    pub sparse: Sparse,
    pub pair: Pair,
    pub tuning: Tuning,
}

impl Block {
    /// Reads one view before and after it writes another.
    pub fn fill(&self, x: &Tensor, written: &Tensor, read: &Tensor) -> Result<Tensor> {
        let hidden = (self.proj.forward(x)? + read)?.tanh()?;
        write(written, &hidden)?;
        hidden + read
    }

    pub fn fill_pair(&self, x: &Tensor, pair: &Pair) -> Result<Tensor> {
        self.fill(x, &pair.first, &pair.second)
    }

    pub fn fill_own(&self, x: &Tensor, slot: &mut Tensor) -> Result<Tensor> {
        self.fill(x, slot, slot)
    }

    pub fn fill_slot(&self, x: &Tensor, layer: usize, slots: &mut Slots) -> Result<Tensor> {
        self.fill(x, &slots.own[layer], &slots.own[layer])
    }

    pub fn fill_page(&self, x: &Tensor, layer: usize, pages: &mut Pages) -> Result<Tensor> {
        self.fill(x, &pages.all[layer], &pages.all[0])
    }

    pub fn fill_sparse(&self, x: &Tensor, layer: usize, sparse: &mut Sparse) -> Result<Tensor> {
        self.fill(x, &sparse.all[layer], &sparse.all[0])
    }

    pub fn read_state(&self, x: &Tensor, pair: &mut Pair) -> Result<Tensor> {
        (self.proj.forward(x)? * &pair.first)? + &pair.second
    }
}

/// Keeps a view in a cell, and writes it at the next call.
#[derive(Shardable)]
#[shard(no_split)]
pub struct Keeper {
    block: Block,
    kept: RefCell<Option<Tensor>>,
}

impl Build for Keeper {
    fn build(vb: VarBuilder, stock: &Stock) -> Result<Self> {
        Ok(Self {
            block: Build::build(vb, stock)?,
            kept: RefCell::default(),
        })
    }
}

impl Keeper {
    pub fn keep(&self, x: &Tensor, view: &Tensor) -> Result<Tensor> {
        match self.kept.replace(Some(view.clone())) {
            Some(old) => self.block.fill(x, &old, view),
            None => self.block.mix(x, Some(view)),
        }
    }
}

/// Keeps the first view that it is given in a field, and reads it at each call.
#[derive(Shardable)]
#[shard(no_split)]
pub struct Holder {
    proj: Linear,
    held: Option<Tensor>,
}

impl Build for Holder {
    fn build(vb: VarBuilder, stock: &Stock) -> Result<Self> {
        Ok(Self {
            proj: Build::build(vb, stock)?,
            held: None,
        })
    }
}

impl Holder {
    pub fn hold(&mut self, x: &Tensor, view: &Tensor) -> Result<Tensor> {
        if self.held.is_none() {
            self.held = Some(view.t()?);
        }
        self.proj.forward(x)? + self.held.as_ref().unwrap()
    }
}

/// A layer with a view that its constructor cut.
#[derive(Shardable)]
#[shard(no_split)]
pub struct Window {
    block: Block,
    view: Tensor,
}

impl Window {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.block.fill(x, &self.view, &self.view)
    }
}

/// Layers that share a buffer. The field's name tells whether that is a weight, the caller's, or made here.
#[derive(Shardable)]
#[shard(split)]
pub struct Arena {
    layers: Vec<Window>,
    buffer: Tensor,
    is_borrowed: bool,
}

impl Build for Arena {
    fn build(vb: VarBuilder, stock: &Stock) -> Result<Self> {
        let buffer = match vb.prefix().as_str() {
            "tied" => vb.get_with_hints(BUFFER, "buffer", candle_nn::Init::Const(0.5))?,
            "borrowed" => stock.buffer.clone(),
            _ => Tensor::ones(BUFFER, vb.dtype(), vb.device())?,
        };
        let mut layers = Vec::new();
        for (index, cut) in stock.cuts.iter().enumerate() {
            layers.push(Window {
                block: Build::build(vb.pp(index), stock)?,
                view: cut.of(&buffer)?,
            });
        }
        Ok(Self {
            layers,
            buffer,
            is_borrowed: vb.prefix() == "borrowed",
        })
    }

    fn open(&mut self, reach: &mut Reach) -> Result<()> {
        match self.is_borrowed {
            true => reach.copies.push(self.buffer.clone()),
            false => reach.buffers.push(self.buffer.clone()),
        }
        Ok(())
    }
}

#[shardable]
impl Arena {
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.layers
            .iter()
            .try_fold(x.clone(), |x, layer| layer.forward(&x))
    }
}
