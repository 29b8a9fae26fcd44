//! A weight with a matrix of each expert, dense or GGUF, gives its values wherever it is.

use std::collections::HashMap;
use std::sync::Arc;

use candle_core::quantized::{GgmlDType, QTensor, gguf_file};
use candle_core::{DType, Device, Result, Tensor};
use candle_nn::VarBuilder;
use shardable::gguf::{Gguf, PlacedContent, PlacedQTensor};
use shardable::nn::{placed_moe_gemm, placed_moe_gemm_gguf};
use shardable::{Loader, Place, Shardable, shardable};
use shardable_tests::gpus::{GIB, VirtualGpus, assert_fails, machine};
use shardable_tests::mixture::{pinned_apart, within};
use shardable_tests::quantized::wave;
use shardable_tests::toy::{Construct, bits, list};
use tempfile::TempDir;

const EXPERTS: usize = 8;
const WIDTH: usize = 256;
const LAYERS: usize = 2;
const TOP: usize = 2;

/// What a router gives.
#[derive(Shardable)]
struct Routing {
    by_token: Tensor,
    experts: Tensor,
    rows: Tensor,
    gates: Tensor,
}

impl Routing {
    fn of(chosen: &[[u32; TOP]]) -> Result<Self> {
        let by_token = Tensor::from_vec(chosen.concat(), (chosen.len(), TOP), &Device::Cpu)?;
        let (experts, rows) = by_token.flatten_all()?.sort_last_dim(true)?;
        Ok(Self {
            by_token,
            experts,
            rows,
            gates: wave(&[chosen.len(), TOP]).cos()?,
        })
    }
}

#[derive(Shardable)]
#[shard(residual)]
enum Layer {
    Dense {
        #[shard(apart)]
        up: Tensor,
        #[shard(apart)]
        down: Tensor,
    },
    Blocks {
        #[shard(apart)]
        up: Arc<QTensor>,
        #[shard(apart)]
        down: QTensor,
    },
    Indexed {
        #[shard(apart)]
        up: Arc<QTensor>,
        #[shard(apart)]
        down: QTensor,
    },
}

impl Layer {
    fn forward(&self, x: &Tensor, routing: &Routing) -> Result<Tensor> {
        let Routing {
            by_token,
            experts,
            rows,
            gates,
        } = routing;
        let (gates, is_prompt) = (Some(gates.clone()), x.dim(0)? > 1);
        let y = match self {
            Self::Dense { up, down } => {
                let y = placed_moe_gemm(x, up, &None, rows, experts, TOP, is_prompt)?.tanh()?;
                placed_moe_gemm(&y, down, &gates, rows, experts, TOP, is_prompt)?
            }
            Self::Blocks { up, down } => {
                let y =
                    placed_moe_gemm_gguf(x, up, &None, rows, experts, TOP, is_prompt, DType::F16)?
                        .tanh()?;
                placed_moe_gemm_gguf(&y, down, &gates, rows, experts, TOP, is_prompt, DType::F16)?
            }
            Self::Indexed { up, down } => {
                let y = up
                    .indexed_moe_forward_placed(&x.unsqueeze(1)?, by_token)?
                    .tanh()?;
                down.indexed_moe_forward_placed(&y, by_token)?
            }
        };
        x + y.reshape((x.dim(0)?, TOP, WIDTH))?.sum(1)?
    }
}

#[derive(Shardable)]
#[shard(split)]
struct Net {
    layers: Vec<Layer>,
}

#[shardable]
impl Net {
    fn forward(&self, chosen: &[[u32; TOP]], dtype: DType, device: &Device) -> Result<Tensor> {
        let routing = Routing::of(chosen)?;
        let mut x = wave(&[chosen.len(), WIDTH])
            .to_dtype(dtype)?
            .to_device(device)?;
        for layer in &self.layers {
            x = layer.forward(&x, &routing)?;
        }
        Ok(x)
    }
}

fn weights() -> HashMap<String, Tensor> {
    let names = (0..LAYERS)
        .flat_map(|layer| ["up", "down"].map(|name| format!("blk.{layer}.{name}.weight")));
    let weight = |turn| (wave(&[EXPERTS, WIDTH, WIDTH]).roll(turn, 1).unwrap() / 16.).unwrap();
    names.zip((0..).map(weight)).collect()
}

fn safetensors() -> TempDir {
    let folder = TempDir::new().unwrap();
    candle_core::safetensors::save(&weights(), folder.path().join("model.safetensors")).unwrap();
    folder
}

fn gguf(dtype: GgmlDType) -> TempDir {
    let quantize = |(name, weight)| (name, QTensor::quantize(&weight, dtype).unwrap());
    let (folder, all) = (
        TempDir::new().unwrap(),
        Vec::from_iter(weights().into_iter().map(quantize)),
    );
    let mut file = std::fs::File::create(folder.path().join("model.gguf")).unwrap();
    let tensors: Vec<(&str, _)> = all
        .iter()
        .map(|(name, weight): &(String, _)| (name.as_str(), weight))
        .collect();
    gguf_file::write(&mut file, &[], &tensors).unwrap();
    folder
}

fn net(layer: impl Construct<Layer>) -> impl Construct<Net> {
    move |vb: VarBuilder| {
        Ok(Net {
            layers: list(LAYERS, vb.pp("blk"), &layer)?,
        })
    }
}

fn dense(vb: VarBuilder) -> Result<Layer> {
    let [up, down] = ["up.weight", "down.weight"].map(|name| vb.get((EXPERTS, WIDTH, WIDTH), name));
    Ok(Layer::Dense {
        up: up?,
        down: down?,
    })
}

/// As candle-transformers makes them: the constructor computes the weight.
fn stacked(vb: VarBuilder) -> Result<Layer> {
    let stack = |name| {
        Tensor::cat(
            &vb.get((EXPERTS, WIDTH, WIDTH), name)?.chunk(EXPERTS, 0)?,
            0,
        )
    };
    Ok(Layer::Dense {
        up: stack("up.weight")?,
        down: stack("down.weight")?,
    })
}

fn blocks(is_indexed: bool) -> impl Construct<Layer> {
    move |vb: VarBuilder| {
        let mut file = Gguf::of(&vb)?;
        let content = file.content()?;
        let mut read = |name| {
            content.placed_tensor(
                &mut file,
                &format!("{}.{name}.weight", vb.prefix()),
                vb.device(),
            )
        };
        let (up, down) = (Arc::new(read("up")?), read("down")?);
        Ok(if is_indexed {
            Layer::Indexed { up, down }
        } else {
            Layer::Blocks { up, down }
        })
    }
}

const PLENTY: &str = "0=1GiB,1=1GiB,cpu=1GiB,disk=1GiB";
const TOKEN: &[[u32; TOP]] = &[[6, 1]];
const PROMPT: &[[u32; TOP]] = &[[0, 3], [3, 7], [5, 0], [3, 2]];

/// Checks the bits of one GPU on another and offloaded, and nearly those values on the CPU.
#[track_caller]
fn assert_same_anywhere(
    folder: &TempDir,
    construct: impl Construct<Net>,
    dtype: DType,
    stores: &[Place],
) {
    let outputs = |loader: Loader| {
        let model = loader.dtype(dtype).load(&construct).unwrap();
        let run = |chosen| bits(&model.forward(chosen, dtype, model.input_device()).unwrap());
        [TOKEN, PROMPT, TOKEN].map(run).concat()
    };
    let apart = |place| {
        pinned_apart(
            within(folder, PLENTY),
            &construct,
            |_| Place::Gpu(0),
            move |_, _| place,
        )
    };
    let expected = outputs(within(folder, "0=1GiB"));
    for &place in [Place::Gpu(1)].iter().chain(stores) {
        assert!(outputs(apart(place)) == expected, "on {place}");
    }
    let largest = expected
        .iter()
        .map(|it| f32::from_bits(*it).abs())
        .fold(0., f32::max);
    let on_cpu = stores
        .iter()
        .map(|place| apart(*place).compute_on_cpu(true));
    for loader in on_cpu.chain([within(folder, "cpu=1GiB")]) {
        for (got, expected) in outputs(loader).into_iter().zip(&expected) {
            let (got, expected) = (f32::from_bits(got), f32::from_bits(*expected));
            assert!(
                (got - expected).abs() <= 3e-2 * largest,
                "{got}, and not {expected}"
            );
        }
    }
}

#[test]
fn dense_weights_give_the_same_values_anywhere() {
    let (_gpus, folder) = (machine(2, GIB), safetensors());
    for dtype in [DType::BF16, DType::F32] {
        assert_same_anywhere(&folder, net(dense), dtype, &[Place::Cpu]);
    }
    assert_same_anywhere(&folder, net(stacked), DType::F16, &[Place::Cpu]);
}

#[test]
fn gguf_weights_give_the_same_values_anywhere() {
    let _gpus = machine(2, GIB);
    // candle's fused kernels do not take the last two.
    for dtype in [GgmlDType::Q8_0, GgmlDType::Q4_0, GgmlDType::F16] {
        assert_same_anywhere(
            &gguf(dtype),
            net(blocks(false)),
            DType::F32,
            &[Place::Cpu, Place::Disk],
        );
    }
    assert_same_anywhere(
        &gguf(GgmlDType::Q4K),
        net(blocks(true)),
        DType::F32,
        &[Place::Cpu],
    );
}

fn uploaded(
    gpus: &VirtualGpus,
    model: &Net,
    chosen: &[[u32; TOP]],
    device: &Device,
    piece: u64,
) -> u64 {
    gpus.reset();
    model.forward(chosen, DType::F32, device).unwrap();
    gpus.report().uploads().bytes / piece
}

#[test]
fn only_the_chosen_experts_are_uploaded_and_they_stay_if_there_is_room() {
    let gpus = machine(1, GIB);
    let check = |folder: TempDir, construct: &dyn Fn(VarBuilder) -> Result<Net>, piece: u64| {
        for (room, again) in [(2, 7..=8), (9, 0..=0)] {
            let budget = room * (piece + 1024) + 65_536;
            let loader = within(&folder, &format!("0={budget}B,cpu=1GiB"));
            let model = pinned_apart(loader, construct, |_| Place::Gpu(0), |_, _| Place::Cpu)
                .load(construct)
                .unwrap();
            let before = gpus.report().gpu(0).live;
            assert_eq!(
                uploaded(&gpus, &model, TOKEN, model.input_device(), piece),
                (2 * LAYERS * TOP) as u64
            );
            assert!(again.contains(&uploaded(&gpus, &model, TOKEN, model.input_device(), piece)));
            assert!(gpus.report().gpu(0).peak - before <= budget);
        }
    };
    check(safetensors(), &net(dense), (4 * WIDTH * WIDTH) as u64);
    check(
        gguf(GgmlDType::Q8_0),
        &net(blocks(false)),
        (WIDTH * WIDTH / 32 * 34) as u64,
    );
}

#[test]
fn a_write_to_an_offloaded_weight_reaches_the_experts_that_are_kept() {
    let (_gpus, folder) = (machine(2, GIB), safetensors());
    let outputs = [Place::Gpu(0), Place::Cpu].map(|place| {
        let loader = pinned_apart(
            within(&folder, PLENTY),
            net(dense),
            |_| Place::Gpu(0),
            |_, _| place,
        );
        let model = loader.load(net(dense)).unwrap();
        let run = || {
            bits(
                &model
                    .forward(TOKEN, DType::F32, model.input_device())
                    .unwrap(),
            )
        };
        let (before, Layer::Dense { up, .. }) = (run(), &model.layers[0]) else {
            unreachable!()
        };
        up.slice_set(&up.narrow(0, 0, 1).unwrap().zeros_like().unwrap(), 0, 6)
            .unwrap();
        let saved = TempDir::new().unwrap();
        model.save(saved.path()).unwrap();
        let again = within(&saved, "0=1GiB").load(net(dense)).unwrap();
        assert!(
            bits(
                &again
                    .forward(TOKEN, DType::F32, again.input_device())
                    .unwrap()
            ) == run()
        );
        [before, run()]
    });
    assert!(outputs[0] == outputs[1] && outputs[0][0] != outputs[0][1]);
}

#[derive(Shardable)]
#[shard(no_split)]
struct Unfixed {
    weight: Tensor,
}

impl Unfixed {
    #[allow(dead_code, reason = "the plan is refused")]
    fn forward(&self, x: &Tensor, routing: &Routing) -> Result<Tensor> {
        candle_nn::moe::moe_gemm(
            x,
            &self.weight,
            &None,
            &routing.rows,
            &routing.experts,
            TOP,
            false,
        )
    }
}

#[derive(Shardable)]
#[shard(no_split)]
struct WithFallback {
    weight: Tensor,
}

impl WithFallback {
    fn forward(&self, x: &Tensor, routing: &Routing) -> Result<Tensor> {
        match x.device().is_cuda() {
            true => candle_nn::moe::moe_gemm(
                x,
                &self.weight,
                &None,
                &routing.rows,
                &routing.experts,
                TOP,
                false,
            ),
            false => x.matmul(&self.weight.get(0)?),
        }
    }
}

#[test]
fn a_type_with_its_own_way_for_the_cpu_is_loaded_there() {
    let construct = |vb: VarBuilder| {
        Ok(WithFallback {
            weight: vb.get((EXPERTS, WIDTH, WIDTH), "blk.0.up.weight")?,
        })
    };
    let model = within(safetensors(), "cpu=1GiB").load(construct).unwrap();
    let output = model.forward(&wave(&[1, WIDTH]), &Routing::of(TOKEN).unwrap());
    assert_eq!(output.unwrap().dims(), [1, WIDTH]);
}

#[test]
fn a_plan_that_would_run_a_kernel_of_candles_on_the_cpu_is_refused() {
    let (_gpus, folder) = (machine(1, GIB), safetensors());
    let construct = |vb: VarBuilder| {
        Ok(Unfixed {
            weight: vb.get((EXPERTS, WIDTH, WIDTH), "blk.0.up.weight")?,
        })
    };
    within(&folder, "0=1GiB").load(construct).unwrap();
    assert_fails(
        within(&folder, "cpu=1GiB").load(construct),
        "candle's `moe_gemm`, which needs a GPU",
    );
}
