//! Attention and the loss in blocks, against the same in candle's plain operations.

use candle_core::{D, Device, Module, Result, Tensor, Var};
use shardable::nn::{Attention, Linear};
use shardable_models::loss::cross_entropy;

use crate::quantized::wave;
use crate::training::assert_same_gradients;

fn variable(shape: &[usize], device: &Device) -> Result<Var> {
    Var::from_tensor(&wave(shape).to_device(device)?)
}

/// Tries every kind of mask and of bias, with blocks that do not divide the length.
pub fn assert_attention_is_plain(device: &Device) -> Result<()> {
    let (q, k, v) = (
        variable(&[2, 4, 5, 3], device)?,
        variable(&[2, 2, 7, 3], device)?,
        variable(&[2, 2, 7, 6], device)?,
    );
    let real = [[0u8, 0, 0, 1, 1, 1, 1], [1, 1, 1, 1, 1, 0, 1]];
    let padding = Tensor::new(&real, &Device::Cpu)?;
    for (is_causal, window, is_padded, bias, block) in [
        (false, None, false, &[1, 4, 5, 7][..], 2),
        (false, None, true, &[2, 1, 1, 7], 3),
        (true, None, true, &[5, 7], 2),
        (true, Some(3), false, &[7], 1),
        (true, Some(2), true, &[2, 4, 5, 7], 100),
    ] {
        let bias = variable(bias, device)?;
        let hidden = (0..2 * 5 * 7).map(|at| {
            let (row, query, key) = (at / 35, at / 7 % 5 + 2, at % 7);
            let is_near =
                (!is_causal || key <= query) && window.is_none_or(|window| key + window > query);
            let is_real = !is_padded || real[row][key] == 1 || (is_causal && key == query);
            if is_near && is_real {
                0.
            } else {
                f32::NEG_INFINITY
            }
        });
        let hidden = Tensor::from_iter(hidden, device)?.reshape((2, 1, 5, 7))?;
        let for_each_head = |it: &Tensor| Tensor::stack(&[it, it], 2)?.flatten(1, 2)?.contiguous();
        let scores = (q.matmul(&for_each_head(&k)?.t()?)? * 0.7)?
            .broadcast_add(&bias)?
            .broadcast_add(&hidden)?;
        let plain = candle_nn::ops::softmax(&scores, D::Minus1)?.matmul(&for_each_head(&v)?)?;

        let attention = Attention::new(0.7)
            .causal(is_causal)
            .window(window)
            .block(block);
        let ours = attention
            .padding(is_padded.then_some(&padding))
            .bias(Some(&bias))
            .forward(&q, &k, &v)?;
        let loss = |output: Tensor| (wave(output.dims()).to_device(device)? * output)?.sum_all();
        assert_same_gradients(
            &loss(ours)?,
            &loss(plain)?,
            &[q.clone(), k.clone(), v.clone(), bias],
        );
    }
    Ok(())
}

/// With 2²⁰ classes a block has 32 positions.
pub fn assert_loss_is_plain(classes: usize, device: &Device) -> Result<()> {
    let variables = [
        variable(&[2, 17, 2], device)?,
        variable(&[classes, 2], device)?,
        variable(&[classes], device)?,
    ];
    let [input, weight, bias] = variables.clone().map(Var::into_inner);
    let labels = (0..34).map(|at| {
        if at % 5 == 0 {
            -100
        } else {
            at * 31 % classes as i64
        }
    });
    let labels = Tensor::from_iter(labels, &Device::Cpu)?.reshape((2, 17))?;
    let head = Linear::new(weight, Some(bias));
    let plain = cross_entropy(&head.forward(&input)?, &labels)?;
    assert_same_gradients(
        &(head.cross_entropy(&input, &labels)? * 3.)?,
        &(plain * 3.)?,
        &variables,
    );
    Ok(())
}
