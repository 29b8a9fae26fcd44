//! Drives one model of the moshi crate, and prints a line of JSON for each plan.
//!
//! As with `main.rs`, the feature `stock` runs the unchanged crate without the loader.

// The shared modules have helpers that only candle-transformers needs.
#![allow(dead_code, unused_imports, unused_macros)]

mod checkpoint;
mod config;
mod outputs;
mod pass;
#[cfg_attr(feature = "stock", path = "stock.rs")]
mod placed;
mod run;

use std::process::ExitCode;

use candle_core::{Result, Tensor};
use candle_transformers::generation::{LogitsProcessor, Sampling};
use moshi::lm::{self, LmModel};
use moshi::mimi::{self, Mimi};
use moshi::nn::MaybeQuantizedVarBuilder;
use moshi::{StreamMask, transformer};

use crate::config::{CONTEXT, HEADS, INNER, LAYERS, VOCAB, WIDTH};
use crate::pass::Pass;
use crate::run::case;

/// The audio tokens of one frame.
const CODEBOOKS: usize = 4;
/// The samples of one frame.
const FRAME: usize = 1920;

fn shrink(config: &mut transformer::Config, layers: usize) {
    (config.d_model, config.dim_feedforward) = (WIDTH, 4 * WIDTH);
    (config.num_heads, config.num_layers) = (HEADS, layers);
    (config.context, config.max_seq_len) = (config.context.min(CONTEXT), CONTEXT);
}

/// Decodes text, and samples a frame of audio tokens after each step.
fn lm_model() {
    let mut config = lm::Config::v0_1();
    shrink(&mut config.transformer, LAYERS);
    if let Some(depformer) = &mut config.depformer {
        shrink(&mut depformer.transformer, 2);
        depformer.num_slices = CODEBOOKS;
    }
    (config.text_in_vocab_size, config.text_out_vocab_size) = (VOCAB + 1, VOCAB);
    (config.audio_vocab_size, config.audio_codebooks) = (VOCAB + 1, CODEBOOKS);
    config.extra_heads = Some(lm::ExtraHeadsConfig {
        num_heads: 2,
        dim: INNER,
    });
    case("LmModel").drive(
        |vb| LmModel::new(&config, MaybeQuantizedVarBuilder::Real(vb)),
        |model, on| {
            let mut sampler = LogitsProcessor::from_sampling(0, Sampling::ArgMax);
            let mut step = |ids: &Tensor, _| {
                let audio = vec![Some(ids.clone()); CODEBOOKS];
                let (logits, hidden) =
                    model.forward(Some(ids.clone()), audio, &StreamMask::empty())?;
                let frame = model.depformer_sample(&hidden, Some(1), &[], &mut sampler)?;
                let frame = frame.expect("the config has a depformer");
                on.keep(Tensor::new(frame, &on.device)?)?;
                on.keep_all(model.extra_heads(&hidden)?)?;
                Ok(logits)
            };
            on.decode(0, &mut step)
        },
    );
}

/// Encodes and decodes two frames at once, and then a stream of them.
fn mimi() {
    let mut config = mimi::Config::v0_1(Some(CODEBOOKS));
    (config.seanet.dimension, config.seanet.n_filters) = (WIDTH, 2);
    shrink(&mut config.transformer, LAYERS);
    (config.quantizer_bins, config.quantizer_dim) = (16, 8);
    case("Mimi")
        .grows_with("the attention mask")
        .drive(|vb| Mimi::new(config.clone(), vb), stream);
}

fn stream(model: &mut Mimi, on: &Pass) -> Result<()> {
    let audio = on.floats((1, 1, 2 * FRAME))?;
    on.keep(model.encode_pre_quantize(&audio)?)?;
    let codes = model.encode(&audio)?;
    on.keep(model.decode(&codes)?)?;
    on.keep(codes)?;
    model.reset_state();
    let (frame, mask) = (on.floats((1, 1, FRAME))?, StreamMask::empty());
    on.decode(0, |_, _| {
        let codes = model.encode_step(&frame.clone().into(), &mask)?;
        let audio = model.decode_step(&codes, &mask)?;
        Ok(audio.as_option().expect("a frame gives audio").clone())
    })
}

fn main() -> ExitCode {
    match std::env::args().nth(1).unwrap_or_default().as_str() {
        "LmModel" => lm_model(),
        "Mimi" => mimi(),
        other => {
            eprintln!("`{other}` is not a model that this build drives");
            return ExitCode::from(2);
        }
    }
    ExitCode::SUCCESS
}
