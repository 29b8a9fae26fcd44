//! Times the CPU product of experts, on the shapes of Qwen3-30B-A3B, beside one of candle's products for each expert.
//!
//! With `--serve`, it is instead our side of `scripts/benchmark_experts.py`, which compares it with llama.cpp.

use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, bail};
use candle_core::quantized::ggml_file::qtensor_from_ggml;
use candle_core::quantized::{GgmlDType, QMatMul, QTensor};
use candle_core::{DType, Device, Module, Tensor};
use serde_json::{Value, json};
use shardable::nn::placed_moe_gemm_gguf;
use shardable_tests::timing::compare;

const EXPERTS: usize = 128;
const TOP: usize = 8;
const CPU: &Device = &Device::Cpu;

/// The rows of the output in the order of their experts, and those experts.
fn sorted(experts: &[u32]) -> Result<(Tensor, Tensor)> {
    let (experts, rows) = Tensor::new(experts, CPU)?.sort_last_dim(true)?;
    Ok((rows, experts))
}

fn product(
    input: &Tensor,
    weight: &QTensor,
    gates: &Option<Tensor>,
    (rows, experts): &(Tensor, Tensor),
) -> Tensor {
    let is_prefill = rows.elem_count() > TOP;
    placed_moe_gemm_gguf(
        input,
        weight,
        gates,
        rows,
        experts,
        TOP,
        is_prefill,
        DType::F32,
    )
    .unwrap()
}

/// Reads a line with the experts of some products, and answers with their time and a sample of the last output.
fn serve(settings: &Value) -> Result<()> {
    let number = |name: &str| settings[name].as_f64().context("a setting is missing");
    let (rows, columns) = (number("rows")? as usize, number("columns")? as usize);
    let dtype = match settings["kind"].as_str() {
        Some("Q4_K") => GgmlDType::Q4K,
        Some("Q5_K") => GgmlDType::Q5K,
        Some("Q6_K") => GgmlDType::Q6K,
        Some("Q4_0") => GgmlDType::Q4_0,
        Some("Q5_0") => GgmlDType::Q5_0,
        Some("Q8_0") => GgmlDType::Q8_0,
        Some("F16") => GgmlDType::F16,
        Some("BF16") => GgmlDType::BF16,
        other => bail!("the type {other:?} is not known"),
    };
    let folder = Path::new(settings["folder"].as_str().context("there is no folder")?);
    let (bytes, values) = (
        std::fs::read(folder.join("weights"))?,
        std::fs::read(folder.join("input"))?,
    );
    let layers = (0..number("layers")? as usize)
        .map(|_| qtensor_from_ggml(dtype, &bytes, vec![EXPERTS, rows, columns], CPU))
        .collect::<Result<Vec<_>, _>>()?;
    for line in std::io::stdin().lines() {
        let choices: Vec<Vec<u32>> = serde_json::from_str(&line?)?;
        let routes = choices[0].len();
        let (count, gates) = match settings["is_gated"] == true {
            true => (
                routes,
                Some(Tensor::new(vec![number("gate")? as f32; routes], CPU)?),
            ),
            false => (routes / TOP, None),
        };
        let input = Tensor::from_raw_buffer(
            &values[..4 * count * columns],
            DType::F32,
            &[count, columns],
            CPU,
        )?;
        let choices = choices
            .iter()
            .map(|it| sorted(it))
            .collect::<Result<Vec<_>>>()?;
        let (start, mut output) = (Instant::now(), input.clone());
        for (choice, layer) in choices.iter().zip(layers.iter().cycle()) {
            output = product(&input, layer, &gates, choice);
        }
        let seconds = start.elapsed().as_secs_f64();
        let output = output.flatten_all()?.to_vec1::<f32>()?;
        let sample: Vec<_> = output
            .iter()
            .step_by(number("sample_step")? as usize)
            .collect();
        println!("{}", json!({"seconds": seconds, "sample": sample}));
    }
    Ok(())
}

/// The up projection. The peer keeps each expert as a tensor, and gathers the tokens that chose it.
fn beside_candle() -> Result<()> {
    let (rows, columns, dtype) = (768, 2048, GgmlDType::Q4K);
    let expert = QTensor::quantize(&Tensor::randn(0f32, 1., (rows, columns), CPU)?, dtype)?;
    let bytes = expert.data()?;
    let fused = qtensor_from_ggml(
        dtype,
        &bytes.repeat(EXPERTS),
        vec![EXPERTS, rows, columns],
        CPU,
    )?;
    let apart = (0..EXPERTS)
        .map(|_| QMatMul::from_qtensor(qtensor_from_ggml(dtype, &bytes, vec![rows, columns], CPU)?))
        .collect::<Result<Vec<_>, _>>()?;
    for (work, tokens, products) in [("one token, 48 times", 1, 48), ("512 tokens", 512, 1)] {
        let input = Tensor::randn(0f32, 1., (tokens, columns), CPU)?;
        let (mut choices, mut gathered) = (Vec::new(), Vec::new());
        for _ in 0..products {
            let experts: Vec<u32> = (0..tokens)
                .flat_map(|_| fastrand::choose_multiple(0..EXPERTS as u32, TOP))
                .collect();
            choices.push(sorted(&experts)?);
            for (index, expert) in (0..).zip(&apart) {
                let routes = (0..experts.len()).filter(|route| experts[*route] == index);
                let tokens: Vec<_> = routes.map(|route| (route / TOP) as u32).collect();
                if !tokens.is_empty() {
                    gathered.push((expert, Tensor::new(tokens, CPU)?));
                }
            }
        }
        let ours = || Vec::from_iter(choices.iter().map(|it| product(&input, &fused, &None, it)));
        let peer = || {
            let each =
                |(expert, tokens): &(&QMatMul, _)| expert.forward(&input.index_select(tokens, 0)?);
            Vec::from_iter(gathered.iter().map(|it| each(it).unwrap()))
        };
        let work = format!("8 of 128 experts in Q4_K, {work}");
        compare(11, ours, peer).print(&work, "a `QMatMul` for each expert");
    }
    Ok(())
}

fn main() -> Result<()> {
    match std::env::args().skip_while(|it| it != "--serve").nth(1) {
        Some(settings) => serve(&serde_json::from_str(&settings)?),
        None => beside_candle(),
    }
}
