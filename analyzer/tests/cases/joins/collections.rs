//! Tensors join when they are taken from a collection that holds several sources.

use candle_core::{Module, Result, Tensor};
use candle_nn::Linear;

#[derive(Shardable)]
#[shard(residual)]
struct Block {
    proj: Linear,
}

impl Block {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        x + self.proj.forward(x)?
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Model {
    layers: Vec<Block>,
}

#[shardable]
impl Model {
    pub fn reduced(&mut self, x: &Tensor) -> Result<Tensor> {
        self.layers
            .iter()
            .map(|l| l.forward(x).unwrap())
            .reduce(|p, q| (p + q).unwrap()) // error: [unbridged_join]
            .context("empty")
    }

    pub fn collected(&mut self, x: &Tensor) -> Result<Tensor> {
        let all: Result<Vec<_>> = self.layers.iter().map(|l| l.forward(x)).collect();
        all.and_then(|all| Tensor::cat(&all, 0)) // error: [unbridged_join]
    }

    pub fn zipped_with_the_next(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let all = [x, y];
        let mut pairs = all.iter().zip(all.iter().skip(1));
        let (p, q) = pairs.next().unwrap();
        *p + *q // error: [unbridged_join]
    }

    pub fn first_element_replaced(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let mut all = vec![x.clone(); 2];
        for h in all.iter_mut().take(1) {
            *h = y.clone()
        }
        Tensor::cat(&all, 0) // error: [unbridged_join]
    }

    pub fn assigned_through_a_slice(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let mut all = vec![x.clone(); 2];
        all[1..][0] = y.clone();
        Tensor::cat(&all, 0) // error: [unbridged_join]
    }

    pub fn pushed_to_a_default(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let mut all: Vec<Tensor> = Default::default();
        all.push(x.clone());
        all.push(y.clone());
        Tensor::cat(&all, 0) // error: [unbridged_join]
    }
}
