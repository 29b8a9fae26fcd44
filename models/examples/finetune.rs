//! Trains LoRA adapters on a language model whose weights are dense, 8-bit or GPTQ.
//!
//! ```text
//! cargo run --release --example finetune -- --data lines.txt --output adapter
//! ```

mod common;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};
use candle_core::{Device, Tensor};
use candle_nn::{AdamW, Optimizer as _};
use clap::Parser;
use clap::builder::RangedU64ValueParser;
use shardable::nn::Lora;
use shardable::{Loaded, Optimizer, Workload};
use shardable_checkpoint::read_text;
use shardable_models::generation::LanguageModel;
use shardable_models::llama::Llama;
use shardable_models::loss::IGNORE;
use shardable_models::pegasus_x::PegasusX;
use shardable_models::t5::T5;

use common::source::Source;
use common::text::{Architecture, Tokenizer};
use common::{Placement, adapter};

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
    /// A folder to save the adapters in [default: they are not saved]
    #[arg(long, value_name = "FOLDER")]
    output: Option<PathBuf>,
    /// The number of optimizer steps, over which the data repeats
    #[arg(long, default_value_t = 10, value_parser = at_least(1))]
    steps: usize,
    /// The examples in a step
    #[arg(long, default_value_t = 4, value_parser = at_least(1))]
    batch_size: usize,
    /// Examples are cut to this many tokens
    #[arg(long, default_value_t = 512, value_parser = at_least(2))]
    max_length: usize,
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
    placement: Placement,
}

fn at_least(least: u64) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(least..)
}

struct Example {
    ids: Vec<i64>,
    labels: Vec<i64>,
}

impl Example {
    fn new(line: &str, seq2seq: bool, tokenizer: &Tokenizer, limit: usize) -> Result<Self> {
        let encode = |text: &str| -> Result<Vec<i64>> {
            Ok(tokenizer.encode(text)?.into_iter().map(i64::from).collect())
        };
        let (mut ids, mut labels) = match line.split_once('\t') {
            Some((prompt, answer)) if seq2seq => (encode(prompt)?, encode(answer)?),
            None if seq2seq => bail!("an encoder-decoder needs a prompt, a tab and an answer"),
            parts => {
                let mut ids = encode(&line.replacen('\t', " ", 1))?;
                ids.extend(tokenizer.stops.first().copied().map(i64::from));
                let prompt = parts.map_or(Ok(Vec::new()), |(prompt, _)| encode(prompt))?;
                let given = ids.iter().zip(&prompt).take_while(|(a, b)| a == b).count();
                let mut labels = ids.clone();
                // Nothing comes before the first token, so it is never predicted.
                labels
                    .iter_mut()
                    .take(given.max(1))
                    .for_each(|label| *label = IGNORE);
                (ids, labels)
            }
        };
        ids.truncate(limit);
        labels.truncate(limit);
        ensure!(
            labels.iter().any(|&label| label != IGNORE),
            "it has nothing to learn within --max-length {limit}"
        );
        Ok(Self { ids, labels })
    }
}

/// Pads rows on the right to one length.
fn stack(rows: impl Iterator<Item = Vec<i64>>, padding: i64) -> Result<Tensor> {
    let mut rows: Vec<_> = rows.collect();
    let length = rows.iter().map(Vec::len).max().unwrap_or(0);
    rows.iter_mut().for_each(|row| row.resize(length, padding));
    Ok(Tensor::new(rows, &Device::Cpu)?)
}

fn train<M: LanguageModel>(
    model: Loaded<M>,
    examples: &[Example],
    arguments: &Arguments,
) -> Result<()> {
    eprintln!("{}", model.plan());
    let mut optimizer = AdamW::new_lr(model.vars(), arguments.learning_rate)?;
    let mut stream = examples.iter().cycle();
    for step in 1..=arguments.steps {
        let batch: Vec<_> = stream.by_ref().take(arguments.batch_size).collect();
        let ids = stack(batch.iter().map(|example| example.ids.clone()), 0)?;
        let mask = stack(batch.iter().map(|example| vec![1; example.ids.len()]), 0)?;
        let labels = stack(batch.iter().map(|example| example.labels.clone()), IGNORE)?;

        let loss = model.loss(&ids, Some(&mask), &labels)?;
        let value = loss.to_scalar::<f32>()?;
        ensure!(
            value.is_finite(),
            "the loss is {value}; lower --learning-rate, or use --dtype bf16 or f32"
        );
        optimizer.backward_step(&loss)?;
        println!("step {step}: loss {value:.4}");
    }
    if let Some(folder) = &arguments.output {
        adapter::save(&model, arguments.rank, &arguments.model, folder)?;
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
            !folder.join(adapter::WEIGHTS).exists(),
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
            Example::new(line, seq2seq, &tokenizer, arguments.max_length)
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
    let workload = Workload::training(arguments.batch_size, longest, Optimizer::AdamW);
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
        ),
        Architecture::T5(config) => train(
            loader.load(|vb| T5::new(&config, vb))?,
            &examples,
            &arguments,
        ),
        Architecture::PegasusX(config) => train(
            loader.load(|vb| PegasusX::new(&config, vb))?,
            &examples,
            &arguments,
        ),
    }
}

fn main() -> ExitCode {
    common::report(run(Arguments::parse()))
}
