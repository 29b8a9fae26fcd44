//! An index or a list that has changed no longer names the same tensor.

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

fn set(h: &mut Tensor, to: &Tensor) {
    *h = to.clone()
}

fn advance(i: &mut usize) {
    *i += 1
}

#[derive(Shardable)]
#[shard(split)]
struct Model {
    layers: Vec<Block>,
    memo: Mutex<Vec<Tensor>>,
}

#[shardable]
impl Model {
    pub fn unchanged(&mut self, x: &Tensor) -> Result<Tensor> {
        let mut i = 0;
        let h = self.layers[i].forward(x)?;
        h + self.layers[i].forward(x)?
    }

    pub fn index_advanced(&mut self, x: &Tensor) -> Result<Tensor> {
        let mut i = 0;
        let h = self.layers[i].forward(x)?;
        advance(&mut i);
        h + self.layers[i].forward(x)? // error: [unbridged_join]
    }

    pub fn index_taken(&mut self, x: &Tensor) -> Result<Tensor> {
        let mut i = 0;
        let h = self.layers[i].forward(x)?;
        std::mem::take(&mut i);
        h + self.layers[i].forward(x)? // error: [unbridged_join]
    }

    pub fn index_added_to(&mut self, x: &Tensor) -> Result<Tensor> {
        let mut i = 0;
        let h = self.layers[i].forward(x)?;
        i.add_assign(1);
        h + self.layers[i].forward(x)? // error: [unbridged_join]
    }

    pub fn element_set(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let h = self.memo.get_mut().unwrap().first_mut().unwrap();
        let old = h.clone();
        set(h, y);
        old + &*h // error: [unbridged_join]
    }

    pub fn list_truncated(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let mut all = vec![x.clone(), y.clone()];
        let last = all.last().unwrap().clone();
        all.truncate(1);
        last + all.last().unwrap() // error: [unbridged_join]
    }

    pub fn clone_truncated(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let all = vec![x.clone(), y.clone()];
        let mut front = all.clone();
        front.truncate(1);
        front.last().unwrap() + all.last().unwrap() // error: [unbridged_join]
    }

    pub fn front_collected(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let all = vec![x.clone(), y.clone()];
        let front: Vec<_> = all.iter().take(1).collect();
        *front.last().unwrap() + all.last().unwrap() // error: [unbridged_join]
    }

    pub fn map_with_other_keys(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let all = vec![x.clone(), y.clone()];
        let named = [1, 2]
            .into_iter()
            .zip(all.iter())
            .collect::<HashMap<_, _>>();
        named[&1] + &all[1] // error: [unbridged_join]
    }

    pub fn loop_index_assigned(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let mut all = vec![x.clone(), y.clone()];
        for mut i in 0..all.len() {
            i = 0;
            all[i] = all[i].to_device(x.device())?;
        }
        Tensor::cat(&all, 0) // error: [unbridged_join]
    }

    pub fn range_from_a_function(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        fn taps() -> std::ops::Range<usize> {
            0..2
        }
        let all = vec![x.clone(), y.clone()];
        Tensor::cat(&all[taps()], 0) // error: [unbridged_join]
    }
}
