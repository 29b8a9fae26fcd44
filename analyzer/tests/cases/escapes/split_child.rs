//! What a split child hands out is not on one device.

use candle_core::{Device, Module, Result, Tensor};
use candle_nn::Linear;

#[derive(Shardable)]
#[shard(split)]
struct Stack {
    blocks: Vec<Linear>,
    taps: Vec<Tensor>,
}

#[shardable]
impl Stack {
    fn itself(&self, _: &Tensor) -> &Stack {
        self
    }

    fn device(&self, at: usize) -> &Device {
        self.blocks[at].weight().device()
    }

    fn turn(&mut self) {
        self.blocks.reverse()
    }
}

#[shardable]
impl Index<usize> for Stack {
    fn index(&self, _: usize) -> &Tensor {
        &self.taps[random()]
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
    device: Device,
    s: Stack,
    stages: Vec<Stack>,
    #[shard(skip)]
    read: fn(&Stack) -> Vec<Tensor>,
}

#[shardable]
impl Model {
    pub fn child_itself(&mut self, x: &Tensor) -> Result<Tensor> {
        let s = self.s.itself(x);
        &s.taps[0] + &s.taps[1] // error: [unbridged_join]
    }

    pub fn through_a_function_pointer(&mut self, x: &Tensor) -> Result<Tensor> {
        let all = (self.read)(&self.s);
        &all[0] + &all[1] // error: [unbridged_join]
    }

    pub fn same_index_twice(&mut self, x: &Tensor) -> Result<Tensor> {
        &self.s[0] + &self.s[0] // error: [child_weight_read]
    }

    pub fn devices_by_index(&mut self, x: &Tensor) -> Result<Tensor> {
        let all: Vec<_> = (0..2)
            .map(|at| x.to_device(self.s.device(at)).unwrap())
            .collect();
        &all[0] + &all[1] // error: [unbridged_join]
    }

    pub fn after_reordering(&mut self, x: &Tensor) -> Result<Tensor> {
        let h = self.stages[0].blocks[0].forward(x)?;
        self.stages[1 - 1].turn();
        h + self.stages[0].blocks[0].forward(x)? // error: [unbridged_join]
    }
}
