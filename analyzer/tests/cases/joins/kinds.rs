//! The kind of a join is told by where its operands come from.

use candle_core::{Module, Result, Tensor};
use candle_nn::{Embedding, Linear};

#[derive(Shardable)]
#[shard(split)]
struct Model {
    a: Linear,
    b: Linear,
    embed: Embedding,
    table: Tensor,
}

#[shardable]
impl Model {
    pub fn input_plus_output(&mut self, x: &Tensor) -> Result<Tensor> {
        x + self.a.forward(x)? // error: [unbridged_join] "residual join"
    }

    pub fn output_beside_its_successor(&mut self, x: &Tensor) -> Result<Tensor> {
        let h = x.apply(&self.a)?;
        Tensor::cat(&[&h, &h.apply(&self.b)?], 1) // error: [unbridged_join] "residual join"
    }

    pub fn product_of_projections(&mut self, x: &Tensor) -> Result<Tensor> {
        // error: [unbridged_join] "attention join"
        x.apply(&self.a)?.matmul(&x.apply(&self.b)?.t()?)
    }

    pub fn fused_attention(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        // error: [unbridged_join] "attention join"
        candle_nn::ops::sdpa(
            &x.apply(&self.a)?,
            &x.apply(&self.b)?,
            y,
            None,
            false,
            1.,
            1.,
        )
    }

    pub fn projections_multiplied(&mut self, x: &Tensor) -> Result<Tensor> {
        x.apply(&self.a)? * x.apply(&self.b)? // error: [unbridged_join] "gate join"
    }

    pub fn arguments_multiplied(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        x.broadcast_mul(y) // error: [unbridged_join] "gate join"
    }

    pub fn own_table(&mut self, x: &Tensor) -> Result<Tensor> {
        x.broadcast_add(&self.table) // error: [unbridged_join] "param join"
    }

    pub fn childs_weight(&mut self, x: &Tensor) -> Result<Tensor> {
        x.matmul(self.embed.embeddings()) // error: [child_weight_read] "param join"
    }

    pub fn child_called_by_path(&mut self, x: &Tensor) -> Result<Tensor> {
        Module::forward(&self.a, x) // error: [unrouted_call]
    }

    pub fn unknown_function(&mut self, x: &Tensor, y: &Tensor) -> Result<Tensor> {
        other::fuse(x, y) // error: [unbridged_join] "unknown join"
    }
}
