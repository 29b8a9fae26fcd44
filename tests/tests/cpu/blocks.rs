//! Work in blocks gives the values and the gradients of the plain operations.

use candle_core::{Device, Module, Result};
use shardable::Loader;
use shardable::nn::{Attention, Lora};
use shardable_tests::blocks::{assert_attention_is_plain, assert_loss_is_plain};
use shardable_tests::gpus::assert_fails;
use shardable_tests::quantized::{Perceptron, wave};
use shardable_tests::toy::checkpoint;
use shardable_tests::training::{assert_same_gradients, disturb};

#[test]
fn attention_and_the_loss_are_the_plain_ones() -> Result<()> {
    assert_attention_is_plain(&Device::Cpu)?;
    assert_loss_is_plain(50, &Device::Cpu)
}

#[test]
fn a_loss_over_several_blocks_is_the_plain_one() -> Result<()> {
    assert_loss_is_plain(1 << 20, &Device::Cpu)
}

#[test]
fn an_adapter_has_the_gradients_of_its_merged_weight() -> Result<()> {
    let construct = |vb: candle_nn::VarBuilder| Perceptron::new(40, vb);
    let folder = checkpoint(construct);
    let model = Loader::open(&folder)?
        .lora(Lora::new(3).alpha(5.).targets(["layers.1"]))
        .load(construct)?;
    disturb(&model.vars());
    let (layer, input) = (
        &model.layers[1],
        candle_core::Var::from_tensor(&wave(&[6, 40]))?,
    );
    let merged = candle_nn::Linear::new(layer.weight()?, layer.bias().cloned());
    let [ours, plain] =
        [layer.forward(&input)?, merged.forward(&input)?].map(|it| it.sqr()?.mean_all());
    assert_same_gradients(&ours?, &plain?, &[model.vars(), vec![input]].concat());
    Ok(())
}

#[test]
fn shapes_that_do_not_go_together_are_errors() {
    let (q, k) = (wave(&[1, 3, 4, 2]), wave(&[1, 2, 4, 2]));
    assert_fails(
        Attention::new(1.).forward(&q, &k, &k),
        "cannot take queries",
    );
    assert_fails(
        Attention::new(1.).window(Some(0)).forward(&k, &k, &k),
        "at least 1",
    );
    assert_fails(
        Attention::new(1.)
            .bias(Some(&wave(&[1; 5])))
            .forward(&k, &k, &k),
        "broadcast",
    );
}
