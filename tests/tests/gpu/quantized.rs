//! The layers of `shardable::nn` on virtual GPUs.

use candle_core::{DType, Device, Module, Result, Tensor, Var};
use candle_nn::VarBuilder;
use shardable::nn::{Int8, Linear, Lora, linear_no_bias};
use shardable::{Loader, MaxMemory, Place, Shardable, shardable};
use shardable_models::llama::Llama;
use shardable_tests::exposed::Recurrent;
use shardable_tests::golden::{self, Model};
use shardable_tests::gpus::{GIB, MIB, machine};
use shardable_tests::quantized::{
    GPTQ_VARIANTS, Perceptron, gptq_folder, gptq_layer, relative_error, wave,
};
use shardable_tests::toy::{bits, checkpoint, dealt, list, pinned};

fn perceptron(vb: VarBuilder) -> Result<Perceptron> {
    Perceptron::new(100, vb)
}

#[test]
fn eight_bit_layers_take_what_was_planned_and_train_on_two_gpus() -> Result<()> {
    let folder = checkpoint(perceptron);
    for dtype in [DType::BF16, DType::F16, DType::F32] {
        let gpus = machine(2, GIB);
        let loader = pinned(&folder, perceptron, |unit| Place::Gpu(unit % 2)).dtype(dtype);
        let model = loader
            .quantize(Int8::new())
            .lora(Lora::new(2))
            .load(perceptron)
            .unwrap();
        for gpu in 0..2 {
            let planned = model.plan().device(Place::Gpu(gpu)).unwrap().weights;
            assert_eq!(gpus.report().gpu(gpu).live, planned);
        }
        // One row and many take different kernels.
        for rows in [1, 20] {
            let output = model.forward(&wave(&[rows, 100]).to_dtype(dtype)?)?;
            let gradients = output.sum_all()?.backward()?;
            for variable in model.vars() {
                assert!(
                    gradients
                        .get(&variable)
                        .unwrap()
                        .device()
                        .same_device(variable.device())
                );
            }
        }
    }
    Ok(())
}

/// How far a quantized layer's output on a GPU may be from the CPU's, relative to its length. Both round
/// the input to 8 bits, each in its own way.
const BOUND: f32 = 0.01;

/// The output, and the gradient of the input.
fn forward_and_back(
    run: impl Fn(&Tensor) -> Result<Tensor>,
    input: &Tensor,
) -> Result<[Tensor; 2]> {
    let input = Var::from_tensor(input)?;
    let output = run(&input)?;
    let weights = wave(output.dims()).to_device(output.device())?;
    let gradients = (&output * weights)?.sum_all()?.backward()?;
    Ok([output, gradients.get(&input).unwrap().clone()])
}

#[track_caller]
fn assert_agree(what: &str, actual: [Tensor; 2], expected: [Tensor; 2]) {
    let errors = [0, 1].map(|index| relative_error(&actual[index], &expected[index]));
    println!("{what}: {errors:?}");
    assert!(
        errors.iter().all(|error| *error < BOUND),
        "{what}: {errors:?}"
    );
}

#[test]
fn every_gptq_variant_agrees_with_the_cpu_forward_and_backward() -> Result<()> {
    let _gpus = machine(1, GIB);
    for variant in GPTQ_VARIANTS {
        let loader = Loader::open(gptq_folder(variant))?.dtype(DType::F32);
        let on_gpu = loader.load(gptq_layer)?;
        let on_cpu = loader.max_memory(MaxMemory::new()).load(gptq_layer)?;
        assert!(on_gpu.device().is_cuda());
        assert!(relative_error(&on_gpu.weight()?, &on_cpu.weight()?) < 1e-6);
        for rows in [1, 9] {
            let run = |layer: &Linear| {
                let input = wave(&[2, rows, 160]).to_device(layer.device())?;
                forward_and_back(|input| layer.forward(input), &input)
            };
            assert_agree(variant, run(&on_gpu)?, run(&on_cpu)?);
        }
    }
    Ok(())
}

#[test]
fn eight_bit_layers_on_two_gpus_agree_with_the_cpu_forward_and_backward() -> Result<()> {
    let _gpus = machine(2, GIB);
    // Fixed weights, so that the error is too.
    let folder = checkpoint(perceptron);
    let file = folder.path().join("model.safetensors");
    let mut weights = candle_core::safetensors::load(&file, &Device::Cpu)?;
    for weight in weights.values_mut() {
        *weight = (wave(weight.dims()) * 0.15)?;
    }
    candle_core::safetensors::save(&weights, file)?;

    let on_cpu = Loader::open(&folder)?.max_memory(MaxMemory::new());
    let on_cpu = on_cpu.quantize(Int8::new()).load(perceptron)?;
    let load = |place: Place| {
        let loader = pinned(&folder, perceptron, |unit| [Place::Gpu(0), place][unit % 2]);
        loader.quantize(Int8::new()).load(perceptron)
    };
    let split = load(Place::Gpu(1))?;
    for rows in [1, 20] {
        let input = wave(&[rows, 100]);
        let run = |model: &Perceptron| forward_and_back(|x| model.forward(x), &input);
        assert_agree("8-bit", run(&split)?, run(&on_cpu)?);
        for place in [Place::Cpu, Place::Disk] {
            assert_eq!(
                bits(&load(place)?.forward(&input)?),
                bits(&split.forward(&input)?)
            );
        }
    }
    Ok(())
}

#[test]
fn an_input_on_another_device_is_a_mismatch() -> Result<()> {
    let _gpus = machine(2, GIB);
    let folder = checkpoint(perceptron);
    let loader = pinned(&folder, perceptron, |unit| Place::Gpu(unit % 2));
    let model = loader.quantize(Int8::new()).load(perceptron).unwrap();
    for device in [&Device::Cpu, model.layers[1].device()] {
        let input = Tensor::zeros((1, 100), DType::F32, device)?;
        let error = model.layers[0].forward(&input).unwrap_err().to_string();
        assert!(
            error.contains("device mismatch in quantized-linear"),
            "{error}"
        );
    }
    Ok(())
}

#[test]
fn offloaded_eight_bit_layers_are_on_the_gpu_two_at_a_time() -> Result<()> {
    let folder = checkpoint(perceptron);
    let layer_bytes = 100 * 4 * 34;
    for place in [Place::Cpu, Place::Disk] {
        let gpus = machine(1, GIB);
        let loader = pinned(&folder, perceptron, |unit| {
            if unit < 4 { place } else { Place::Gpu(0) }
        });
        let loader = loader.max_memory(MaxMemory::new().gpu(0, GIB).cpu(MIB).disk(MIB));
        let model = loader.quantize(Int8::new()).load(perceptron).unwrap();
        assert!(gpus.report().gpu(0).live < layer_bytes);
        gpus.reset();
        model.forward(&wave(&[1, 100]))?;
        let usage = gpus.report().gpu(0);
        assert!(
            usage.uploads.bytes >= 4 * layer_bytes && usage.peak < 3 * layer_bytes,
            "{usage:?}"
        );
        assert_eq!(gpus.take_races(), [""; 0]);
    }
    Ok(())
}

#[derive(Shardable)]
#[shard(split)]
struct Repeated {
    layers: Vec<Linear>,
}

#[shardable]
impl Repeated {
    fn new(vb: VarBuilder) -> Result<Self> {
        let shared = |_: VarBuilder| linear_no_bias(64, 64, vb.pp("layers.0"));
        Ok(Self {
            layers: list(4, vb.clone(), shared)?,
        })
    }

    fn forward(&self, input: &Tensor) -> Result<Tensor> {
        self.layers
            .iter()
            .try_fold(input.clone(), |x, layer| layer.forward(&x))
    }
}

#[test]
fn a_shared_quantized_layer_follows_its_units_to_their_gpus() -> Result<()> {
    let gpus = machine(2, GIB);
    let folder = checkpoint(Repeated::new);
    let loader = pinned(&folder, Repeated::new, |unit| Place::Gpu(unit / 2));
    let model = loader.quantize(Int8::new()).load(Repeated::new).unwrap();
    for gpu in 0..2 {
        let planned = model.plan().device(Place::Gpu(gpu)).unwrap().weights;
        assert!(
            gpus.report().gpu(gpu).live.abs_diff(planned) < 8,
            "{planned} planned"
        );
    }
    let output = model.forward(&wave(&[1, 64]))?;
    assert!(output.device().same_device(model.layers[3].device()));
    assert!(!output.device().same_device(model.layers[0].device()));
    Ok(())
}

#[test]
fn norms_and_recurrent_layers_are_units_of_their_own() -> Result<()> {
    let gpus = machine(3, GIB);
    let model = dealt(Recurrent::new, 3);
    gpus.reset();
    model.forward(&wave(&[2, 4, 6]))?;
    let report = gpus.report();
    assert_eq!(
        [report.between(0, 1).count, report.between(1, 2).count],
        [1, 1]
    );
    Ok(())
}

#[test]
fn an_eight_bit_llama_generates_on_two_gpus() -> Result<()> {
    let gpus = machine(2, GIB);
    let folder = golden::folder("llama-tied");
    let model = golden::load::<Llama>(&folder, |loader| loader.quantize(Int8::new()));
    model.outputs(&golden::reference("llama-tied"))?;
    assert!(gpus.report().between(0, 1).count > 0);
    Ok(())
}
