//! Trains LoRA adapters on a language model whose weights are dense, 8-bit or GPTQ.
//!
//! ```text
//! cargo run --release --example finetune -- --data lines.txt --output adapter
//! ```

#[path = "../common/mod.rs"]
mod common;
mod data;
mod trainer;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use clap::Parser;
use clap::builder::RangedU64ValueParser;
use indicatif::{ProgressBar, ProgressStyle};
use shardable::nn::Lora;
use shardable::{Loaded, Optimizer, Workload};
use shardable_checkpoint::read_text;
use shardable_models::generation::LanguageModel;
use shardable_models::llama::Llama;
use shardable_models::pegasus_x::PegasusX;
use shardable_models::t5::T5;

use common::PlacementArgs;
use common::source::Source;
use common::text::{Architecture, Tokenizer};
use data::Example;
use trainer::Trainer;

/// The adapters, the optimizer's moments and the count of steps. It is not named as weights, which other tools would
/// read.
const STATE: &str = "training.state";

const SAMPLE: &str = "\
Where do the first layers live?\tOn the first GPU, beside the embedding.
Where does the head live?\tOn the last GPU, after the final norm.
What passes between the GPUs?\tOnly the hidden state, once for each cut.
What stays where it is?\tThe weights, and each layer's keys and values.";

/// Trains LoRA adapters, and saves them in PEFT's format. Each step's loss goes to stdout.
#[derive(Parser)]
struct Arguments {
    /// A checkpoint folder or a Hugging Face id
    #[arg(long, default_value = "HuggingFaceTB/SmolLM2-135M-Instruct")]
    model: PathBuf,
    /// One example a line: a text, or a prompt, a tab and the answer to learn [default: four samples]
    #[arg(long, value_name = "FILE")]
    data: Option<PathBuf>,
    /// A folder to save the adapters in. A run that was interrupted goes on from there [default: they are not saved]
    #[arg(long, value_name = "FOLDER")]
    output: Option<PathBuf>,
    /// The number of optimizer steps, over which the data repeats
    #[arg(long, default_value_t = 10, value_parser = at_least(1))]
    steps: usize,
    /// Save the state of the training after every so many steps
    #[arg(long, value_name = "STEPS", default_value_t = 10, value_parser = at_least(1))]
    save_every: usize,
    /// The batches whose gradients add up to one step
    #[arg(long, value_name = "BATCHES", default_value_t = 1, value_parser = at_least(1))]
    accumulate: usize,
    /// Keep only what passes between layers, and compute each again in the backward pass
    #[arg(long)]
    recompute: bool,
    /// The examples in a batch
    #[arg(long, default_value_t = 4, value_parser = at_least(1))]
    batch_size: usize,
    /// Examples are cut to this many tokens
    #[arg(long, visible_alias = "max-length", default_value_t = 512, value_parser = at_least(2))]
    length: usize,
    /// AdamW's learning rate
    #[arg(long, default_value_t = 1e-3)]
    learning_rate: f64,
    /// The rank of each adapter
    #[arg(long, default_value_t = 8, value_parser = at_least(1))]
    rank: usize,
    /// The layers to adapt, such as q_proj,v_proj [default: every linear layer but the head]
    #[arg(long, value_delimiter = ',')]
    targets: Vec<String>,
    #[command(flatten)]
    placement: PlacementArgs,
}

fn at_least(least: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least..)
}

/// `run` tells these data and settings from others, so that only the same run is resumed.
fn train<M: LanguageModel>(
    model: Loaded<M>,
    examples: &[Example],
    arguments: &Arguments,
    run: &str,
) -> Result<()> {
    eprintln!("{}", model.plan());
    let mut trainer = Trainer::new(model.named_vars(), arguments.learning_rate)?;
    let state = arguments.output.as_ref().map(|folder| folder.join(STATE));
    if let Some(state) = state.as_ref().filter(|state| state.exists()) {
        (trainer.restore(state, run))
            .with_context(|| format!("cannot resume from {}", state.display()))?;
        eprintln!("Resuming after step {}", trainer.steps);
    }
    let per_step = arguments.batch_size * arguments.accumulate;
    let mut stream = examples
        .iter()
        .cycle()
        .skip(trainer.steps * per_step % examples.len());
    let style = ProgressStyle::with_template("{wide_bar} step {pos} of {len}, {eta} left")?;
    let bar = ProgressBar::new(arguments.steps as u64)
        .with_style(style)
        .with_position(trainer.steps as u64);
    bar.reset_eta();
    while trainer.steps < arguments.steps {
        let taken: Vec<_> = stream.by_ref().take(per_step).collect();
        let counted =
            |examples: &[&Example]| examples.iter().map(|it| it.counted()).sum::<usize>() as f64;
        let mut value = 0.;
        for part in taken.chunks(arguments.batch_size) {
            let [ids, mask, labels] = data::batch(part)?;
            // Weighted by its tokens, so that the step equals that of one large batch.
            let loss =
                || model.loss(&ids, Some(&mask), &labels)? * (counted(part) / counted(&taken));
            let loss = if arguments.recompute {
                shardable::recompute(loss)?
            } else {
                loss()?
            };
            value += loss.to_scalar::<f32>()?;
            trainer.accumulate(loss.backward()?)?;
        }
        ensure!(
            value.is_finite(),
            "the loss is {value}; lower --learning-rate, or use --dtype bf16 or f32"
        );
        trainer.step()?;
        bar.suspend(|| println!("step {}: loss {value:.4}", trainer.steps));
        bar.inc(1);
        let is_due =
            trainer.steps.is_multiple_of(arguments.save_every) || trainer.steps == arguments.steps;
        if let Some(state) = state.as_ref().filter(|_| is_due) {
            trainer.save(state, run)?;
        }
    }
    bar.finish_and_clear();
    if let Some(folder) = &arguments.output {
        model.save_adapters(folder)?;
        eprintln!("Saved the adapters in {}", folder.display());
    }
    Ok(())
}

fn run(arguments: Arguments) -> Result<()> {
    let rate = arguments.learning_rate;
    ensure!(
        rate > 0. && rate.is_finite(),
        "--learning-rate must be a positive number"
    );
    let text = arguments
        .data
        .as_deref()
        .map_or(Ok(SAMPLE.into()), read_text)?;
    // Checked now, so that no training is lost to it.
    if let Some(folder) = &arguments.output {
        ensure!(
            folder.join(STATE).exists() || !folder.join("adapter_model.safetensors").exists(),
            "{} already holds adapters; name another --output",
            folder.display()
        );
        std::fs::create_dir_all(folder)
            .with_context(|| format!("cannot create {}", folder.display()))?;
    }

    let source = Source::open(&arguments.model)?;
    ensure!(
        source.gguf()?.is_none(),
        "adapters for a GGUF file would fit no other tool, since it reorders the weights; use the original checkpoint"
    );
    let architecture = Architecture::read(&source)?;
    let tokenizer = Tokenizer::read(&source)?;
    let seq2seq = !matches!(architecture, Architecture::Llama(_));
    let lines = (1..)
        .zip(text.lines())
        .filter(|(_, line)| !line.trim().is_empty());
    let examples = lines
        .map(|(number, line)| {
            Example::new(line, seq2seq, &tokenizer, arguments.length)
                .with_context(|| format!("cannot use line {number} of the data"))
        })
        .collect::<Result<Vec<_>>>()?;
    let lengths = examples
        .iter()
        .map(|example| example.ids.len().max(example.labels.len()));
    let longest = lengths.max().context("the data has no examples")?;

    let mut lora = Lora::new(arguments.rank);
    if !arguments.targets.is_empty() {
        lora = lora.targets(&arguments.targets);
    }
    let workload = Workload::training(arguments.batch_size, longest, Optimizer::AdamW).in_blocks();
    let workload = if arguments.recompute {
        workload.recompute()
    } else {
        workload
    };
    let tokens = examples
        .iter()
        .flat_map(|example| example.ids.iter().chain(&example.labels));
    let run = format!(
        "the model {}, rank {}, targets {:?}, {} examples a step and data {:x}",
        arguments.model.display(),
        arguments.rank,
        arguments.targets,
        arguments.batch_size * arguments.accumulate,
        tokens.fold(0i64, |sum, &token| sum
            .wrapping_mul(1_000_003)
            .wrapping_add(token)),
    );
    let loader = arguments
        .placement
        .loader(&source)?
        .lora(lora)
        .workload(workload);
    match architecture {
        Architecture::Llama(config) => train(
            loader.load(|vb| Llama::new(&config, vb))?,
            &examples,
            &arguments,
            &run,
        ),
        Architecture::T5(config) => train(
            loader.load(|vb| T5::new(&config, vb))?,
            &examples,
            &arguments,
            &run,
        ),
        Architecture::PegasusX(config) => train(
            loader.load(|vb| PegasusX::new(&config, vb))?,
            &examples,
            &arguments,
            &run,
        ),
    }
}

fn main() -> ExitCode {
    common::report(run(Arguments::parse()))
}
