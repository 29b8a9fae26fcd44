//! The scales of a quantized checkpoint are applied, or the load is refused.

use std::collections::HashMap;

use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::VarBuilder;
use serde_json::json;
use shardable::nn::linear_no_bias;
use shardable::{Loader, Place};
use shardable_tests::gpus::assert_fails;
use shardable_tests::quantized::wave;
use shardable_tests::toy::{bits, chain, pinned};
use tempfile::TempDir;

/// Not a multiple of the stated tile, so that the tiles at the edges are partial.
const WIDTH: usize = 6;
const TILE: usize = 4;

fn codes(dtype: DType) -> Tensor {
    (wave(&[WIDTH, WIDTH]) * 100.)
        .and_then(|it| it.abs()?.to_dtype(dtype))
        .unwrap()
}

/// Four layers, each with the weight and with `others` beside it.
fn checkpoint(weight: &Tensor, others: &[(&str, &Tensor)]) -> TempDir {
    let mut tensors = HashMap::new();
    for layer in 0..4 {
        for (name, tensor) in [&[("weight", weight)], others].concat() {
            tensors.insert(format!("layers.{layer}.{name}"), tensor.clone());
        }
    }
    let folder = TempDir::new().unwrap();
    candle_core::safetensors::save(&tensors, folder.path().join("model.safetensors")).unwrap();
    let config =
        json!({"quantization_config": {"quant_method": "fp8", "weight_block_size": [TILE, TILE]}});
    std::fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    folder
}

fn ours(vb: VarBuilder) -> Result<shardable_tests::toy::Chain<shardable::nn::Linear>> {
    chain(vb, |vb| linear_no_bias(WIDTH, WIDTH, vb))
}

#[test]
fn block_channel_and_tensor_scales_are_applied_resident_and_on_disk() -> Result<()> {
    let codes = codes(DType::F8E4M3);
    for (name, shape, [rows, columns]) in [
        ("weight_scale_inv", &[2, 2][..], [TILE, TILE]),
        ("weight_scale", &[WIDTH, 1], [1, WIDTH]),
        ("weight_scale", &[], [WIDTH, WIDTH]),
        ("scale_weight", &[1], [WIDTH, WIDTH]),
    ] {
        let scales = ((wave(shape) + 2.)? / 300.)?;
        let (each, across) = (
            scales.flatten_all()?.to_vec1::<f32>()?,
            WIDTH.div_ceil(columns),
        );
        let spread =
            (0..WIDTH * WIDTH).map(|at| each[at / WIDTH / rows * across + at % WIDTH / columns]);
        let spread = Tensor::from_iter(spread, &Device::Cpu)?.reshape((WIDTH, WIDTH))?;
        let layer = candle_nn::Linear::new((codes.to_dtype(DType::F32)? * spread)?, None);
        let input = wave(&[2, WIDTH]);
        let expected = (0..4).try_fold(input.clone(), |x, _| layer.forward(&x))?;

        let folder = checkpoint(&codes, &[(name, &scales), ("input_scale", &wave(&[]))]);
        for place in [Place::Cpu, Place::Disk] {
            let model = pinned(&folder, ours, |_| place)
                .dtype(DType::F32)
                .load(ours)?;
            assert_eq!(model.plan().units()[3].stored, place);
            assert_eq!(
                bits(&model.forward(&input)?),
                bits(&expected),
                "{name} {shape:?}"
            );
        }
    }
    Ok(())
}

#[test]
fn scales_that_would_go_unread_are_named() {
    let candles = |vb: VarBuilder| chain(vb, |vb| candle_nn::linear_no_bias(WIDTH, WIDTH, vb));
    for (dtype, name) in [
        (DType::F8E4M3, "weight_scale_inv"),
        (DType::U8, "SCB"),
        (DType::U8, "weight.absmax"),
    ] {
        let folder = checkpoint(&codes(dtype), &[(name, &wave(&[2, 2]))]);
        let error = Loader::open(&folder)
            .unwrap()
            .load(candles)
            .err()
            .unwrap()
            .to_string();
        assert!(
            error.contains(&format!("wrong without `layers.0.{name}`")),
            "{error}"
        );
        assert!(error.contains("the same holds for 3 more"), "{error}");
    }
}

#[test]
fn a_model_may_apply_the_scales_itself_but_not_a_second_time() -> Result<()> {
    let (codes, half) = (codes(DType::F8E4M3), Tensor::new(0.5f32, &Device::Cpu)?);
    let folder = checkpoint(&codes, &[("weight_scale", &half)]);
    let loader = Loader::open(&folder)?.dtype(DType::F32);
    let scaled = |vb: VarBuilder| {
        vb.get((WIDTH, WIDTH), "weight")?
            .broadcast_mul(&vb.get((), "weight_scale")?)
    };
    let own = loader.load(|vb| chain(vb, scaled))?;
    assert_eq!(
        bits(&own.layers[0]),
        bits(&(codes.to_dtype(DType::F32)? * 0.5)?)
    );

    let twice = |vb: VarBuilder| {
        Ok((
            vb.get((), "weight_scale")?,
            linear_no_bias(WIDTH, WIDTH, vb)?,
        ))
    };
    assert_fails(loader.load(|vb| chain(vb, twice)), "has already applied");
    Ok(())
}

#[test]
fn scales_of_another_shape_are_refused() {
    let folder = checkpoint(
        &codes(DType::F8E4M3),
        &[("weight_scale_inv", &wave(&[4, 5]))],
    );
    assert_fails(
        Loader::open(&folder).unwrap().load(ours),
        "not that of the tiles",
    );
}
