//! Shows what loading in 8 bits saves, and what it costs in perplexity.
//!
//! ```text
//! cargo run --release --example perplexity -- --text LICENSE-APACHE
//! ```

mod common;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, bail, ensure};
use candle_core::{DType, Device, Tensor};
use clap::Parser;
use shardable::Loader;
use shardable::nn::Int8;
use shardable_models::generation::LanguageModel;
use shardable_models::llama::{Config, Llama};

use common::PlacementArgs;
use common::source::Source;
use common::text::{Architecture, Tokenizer};

/// The size and the perplexity of a Llama, Mistral, Qwen2 or Phi-3, as stored and in 8 bits.
#[derive(Parser)]
struct Arguments {
    /// A checkpoint folder or a Hugging Face id
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: PathBuf,
    /// The file to score
    #[arg(long, value_name = "FILE")]
    text: PathBuf,
    /// The tokens in each piece of the text, which is scored with no sight of the others
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = clap::value_parser!(u32).range(2..))]
    window: u32,
    #[command(flatten)]
    placement: PlacementArgs,
}

fn perplexity(loader: &Loader, config: &Config, tokens: &[u32], window: usize) -> Result<f64> {
    let model = loader.load(|vb| Llama::new(config, vb))?;
    eprintln!("{}", model.plan());
    let (mut total, mut count) = (0., 0.);
    for piece in tokens.chunks(window).filter(|piece| piece.len() > 1) {
        let ids = Tensor::new(piece, &Device::Cpu)?.unsqueeze(0)?;
        let predicted = (piece.len() - 1) as f64;
        total += f64::from(model.loss(&ids, None, &ids)?.to_scalar::<f32>()?) * predicted;
        count += predicted;
    }
    Ok((total / count).exp())
}

/// The bytes of the weights that 8-bit loading changes: in bf16, and in 8 bits.
fn sizes(dense: &Loader, quantized: &Loader, config: &Config) -> Result<(u64, u64)> {
    let bytes = |loader: &Loader| -> Result<Vec<u64>> {
        let description = loader
            .clone()
            .dtype(DType::BF16)
            .describe(|vb| Llama::new(config, vb))?;
        let tensors = description.units().iter().flat_map(|unit| &unit.tensors);
        Ok(tensors.map(|tensor| tensor.bytes).collect())
    };
    let pairs = bytes(dense)?.into_iter().zip(bytes(quantized)?);
    let changed = pairs.filter(|(before, after)| before != after);
    Ok(changed.fold((0, 0), |sum, pair| (sum.0 + pair.0, sum.1 + pair.1)))
}

fn run(arguments: Arguments) -> Result<()> {
    let text = shardable_checkpoint::read_text(&arguments.text)?;
    let source = Source::open(&arguments.model)?;
    let Architecture::Llama(config) = Architecture::read(&source)? else {
        bail!("perplexity needs a decoder-only model");
    };
    let tokens = Tokenizer::read(&source)?.encode(&text)?;
    ensure!(tokens.len() > 1, "the text needs at least two tokens");

    let dense = arguments.placement.loader(&source)?;
    let quantized = dense.clone().quantize(Int8::new());
    let (before, after) = sizes(&dense, &quantized, &config)?;
    ensure!(before > 0, "the checkpoint is already quantized");
    let share = 100. * after as f64 / before as f64;
    println!("quantized layers: {before} bytes in bf16, {after} in 8 bits ({share:.1}%)");

    let score = |loader| perplexity(loader, &config, &tokens, arguments.window as usize);
    let (before, after) = (score(&dense)?, score(&quantized)?);
    let (count, change) = (tokens.len(), 100. * (after / before - 1.));
    println!("perplexity of {count} tokens: {before:.4}, and {after:.4} in 8 bits ({change:+.2}%)");
    Ok(())
}

fn main() -> ExitCode {
    common::report(run(Arguments::parse()))
}
