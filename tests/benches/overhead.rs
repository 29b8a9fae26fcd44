//! What `#[shardable]` costs on one device: the same loop over the same layers, routed and plain.

use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::{VarBuilder, linear_no_bias};
use shardable::{Loader, Shardable, shardable};
use shardable_tests::timing::compare;
use shardable_tests::toy::{Block, checkpoint, list};

#[derive(Shardable)]
#[shard(split)]
struct Stack {
    layers: Vec<Block>,
}

#[shardable]
impl Stack {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.layers
            .iter()
            .try_fold(x.clone(), |x, layer| layer.forward(&x))
    }
}

fn plain(layers: &[Block], x: &Tensor) -> Result<Tensor> {
    layers
        .iter()
        .try_fold(x.clone(), |x, layer| layer.forward(&x))
}

fn main() -> Result<()> {
    // The first is about SmolLM2-135M's size. The second computes almost nothing, and so shows the cost of a call.
    for (width, inner, rounds, work) in [
        (576, 3072, 401, "One token, 30 layers of 3.5 M weights"),
        (8, 8, 20_001, "One token, 30 layers of 128 weights"),
    ] {
        let block = |vb: VarBuilder| {
            Ok(Block {
                up: linear_no_bias(width, inner, vb.pp("up"))?,
                down: linear_no_bias(inner, width, vb.pp("down"))?,
            })
        };
        let construct = |vb: VarBuilder| {
            Ok(Stack {
                layers: list(30, vb.pp("layers"), block)?,
            })
        };
        let model = Loader::open(checkpoint(construct))?.load(construct)?;
        let x = Tensor::ones((1, width), DType::F32, &Device::Cpu)?;
        compare(
            rounds,
            || model.forward(&x).unwrap(),
            || plain(&model.layers, &x).unwrap(),
        )
        .print(work, "the same code with no attribute");
    }
    Ok(())
}
