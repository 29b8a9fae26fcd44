//! A child that is assembled or spread is not taken to be on one device.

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

    fn step(&self, i: usize, keys: &mut Keys) {}
}

#[derive(Shardable)]
struct Pair {
    p: Tensor,
    q: Tensor,
}

#[derive(Shardable)]
struct Keys(Vec<Tensor>);

impl Keys {
    fn all(&self) -> Result<Tensor> {
        Tensor::cat(&self.0, 0)
    }

    fn first(&self) -> Result<Tensor> {
        self.0[0].relu()
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
    pairs: Vec<Pair>,
    keys: Keys,
}

#[shardable]
impl Model {
    pub fn one_source(&mut self, x: &Tensor) -> Result<Tensor> {
        self.pairs.push(Pair {
            p: x.clone(),
            q: x.relu()?,
        });
        self.keys.first()
    }

    pub fn pushed(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        // error: [unbridged_join]
        self.pairs.push(Pair {
            p: x.clone(),
            q: y.clone(),
        });
        x.relu()
    }

    pub fn assigned(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        // error: [unbridged_join]
        self.pairs = vec![Pair {
            p: x.clone(),
            q: y.clone(),
        }];
        x.relu()
    }

    pub fn iterator_partly_used(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let all = [x, y];
        let mut rest = all.iter();
        for _ in &mut rest {
            break;
        }
        let (p, q) = all.iter().zip(rest).next().unwrap();
        *p + *q // error: [unbridged_join]
    }
}
