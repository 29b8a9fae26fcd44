//! Values are copied and swapped by their types, and one with a `Drop` only by its `Clone`.

use std::cell::Cell;
use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, AtomicUsize, Ordering};

use candle_core::{Device, Module, Result, Tensor};
use candle_nn::{Func, Linear, VarBuilder};
use shardable::{Loader, Place, Shardable, shardable};
use shardable_tests::gpus::{GIB, assert_fails, machine};
use shardable_tests::toy::{
    Chain, assert_same_when_dealt, chain, checkpoint, dealt, input, linear, list, pinned,
};

/// Counts itself among the open handles until it is dropped.
#[derive(Shardable)]
struct Handle(#[shard(skip)] Arc<AtomicIsize>);

impl Handle {
    fn open(open: &Arc<AtomicIsize>) -> Self {
        open.fetch_add(1, Ordering::Relaxed);
        Self(open.clone())
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.0.fetch_sub(1, Ordering::Relaxed);
    }
}

#[derive(Shardable)]
struct Reopened(Handle);

impl Clone for Reopened {
    fn clone(&self) -> Self {
        Self(Handle::open(&self.0.0))
    }
}

#[derive(Shardable)]
#[shard(no_split)]
struct Shifted<H> {
    linear: Linear,
    table: Arc<(Tensor, Option<H>)>,
}

impl<H> Module for Shifted<H> {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.linear.forward(x)? + &self.table.0
    }
}

fn shifted<H>(vb: VarBuilder, device: &Device, handle: H) -> Result<Chain<Shifted<H>>> {
    let table = Arc::new((input().to_device(device)?, Some(handle)));
    chain(vb, |vb| {
        Ok(Shifted {
            linear: linear(vb)?,
            table: table.clone(),
        })
    })
}

#[test]
fn a_shared_table_with_a_handle_is_moved_only_by_its_clone() {
    let (_gpus, open) = (machine(4, GIB), Arc::default());
    let unique = |vb: VarBuilder| shifted(vb, &Device::Cpu, Handle::open(&open));
    let folder = checkpoint(unique);
    let loader = pinned(&folder, unique, |unit| Place::Gpu(unit % 2));
    assert_fails(loader.load(unique), "needs `Clone` on each type");
    let in_place = |vb: VarBuilder| shifted(vb.clone(), vb.device(), Handle::open(&open));
    assert_same_when_dealt(in_place, |model| model.forward(&input()));
    let cloned = |vb: VarBuilder| shifted(vb, &Device::Cpu, Reopened(Handle::open(&open)));
    assert_same_when_dealt(cloned, |model| model.forward(&input()));
    assert_eq!(open.load(Ordering::Relaxed), 0);
}

/// Hides its weights, so it works only if it is taken from the run of the constructor for its own device.
#[derive(Shardable)]
#[shard(no_split)]
struct Counting(Func<'static>, #[shard(skip)] Arc<AtomicUsize>);

impl Module for Counting {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.0.forward(x)? + self.1.fetch_add(1, Ordering::Relaxed) as f64
    }
}

fn counting(vb: VarBuilder) -> Result<Vec<Counting>> {
    let calls = Arc::new(AtomicUsize::new(0));
    list(4, vb.pp("layers"), |vb| {
        let layer = linear(vb)?;
        Ok(Counting(
            Func::new(move |x| layer.forward(x)),
            calls.clone(),
        ))
    })
}

#[derive(Shardable)]
#[shard(split)]
struct Boxed<L> {
    inner: Option<Box<Chain<L>>>,
}

#[derive(Shardable)]
#[shard(split)]
struct Sliced {
    layers: Box<[Counting]>,
}

trait Model: Shardable {
    fn run(&self, x: &Tensor) -> Result<Tensor>;
}

#[shardable]
impl Model for Sliced {
    fn run(&self, x: &Tensor) -> Result<Tensor> {
        self.layers
            .iter()
            .try_fold(x.clone(), |x, layer| layer.forward(&x))
    }
}

#[shardable]
impl<L: Module> Model for Boxed<L> {
    fn run(&self, x: &Tensor) -> Result<Tensor> {
        self.inner.as_ref().unwrap().forward(x)
    }
}

#[test]
fn layers_behind_boxes_come_from_their_own_runs_and_share_one_counter() {
    let _gpus = machine(4, GIB);
    let boxed = |vb: VarBuilder| {
        Ok(Boxed {
            inner: Some(Box::new(Chain {
                layers: counting(vb)?,
            })),
        })
    };
    assert_same_when_dealt(boxed, |model| model.run(&input()));
    let object = |vb: VarBuilder| {
        Ok(Box::new(Sliced {
            layers: counting(vb)?.into(),
        }) as Box<dyn Model>)
    };
    assert_same_when_dealt(object, |model| model.run(&input()));
}

#[test]
fn a_generic_model_behind_a_trait_object_is_right_or_refused() {
    fn object<L: Module + Shardable + 'static>(chain: Chain<L>) -> Box<dyn Model> {
        Box::new(Boxed {
            inner: Some(Box::new(chain)),
        })
    }
    let _gpus = machine(4, GIB);
    assert_same_when_dealt(
        |vb: VarBuilder| chain(vb, linear).map(object),
        |model| model.run(&input()),
    );
    let hiding = |vb: VarBuilder| {
        Ok(object(Chain {
            layers: counting(vb)?,
        }))
    };
    let folder = checkpoint(hiding);
    assert_fails(
        Loader::open(&folder).unwrap().load(hiding),
        "with no generic parameters",
    );
}

trait Tally: Shardable {
    fn add_to(&self, x: Tensor) -> Result<Tensor>;
}

#[derive(Shardable)]
struct Counted<T>(T, Cell<usize>);

impl Tally for Counted<Tensor> {
    fn add_to(&self, x: Tensor) -> Result<Tensor> {
        self.1.set(self.1.get() + 1);
        x + &self.0
    }
}

#[derive(Shardable)]
struct Named(Counted<Tensor>);

impl Tally for Named {
    fn add_to(&self, x: Tensor) -> Result<Tensor> {
        self.0.add_to(x)
    }
}

/// Its field's type is private, and has a cell behind a reference.
#[derive(Shardable)]
pub struct Borrowing<'a>(&'a [Counted<Tensor>]);

#[derive(Shardable)]
#[shard(no_split)]
struct Adding(Linear);

impl Adding {
    fn object(&self, x: &Tensor, tally: &dyn Tally) -> Result<Tensor> {
        tally.add_to(self.0.forward(x)?)
    }

    fn borrowing(&self, x: &Tensor, tallies: &Borrowing) -> Result<Tensor> {
        self.object(x, &tallies.0[0])
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Adder(Vec<Adding>);

#[shardable]
impl Adder {
    fn run(&self, object: &dyn Tally, borrowing: &Borrowing) -> Result<Tensor> {
        let mut x = input();
        for layer in &self.0 {
            x = layer.object(&x, object)?;
            x = layer.borrowing(&x, borrowing)?;
        }
        Ok(x)
    }
}

#[test]
fn writes_to_cells_come_back_through_trait_objects_and_references() {
    let _gpus = machine(2, GIB);
    let model = dealt(
        |vb: VarBuilder| list(4, vb, |vb| linear(vb).map(Adding)).map(Adder),
        2,
    );
    let counted = || Counted(input(), Cell::new(0));
    let (named, listed) = (Named(counted()), [counted()]);
    model.run(&named, &Borrowing(&listed)).unwrap();
    assert_eq!((named.0.1.get(), listed[0].1.get()), (4, 4));
    assert_fails(
        model.run(&counted(), &Borrowing(&listed)),
        "keep the cell in an `Arc`",
    );
}

#[derive(Shardable)]
#[shard(split)]
struct Foreign {
    #[shard(opaque)]
    layers: Vec<Box<dyn Module>>,
}

#[shardable]
impl Foreign {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let mut x = x.clone();
        for layer in &self.layers {
            let device = shardable::device_of_opaque(&layer, x.device());
            x = Module::forward(&**layer, &x.to_device(&device)?)?;
        }
        Ok(x)
    }
}

#[test]
fn an_opaque_child_is_found_behind_a_reference_to_a_reference() {
    let _gpus = machine(4, GIB);
    let layer = |vb: VarBuilder| Ok(Box::new(linear(vb)?) as Box<dyn Module>);
    assert_same_when_dealt(
        |vb: VarBuilder| {
            Ok(Foreign {
                layers: list(4, vb.pp("layers"), layer)?,
            })
        },
        |model| model.forward(&input()),
    );
}
