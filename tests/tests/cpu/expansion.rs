//! `#[shardable]` accepts the code that compiles without it.

use candle_core::{Result, Tensor};
use candle_nn::{Linear, VarBuilder};
use shardable::{Shardable, shardable};
use shardable_tests::toy::{WIDTH, checkpoint, linear, plain};

#[derive(Shardable)]
#[shard(split)]
struct Model {
    head: Linear,
}

#[shardable]
impl Model {
    fn new(vb: VarBuilder) -> Result<Self> {
        Ok(Self { head: linear(vb)? })
    }

    #[allow(clippy::needless_borrow, reason = "the borrow is what is tested")]
    fn rows(&self) -> Result<usize> {
        Tensor::dim(&self.head.weight(), 0)
    }
}

#[test]
fn a_borrowed_result_is_coerced_to_its_parameter() {
    assert_eq!(
        plain(&checkpoint(Model::new), Model::new).rows().unwrap(),
        WIDTH
    );
}
