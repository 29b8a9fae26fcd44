//! Continues a text with a model that is placed on whatever devices there are.
//!
//! ```text
//! cargo run --release --example generate -- --prompt "The capital of France is"
//! ```

mod common;

use std::io::{self, ErrorKind, Write};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Instant;

use anyhow::{Result, ensure};
use candle_core::{Device, Tensor};
use clap::Parser;
use shardable::Loaded;
use shardable_models::generation::{CHUNK, Greedy, LanguageModel};
use shardable_models::llama::Llama;
use shardable_models::pegasus_x::PegasusX;
use shardable_models::t5::T5;

use common::PlacementArgs;
use common::source::Source;
use common::text::{Architecture, Tokenizer};

/// Greedy generation with Llama, Mistral, Qwen2, Qwen3 and its mixtures of experts, Phi-3, T5 or PegasusX.
///
/// The new text goes to stdout. The plan and progress go to stderr.
#[derive(Parser)]
struct Arguments {
    /// A checkpoint folder, a GGUF file or a Hugging Face id
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: PathBuf,
    /// The text to continue, taken as it is, with no chat template
    #[arg(
        long,
        default_value = "The capital of France is",
        allow_hyphen_values = true
    )]
    prompt: String,
    /// Stop after this many tokens, if the model has not ended the text
    #[arg(long, value_name = "N", default_value_t = 48)]
    max_new_tokens: usize,
    /// Read the prompt so many tokens at a time, on several GPUs at once
    #[arg(long, value_name = "N", default_value_t = NonZeroUsize::new(CHUNK).expect("a chunk has tokens"))]
    in_chunks: NonZeroUsize,
    /// A folder of LoRA adapters, as `finetune` or PEFT saves them
    #[arg(long, value_name = "FOLDER")]
    adapter: Option<PathBuf>,
    #[command(flatten)]
    placement: PlacementArgs,
}

struct Job {
    tokenizer: Tokenizer,
    prompt: Vec<u32>,
    limit: usize,
    chunk: usize,
}

fn generate<M: LanguageModel>(model: Loaded<M>, job: Job) -> Result<()> {
    let Job {
        tokenizer,
        prompt,
        limit,
        chunk,
    } = job;
    eprintln!("{}", model.plan());
    let prompt = Tensor::new(prompt, &Device::Cpu)?.unsqueeze(0)?;
    let mut stdout = io::stdout().lock();
    let (mut tokens, mut text, mut printed) = (Vec::new(), String::new(), 0);
    let started = Instant::now();

    for step in Greedy::new(&*model, &prompt, None)
        .in_chunks(chunk)
        .take(limit)
    {
        let token = step?[0];
        if tokenizer.stops.contains(&token) {
            break;
        }
        tokens.push(token);
        text = tokenizer.decode(&tokens)?;
        // A character may take several tokens, and decodes as U+FFFD until it is whole.
        let whole = text.trim_end_matches(char::REPLACEMENT_CHARACTER);
        if let Some(new) = whole.get(printed..) {
            write!(stdout, "{new}")?;
            stdout.flush()?;
            printed = whole.len();
        }
    }
    writeln!(stdout, "{}", text.get(printed..).unwrap_or_default())?;

    let seconds = started.elapsed().as_secs_f64();
    let rate = tokens.len() as f64 / seconds;
    eprintln!(
        "{} tokens in {seconds:.2} s ({rate:.1} a second)",
        tokens.len()
    );
    Ok(())
}

fn run(arguments: Arguments) -> Result<()> {
    let source = Source::open(&arguments.model)?;
    let architecture = Architecture::read(&source)?;
    let tokenizer = Tokenizer::read(&source)?;
    let prompt = tokenizer.encode(&arguments.prompt)?;
    ensure!(
        !prompt.is_empty(),
        "the prompt has no tokens; pass some text with --prompt"
    );

    let mut loader = arguments.placement.loader(&source)?;
    if let Some(folder) = &arguments.adapter {
        loader = loader.adapters(folder)?;
    }
    let job = Job {
        tokenizer,
        prompt,
        limit: arguments.max_new_tokens,
        chunk: arguments.in_chunks.get(),
    };
    match architecture {
        Architecture::Llama(config) => generate(loader.load(|vb| Llama::new(&config, vb))?, job),
        Architecture::T5(config) => generate(loader.load(|vb| T5::new(&config, vb))?, job),
        Architecture::PegasusX(config) => {
            generate(loader.load(|vb| PegasusX::new(&config, vb))?, job)
        }
    }
}

fn main() -> ExitCode {
    let reader_left = |error: &io::Error| error.kind() == ErrorKind::BrokenPipe;
    match run(Arguments::parse()) {
        Err(error) if error.downcast_ref().is_some_and(reader_left) => ExitCode::SUCCESS,
        result => common::report(result),
    }
}
