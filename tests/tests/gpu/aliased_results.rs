//! Results that share memory on one GPU share it under every plan, with no further call to carry a write.

use candle_core::{Module, Result, Tensor};
use candle_nn::{Linear, VarBuilder};
use shardable::{Shardable, shardable};
use shardable_tests::gpus::{GIB, machine};
use shardable_tests::toy::{assert_as_plain, input, linear, list};

#[derive(Shardable)]
#[shard(split)]
struct Net(Vec<Linear>);

#[shardable]
impl Net {
    fn new(vb: VarBuilder) -> Result<Self> {
        list(2, vb, linear).map(Self)
    }

    fn twice(&self, x: &Tensor) -> Result<Vec<Tensor>> {
        let y = self.0[1].forward(x)?;
        Ok(vec![y.clone(), y])
    }

    fn with_last_row(&self, x: &Tensor) -> Result<Vec<Tensor>> {
        let y = self.0[1].forward(x)?;
        Ok(vec![y.narrow(0, 1, 1)?, y])
    }

    fn with_bridged_copy(&self, x: &Tensor) -> Result<Vec<Tensor>> {
        let (near, far) = (self.0[0].forward(x)?, self.0[1].forward(x)?);
        Ok(vec![far.to_device(near.device())?, far])
    }

    fn bridged_input(&self, x: &Tensor) -> Result<Tensor> {
        x.to_device(self.0[1].forward(x)?.device())
    }
}

/// Writes the first, and gives all.
fn written(all: Vec<Tensor>) -> Result<Tensor> {
    all[0].slice_set(&all[0].ones_like()?, 0, 0)?;
    Tensor::cat(&all, 0)
}

#[test]
fn two_clones_in_a_result_stay_clones() {
    let _gpus = machine(4, GIB);
    assert_as_plain(Net::new, |net, device| {
        written(net.twice(&input().to_device(device)?)?)
    });
}

#[test]
fn a_view_of_another_result_stays_a_view() {
    let _gpus = machine(4, GIB);
    assert_as_plain(Net::new, |net, device| {
        written(net.with_last_row(&input().to_device(device)?)?)
    });
}

#[test]
fn a_tensor_and_its_bridged_copy_come_back_as_one() {
    let _gpus = machine(4, GIB);
    assert_as_plain(Net::new, |net, device| {
        written(net.with_bridged_copy(&input().to_device(device)?)?)
    });
}

#[test]
fn an_input_that_was_bridged_comes_back_as_itself() {
    let _gpus = machine(4, GIB);
    assert_as_plain(Net::new, |net, device| {
        let x = input().to_device(device)?;
        written(vec![net.bridged_input(&x)?, x])
    });
}
