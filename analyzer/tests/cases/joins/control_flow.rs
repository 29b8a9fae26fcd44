//! A value that differs between branches or turns of a loop joins wherever either may.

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
    pub fn if_else(&mut self, x: &Tensor, y: &Tensor, flag: bool) -> Result<Tensor> {
        let h = if flag { x } else { y };
        h + x // error: [unbridged_join]
    }

    pub fn option_with_default(&mut self, x: &Tensor, y: &Tensor, flag: bool) -> Result<Tensor> {
        let h = flag.then(|| y.clone()).unwrap_or(x.clone());
        h + x // error: [unbridged_join]
    }

    pub fn labelled_block(&mut self, x: &Tensor, y: &Tensor, flag: bool) -> Result<Tensor> {
        let h = 'pick: {
            if flag {
                break 'pick y;
            }
            x
        };
        h + x // error: [unbridged_join]
    }

    pub fn let_else(&mut self, x: &Tensor, y: &Tensor, flag: bool) -> Result<Tensor> {
        let mut h = x;
        let false = flag else { return x + y }; // error: [unbridged_join]
        Ok(h.clone())
    }

    pub fn assigned_in_a_condition(
        &mut self,
        x: &Tensor,
        y: &Tensor,
        flag: bool,
    ) -> Result<Tensor> {
        let mut h = x;
        if flag && {
            h = y;
            true
        } {}
        h + x // error: [unbridged_join]
    }

    pub fn assigned_in_a_loop(&mut self, x: &Tensor, y: &Tensor, flag: bool) -> Result<Tensor> {
        let mut h = x.clone();
        loop {
            if flag {
                break;
            }
            h = y.clone();
        }
        h + x // error: [unbridged_join]
    }

    pub fn arrives_on_the_third_turn(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        let (mut p, mut q, mut r) = (x, x, x);
        for _ in 0..9 {
            (p + x)?; // error: [unbridged_join]
            p = q;
            q = r;
            r = y;
        }
        Ok(x.clone())
    }

    pub fn output_of_the_previous_layer(&mut self, x: &Tensor) -> Result<Tensor> {
        let mut last = None;
        for l in &self.layers {
            let h = l.forward(x)?;
            if let Some(p) = last {
                (p + &h)?; // error: [unbridged_join]
            }
            last = Some(h);
        }
        todo!()
    }
}
