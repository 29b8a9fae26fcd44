//! A method may drop a tensor of the caller's own handle while it works on another GPU. A race fails the test.

use candle_core::{Module, Result, Tensor};
use candle_nn::{Linear, VarBuilder};
use shardable::{Shardable, shardable};
use shardable_tests::gpus::{GIB, devices, machine};
use shardable_tests::toy::{dealt, input, linear, list};

#[derive(Shardable)]
#[shard(split)]
struct Net(Vec<Linear>);

#[shardable]
impl Net {
    fn new(vb: VarBuilder) -> Result<Self> {
        list(2, vb, linear).map(Self)
    }

    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let near = self.0[0].forward(x)?;
        let far = self.0[1].forward(&near)?;
        let on_callers_handle = x.relu()?;
        far.neg()?;
        drop(on_callers_handle);
        // This takes memory from the pool that has just been given some back.
        near.neg()
    }
}

#[test]
fn memory_of_the_callers_handle_is_not_reused_while_its_work_is_queued() {
    let gpus = machine(2, GIB);
    let [own] = devices();
    let model = dealt(Net::new, 2);
    model.forward(&input().to_device(&own).unwrap()).unwrap();
    assert_eq!(gpus.take_races(), [""; 0]);
}
