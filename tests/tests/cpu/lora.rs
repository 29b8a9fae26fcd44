//! LoRA adapters, and the backward pass through frozen layers.

use candle_core::{DType, Device, Module, Result, Tensor, Var};
use candle_nn::{AdamW, Optimizer, VarBuilder, loss};
use shardable::Loader;
use shardable::nn::{Int8, Linear, Lora};
use shardable_tests::quantized::{Perceptron, gptq_folder, gptq_layer, relative_error, wave};
use shardable_tests::toy::{bits, checkpoint};

fn perceptron(vb: VarBuilder) -> Result<Perceptron> {
    Perceptron::new(40, vb)
}

/// The last loss of a short training, over the first.
fn trained(variables: Vec<Var>, forward: impl Fn() -> Result<Tensor>) -> Result<f32> {
    let mut optimizer = AdamW::new_lr(variables, 0.01)?;
    let mut losses = Vec::new();
    for _ in 0..20 {
        let output = forward()?.to_dtype(DType::F32)?;
        let loss = loss::mse(&output, &wave(output.dims()))?;
        optimizer.backward_step(&loss)?;
        losses.push(loss.to_scalar::<f32>()?);
    }
    Ok(losses[19] / losses[0])
}

#[test]
fn adapters_start_as_nothing_and_then_lower_the_loss() -> Result<()> {
    let folder = checkpoint(perceptron);
    for dtype in [DType::F32, DType::F16] {
        let dense = Loader::open(&folder).unwrap().dtype(dtype);
        let input = wave(&[3, 40]).to_dtype(dtype)?;
        for loader in [dense.clone(), dense.quantize(Int8::new())] {
            let base = loader.load(perceptron).unwrap();
            let model = loader.lora(Lora::new(4)).load(perceptron).unwrap();
            assert_eq!(bits(&model.forward(&input)?), bits(&base.forward(&input)?));
            assert_eq!(model.vars().len(), 8);
            let ratio = trained(model.vars(), || model.forward(&input))?;
            assert!(ratio < 0.5, "{dtype:?}: {ratio}");
        }
    }

    let loader = Loader::open(gptq_folder("asymmetric-act-order"))
        .unwrap()
        .dtype(DType::F32);
    let layer = loader.lora(Lora::new(4)).load(gptq_layer).unwrap();
    let ratio = trained(layer.vars(), || layer.forward(&wave(&[3, 160])))?;
    assert!(ratio < 0.5, "{ratio}");
    Ok(())
}

#[test]
fn an_adapter_adds_its_scaled_product_under_pefts_names() -> Result<()> {
    let folder = checkpoint(perceptron);
    let lora = Lora::new(2).alpha(6.).targets(["layers.1"]);
    let model = Loader::open(&folder)
        .unwrap()
        .lora(lora)
        .load(perceptron)
        .unwrap();
    let (names, matrices): (Vec<_>, Vec<_>) = model.named_vars().unzip();
    assert_eq!(names, ["layers.1.lora_A.weight", "layers.1.lora_B.weight"]);

    let base = model.layers[1].weight()?;
    matrices[1].set(&wave(&[40, 2]))?;
    let merged = (base + (matrices[1].matmul(matrices[0])? * 3.)?)?;
    let input = wave(&[3, 40]);
    assert!(relative_error(&model.layers[1].weight()?, &merged) < 1e-6);
    assert!(
        relative_error(
            &model.layers[1].forward(&input)?,
            &input.matmul(&merged.t()?)?
        ) < 1e-5
    );
    Ok(())
}

#[test]
fn adapters_that_cannot_work_are_refused() {
    let folder = checkpoint(perceptron);
    for (lora, cause) in [
        (
            Lora::new(2).targets(["layers.1", "q_proj"]),
            "names `q_proj`",
        ),
        (Lora::new(0), "rank of at least 1"),
    ] {
        let error = Loader::open(&folder)
            .unwrap()
            .lora(lora)
            .plan(perceptron)
            .unwrap_err()
            .to_string();
        assert!(error.contains(cause), "{error}");
    }
}

#[test]
fn a_frozen_layer_passes_candles_gradient_and_keeps_none_for_its_weight() -> Result<()> {
    for dtype in [DType::F32, DType::BF16] {
        let weight = wave(&[8, 5]).to_dtype(dtype)?.t()?;
        let bias = Var::zeros(5, dtype, &Device::Cpu)?;
        let theirs = candle_nn::Linear::new(weight.clone(), Some(bias.as_tensor().clone()));
        let input = Var::from_tensor(&wave(&[2, 8, 3]).to_dtype(dtype)?)?;
        let gradients = |output: Tensor| output.sqr()?.sum_all()?.backward();
        let expected = gradients(theirs.forward(&input.t()?.contiguous()?)?)?;
        let actual = gradients(Linear::from(theirs).forward(&input.t()?)?)?;
        for variable in [&input, &bias] {
            assert!(
                relative_error(
                    actual.get(variable).unwrap(),
                    expected.get(variable).unwrap()
                ) < 1e-5
            );
        }
        let weight_sized = |store: &candle_core::backprop::GradStore| {
            store
                .get_ids()
                .any(|id| store.get_id(*id).unwrap().dims().ends_with(&[8, 5]))
        };
        assert!(weight_sized(&expected) && !weight_sized(&actual));
    }
    Ok(())
}
