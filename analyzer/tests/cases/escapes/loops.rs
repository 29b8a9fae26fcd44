//! A loop is not left before it has settled, even if only numbers change in it.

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
    pub fn index_changes_on_the_second_turn(&mut self, x: &Tensor) -> Result<Tensor> {
        let (mut i, mut next) = (0, 0);
        for _ in 0..3 {
            i = next;
            next += 1;
        }
        self.layers[i].forward(x)? + self.layers[0].forward(x)? // error: [unbridged_join]
    }

    pub fn list_shrinks(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let all = vec![x.clone(), y.clone()];
        let mut front = all.clone();
        for _ in 0..2 {
            (front.last().unwrap() * all.last().unwrap())?; // error: [unbridged_join]
            front.truncate(1);
        }
        x.relu()
    }

    pub fn range_is_edited(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let all = vec![x.clone(), y.clone()];
        let (mut range, mut at) = (0..2, 0);
        range.start = 1;
        for (i, h) in range.zip(&all) {
            (h + &all[i])?; // error: [unbridged_join]
        }
        x.relu()
    }

    pub fn zip_cuts_short(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let all = vec![x.clone(), y.clone()];
        let front: Vec<_> = all.iter().zip(0..1).map(|(h, _)| h).collect();
        *front.last().unwrap() + all.last().unwrap() // error: [unbridged_join]
    }

    pub fn closure_leaves_early(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let mut h = x.clone();
        (0..2)
            .find_map(|i| {
                h = y.clone();
                self.layers.get(i)?;
                h = x.clone();
                Some(i)
            })
            .ok_or(0)?;
        h + x // error: [unbridged_join]
    }
}
