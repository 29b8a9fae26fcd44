//! A mismatch that the runtime can foresee names its cause.

use std::sync::Mutex;

use candle_core::{Module, Result, Tensor};
use candle_nn::{Func, Linear, VarBuilder};
use shardable::{Shardable, shardable};
use shardable_tests::gpus::{GIB, assert_fails, machine};
use shardable_tests::toy::{dealt, input, linear, list};

struct Foreign(Linear);

impl Foreign {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.0.forward(x)
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Opaque {
    #[shard(opaque)]
    layers: Vec<Foreign>,
}

#[shardable]
impl Opaque {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.layers
            .iter()
            .try_fold(x.clone(), |x, layer| layer.forward(&x))
    }
}

#[derive(Clone, Shardable)]
#[shard(split)]
struct Closures {
    layers: Vec<Func<'static>>,
}

#[shardable]
impl Closures {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.layers
            .iter()
            .try_fold(x.clone(), |x, layer| layer.forward(&x))
    }
}

#[derive(Shardable)]
#[shard(no_split)]
struct Reader(Linear);

impl Reader {
    /// `is_free` stands for the moment at which another thread lets go of the lock.
    fn forward(&self, x: &Tensor, memory: &Mutex<Tensor>, is_free: &dyn Fn()) -> Result<Tensor> {
        is_free();
        self.0.forward(x)? + &*memory.lock().unwrap()
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Readers(Vec<Reader>);

#[shardable]
impl Readers {
    fn forward(&self, x: &Tensor, memory: &Mutex<Tensor>, is_free: &dyn Fn()) -> Result<Tensor> {
        self.0
            .iter()
            .try_fold(x.clone(), |x, layer| layer.forward(&x, memory, is_free))
    }
}

#[test]
fn a_pruned_opaque_list() {
    let _gpus = machine(2, GIB);
    let construct = |vb: VarBuilder| {
        Ok(Opaque {
            layers: list(4, vb.pp("layers"), |vb| linear(vb).map(Foreign))?,
        })
    };
    let mut net = dealt(construct, 2);
    net.layers.pop();
    assert!(net.forward(&input()).is_ok());
    net.layers.remove(1);
    assert_fails(net.forward(&input()), "if its list was pruned");
}

#[test]
fn a_clone_that_outlives_its_loaded_value() {
    let _gpus = machine(2, GIB);
    let closure = |vb: VarBuilder| linear(vb).map(|proj| Func::new(move |x| proj.forward(x)));
    let clone = Closures::clone(&dealt(
        |vb| {
            Ok(Closures {
                layers: list(4, vb.pp("layers"), closure)?,
            })
        },
        2,
    ));
    assert_fails(clone.forward(&input()), "keep the `Loaded` value alive");
}

#[test]
fn a_lock_that_is_held_as_the_call_begins() {
    let _gpus = machine(2, GIB);
    let net = dealt(
        |vb| list(4, vb, |vb| linear(vb).map(Reader)).map(Readers),
        2,
    );
    let memory = Mutex::new(input());
    let guard = std::cell::Cell::new(Some(memory.lock().unwrap()));
    assert_fails(
        net.forward(&input(), &memory, &|| drop(guard.take())),
        "was locked or borrowed when the call began",
    );
}
