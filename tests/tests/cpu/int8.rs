//! Loading in 8 bits.

use candle_core::{DType, Device, Module, Result, Tensor, Var};
use candle_nn::VarBuilder;
use shardable::nn::{Int8, Linear, linear, linear_no_bias};
use shardable::{Loader, MaxMemory, Place};
use shardable_models::llama::Llama;
use shardable_tests::golden;
use shardable_tests::quantized::{Perceptron, relative_error, wave};
use shardable_tests::toy::{self, Construct, Tower, bits, checkpoint, pinned, plain};

fn perceptron(width: usize) -> impl Construct<Perceptron> + Copy {
    move |vb: VarBuilder| Perceptron::new(width, vb)
}

fn quantized(model: &Perceptron) -> Vec<bool> {
    model
        .layers
        .iter()
        .chain([&model.out])
        .map(Linear::is_quantized)
        .collect()
}

#[test]
fn any_width_type_and_rank_is_close_to_full_precision() -> Result<()> {
    for width in [64, 50, 7] {
        let folder = checkpoint(perceptron(width));
        let exact = plain(&folder, perceptron(width));
        for dtype in [DType::F32, DType::BF16, DType::F16, DType::F64] {
            let loader = Loader::open(&folder)
                .unwrap()
                .dtype(dtype)
                .quantize(Int8::new());
            let model = loader.load(perceptron(width)).unwrap();
            let (layer, exact) = (&model.layers[0], &exact.layers[0]);
            let strided = wave(&[2, width, 3]).t()?;
            for input in [
                wave(&[5, width]),
                strided,
                wave(&[2, 3, 2, width]).narrow(0, 1, 1)?,
            ] {
                let output = layer.forward(&input.to_dtype(dtype)?)?;
                let error = relative_error(&output, &exact.forward(&input)?);
                assert!(
                    output.dtype() == dtype && error > 0. && error < 0.02,
                    "{width} {dtype:?}: {error}"
                );
            }
            assert!(relative_error(&layer.weight()?, &exact.weight()?) < 0.01);
            let empty = Tensor::zeros((2, 0, width), dtype, &Device::Cpu)?;
            assert_eq!(model.layers[1].forward(&empty)?.dims(), [2, 0, width]);
            let error = layer
                .forward(&wave(&[1, width + 1]))
                .unwrap_err()
                .to_string();
            assert!(error.contains("shape mismatch in linear"), "{error}");
        }
    }
    Ok(())
}

#[test]
fn gradients_reach_the_input() -> Result<()> {
    let folder = checkpoint(perceptron(50));
    let gradient = |model: &Perceptron, dtype| {
        let input = Var::from_tensor(&wave(&[2, 3, 50]).to_dtype(dtype)?)?;
        let gradients = model.forward(&input)?.sqr()?.sum_all()?.backward()?;
        Result::Ok(gradients.get(&input).unwrap().clone())
    };
    let exact = gradient(&plain(&folder, perceptron(50)), DType::F32)?;
    for dtype in [DType::F32, DType::BF16, DType::F16] {
        let loader = Loader::open(&folder)
            .unwrap()
            .dtype(dtype)
            .quantize(Int8::new());
        let error = relative_error(
            &gradient(&loader.load(perceptron(50)).unwrap(), dtype)?,
            &exact,
        );
        assert!(error < 0.08, "{dtype:?}: {error}");
    }
    Ok(())
}

#[test]
fn the_head_and_named_trained_or_fresh_layers_keep_full_precision() {
    let folder = checkpoint(perceptron(32));
    let loader = |int8| Loader::open(&folder).unwrap().quantize(int8);
    let load = |loader: Loader| quantized(&loader.load(perceptron(32)).unwrap());
    assert_eq!(load(loader(Int8::new())), [true, true, true, true, false]);
    assert_eq!(
        load(loader(Int8::new().keep(["layers.1"]))),
        [true, false, true, true, true]
    );
    let tuned = loader(Int8::new())
        .trainable(|name| name.starts_with("layers.2."))
        .fresh("layers.3");
    assert_eq!(load(tuned), [true, true, false, false, false]);
}

#[test]
fn a_model_with_no_stack_keeps_its_head_by_name() {
    let construct = |vb: VarBuilder| {
        Ok((
            linear(32, 32, vb.pp("fc"))?,
            linear(32, 2, vb.pp("classifier"))?,
        ))
    };
    let folder = checkpoint(construct);
    let model = Loader::open(&folder)
        .unwrap()
        .quantize(Int8::new())
        .load(construct)
        .unwrap();
    assert!(model.0.is_quantized() && !model.1.is_quantized());
}

#[test]
fn names_are_those_that_reach_the_checkpoint() {
    let folder = checkpoint(perceptron(32));
    let construct = |vb: VarBuilder| {
        let renamed = vb.rename_f(|name| name.replace("first", "layers.0"));
        let foreign = VarBuilder::zeros(DType::F32, &Device::Cpu);
        Ok((
            linear(32, 32, renamed.pp("first"))?,
            linear(32, 32, foreign.pp("layers.1"))?,
        ))
    };
    let model = Loader::open(&folder)
        .unwrap()
        .quantize(Int8::new())
        .load(construct)
        .unwrap();
    assert!(model.0.is_quantized() && !model.1.is_quantized());
}

#[test]
fn choices_that_cannot_work_are_refused() {
    let folder = checkpoint(perceptron(32));
    let refusal = |int8| Loader::open(&folder).unwrap().quantize(int8);
    let error = refusal(Int8::new().keep(["layer"]))
        .plan(perceptron(32))
        .unwrap_err()
        .to_string();
    assert!(error.contains("`Int8::keep` names `layer`"), "{error}");

    let tied = |vb: VarBuilder| {
        let vb = vb.pp("layers.1");
        anyhow::Ok((
            candle_nn::embedding(32, 32, vb.clone())?,
            linear_no_bias(32, 32, vb)?,
        ))
    };
    let error = refusal(Int8::new()).plan(tied).unwrap_err().to_string();
    assert!(
        error.contains("`layers.1.weight` is also used in full precision"),
        "{error}"
    );

    let error = refusal(Int8::new())
        .plan(perceptron(64))
        .unwrap_err()
        .to_string();
    assert!(
        error.contains("layers.0.weight") && error.contains("layers.3.weight"),
        "{error}"
    );

    let folder = toy::checkpoint(Tower::new);
    let error = Loader::open(&folder)
        .unwrap()
        .quantize(Int8::new())
        .plan(Tower::new)
        .unwrap_err()
        .to_string();
    assert!(error.contains("shardable::nn::linear"), "{error}");
}

#[test]
fn offloaded_layers_give_the_same_bits() -> Result<()> {
    let folder = checkpoint(perceptron(64));
    let run = |place| {
        let loader = pinned(&folder, perceptron(64), |unit| {
            if unit < 4 { place } else { Place::Cpu }
        });
        let loader = loader.max_memory(MaxMemory::new().cpu(1 << 20).disk(1 << 20));
        let model = loader.quantize(Int8::new()).load(perceptron(64)).unwrap();
        assert_eq!(model.plan().units()[1].stored, place);
        model.forward(&wave(&[3, 64])).map(|output| bits(&output))
    };
    assert_eq!(run(Place::Disk)?, run(Place::Cpu)?);
    Ok(())
}

#[test]
fn an_eight_bit_llama_stays_close_to_transformers() -> Result<()> {
    let (folder, reference) = (
        golden::folder("llama-untied"),
        golden::reference("llama-untied"),
    );
    let model = golden::load::<Llama>(&folder, |loader| loader.quantize(Int8::new()));
    let logits = model.forward(
        &reference["input_ids"],
        reference.get("attention_mask"),
        &mut Default::default(),
    )?;
    // The second row is padded, and the logits of padding mean nothing.
    let error = relative_error(&logits.get(0)?, &reference["logits"].get(0)?);
    assert!(error > 1e-4 && error < 0.05, "{error}");
    Ok(())
}
