//! One plan to be made. The command line and Cargo.toml ask for it in the same words.

mod planner;

use std::path::{Path, PathBuf};

use anyhow::{Error, Result, anyhow, bail};
use serde::Deserialize;
use shardable_planner::{Description, MaxMemory, Strategy};

use super::format::Format;
use super::joins::Joins;
use super::manifest_values::{choice, command, list, parsed};
use super::model::{self, Models};
use super::notes::Notes;
use super::python::{Describer, Python, Source};
use super::sizes::{LoadType, Loading};

#[derive(Default, clap::Args, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Request {
    /// A checkpoint's folder or file, a diffusers folder, a Hub id such as owner/name@revision or owner/name:Q4_K_M,
    /// or a model description. Several are planned together
    #[arg(value_name = "MODEL", required_unless_present_any = ["check", "update"])]
    #[serde(deserialize_with = "one_or_several")]
    model: Vec<PathBuf>,
    /// Where its paths start from.
    #[arg(skip)]
    #[serde(skip)]
    folder: PathBuf,
    /// A program that prints the description that `model` names.
    #[arg(skip)]
    #[serde(deserialize_with = "command")]
    described_by: Vec<String>,
    /// The GPUs, by size as in 4x24GiB or 24GiB,16GiB, by name as in "2xRTX 4090,RTX 3060", or as nvidia-smi prints
    /// them. With names, the plan estimates its speed
    #[arg(long, value_name = "GPUS", allow_hyphen_values = true)]
    gpus: Option<String>,
    /// A budget for each device, as in 0=24GiB,1=16GB,cpu=64GiB,disk=1TB
    #[arg(long, value_name = "BUDGETS", allow_hyphen_values = true)]
    max_memory: Option<String>,
    /// auto, balanced, balanced_low_0, sequential, or fastest, which needs the cards' names [default: auto]
    #[arg(long)]
    #[serde(deserialize_with = "parsed")]
    strategy: Option<Strategy>,
    /// A JSON file that pins some or all units, as accelerate's device_map does
    #[arg(long, value_name = "FILE")]
    device_map: Option<PathBuf>,
    /// The layers of each device, as in 0=0-10,1=11-31
    #[arg(long, value_name = "RANGES")]
    layers: Option<String>,
    /// The type that floating-point weights are loaded as [default: as the engine chooses]
    #[arg(long, ignore_case = true)]
    #[serde(deserialize_with = "choice")]
    dtype: Option<LoadType>,
    /// For transformers: the class that will be loaded, as in BertForSequenceClassification [default: the config's]
    #[arg(long, value_name = "NAME")]
    class: Option<String>,
    /// For transformers: run the Python code that comes with the model
    #[arg(long)]
    trust_remote_code: bool,
    /// For transformers: you will call `shard_lint.bridge(model)`, so the map may cut across joins
    #[arg(long)]
    bridged: bool,
    /// For transformers: it has the GPUs and the kernels to keep FP8 or MXFP4 weights as they are stored
    #[arg(long)]
    keep_quantized: bool,
    /// Compute offloaded units and experts on the CPU instead of streaming them to a GPU
    #[arg(long)]
    compute_on_cpu: bool,
    /// Keep experts and other children with their layers, unless a device map parts them
    #[arg(long)]
    whole_layers: bool,
    /// Leave no room on the first GPU for the result, as under `Loader::results_in_place`
    #[arg(long)]
    results_in_place: bool,
    /// The share of each GPU to keep free; without a workload, the Loader keeps 0.1 [default: 0]
    #[arg(long, value_name = "SHARE")]
    headroom: Option<f64>,
    /// The form of the output [default: text]
    #[arg(long)]
    #[serde(deserialize_with = "choice")]
    format: Option<Format>,
    /// For llama.cpp: the RPC servers that the first GPUs stand for
    #[arg(long, value_name = "HOST:PORT,...", value_delimiter = ',')]
    #[serde(deserialize_with = "list")]
    rpc: Vec<String>,
    /// For llama.cpp: keep no room for a projector that lies beside the model
    #[arg(long)]
    no_projector: bool,

    /// Leave room for sequences of this length
    #[arg(
        long,
        visible_alias = "context",
        value_name = "TOKENS",
        help_heading = "Workload"
    )]
    #[serde(alias = "context")]
    length: Option<usize>,
    /// Leave room for this many sequences [default: 1]
    #[arg(long, value_name = "N", help_heading = "Workload")]
    batch: Option<usize>,
    /// The prompt is passed in chunks of this many tokens, as by `shardable::in_chunks`
    #[arg(long, value_name = "TOKENS", help_heading = "Workload")]
    in_chunks: Option<usize>,
    /// This many threads each run the workload, with a cache each
    #[arg(long, value_name = "REQUESTS", help_heading = "Workload")]
    at_once: Option<usize>,
    /// The new tokens whose time `fastest` counts beside the prompt's [default: 128]
    #[arg(long, value_name = "TOKENS", help_heading = "Workload")]
    reply: Option<usize>,
    /// Leave room for training
    #[arg(long, help_heading = "Workload")]
    train: bool,
    /// The optimizer to train with [default: adamw]
    #[arg(long, help_heading = "Workload")]
    #[serde(deserialize_with = "choice")]
    optimizer: Option<OptimizerName>,
    /// Training keeps only what passes between units, and computes attention and the loss in blocks
    #[arg(long, help_heading = "Workload")]
    recompute: bool,
    /// Training computes attention and the loss in blocks
    #[arg(long, help_heading = "Workload")]
    in_blocks: bool,
    /// Train LoRA adapters of this rank, and nothing else
    #[arg(long, value_name = "RANK", help_heading = "Workload")]
    lora_rank: Option<usize>,
    /// The layers to adapt, as in q_proj,v_proj [default: every linear layer in a stack]
    #[arg(
        long,
        value_name = "MODULES",
        value_delimiter = ',',
        help_heading = "Workload"
    )]
    #[serde(deserialize_with = "list")]
    lora_targets: Vec<String>,
    /// The head is applied to every position, not only to the last
    #[arg(long, help_heading = "Workload")]
    all_logits: bool,
    /// Attention does not store its scores, as with flash attention
    #[arg(long, help_heading = "Workload")]
    fused_attention: bool,
    /// Every layer keeps all its keys and values at full size, despite windows and latent attention
    #[arg(long, help_heading = "Workload")]
    full_cache: bool,
    /// Take the workload's memory from these measurements instead of estimating it
    #[arg(long, value_name = "FILE", help_heading = "Workload")]
    profile: Option<PathBuf>,
    /// Plan for the largest batch, or the longest context, that fits
    #[arg(long, value_name = "WHAT", help_heading = "Workload")]
    #[serde(deserialize_with = "choice")]
    largest: Option<Largest>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum OptimizerName {
    Adamw,
    Sgd,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Largest {
    Batch,
    #[value(alias = "length")]
    Context,
}

fn one_or_several<'de, D: serde::Deserializer<'de>>(value: D) -> Result<Vec<PathBuf>, D::Error> {
    #[derive(Deserialize)]
    #[serde(
        untagged,
        expecting = "`model` must be a path or a Hub id, or a list of them"
    )]
    enum Given {
        One(PathBuf),
        Several(Vec<PathBuf>),
    }
    Ok(match Given::deserialize(value)? {
        Given::One(model) => vec![model],
        Given::Several(models) => models,
    })
}

impl Request {
    /// Makes its paths relative to `folder`.
    pub fn rebase(&mut self, folder: &Path) {
        self.folder = folder.into();
        let paths = [&mut self.device_map, &mut self.profile];
        for path in paths.into_iter().flatten() {
            *path = folder.join(&path);
        }
    }

    /// The file extension of its output.
    pub fn extension(&self) -> &'static str {
        self.format.unwrap_or_default().extension()
    }

    /// The description files that it plans from.
    pub fn descriptions(&self) -> Vec<PathBuf> {
        let paths = self.model.iter().map(|model| self.folder.join(model));
        paths.filter(|path| model::is_description(path)).collect()
    }

    /// The program that prints its description, if it names one, and the folder to run it in.
    pub fn described_by(&self) -> Option<(&[String], &Path)> {
        (!self.described_by.is_empty()).then_some((&self.described_by, &self.folder))
    }

    /// The rendered plan. What its format has no place for is added to `remarks`, even if there is no plan.
    ///
    /// `fresh` stands for its one description file.
    pub fn answer(&self, fresh: Option<&Description>, remarks: &mut Notes) -> Result<String> {
        let budgets = self.budgets()?;
        let format = self.format.unwrap_or_default();
        if !self.rpc.is_empty() && format != Format::LlamaCpp {
            bail!("RPC servers are llama.cpp's; add --format llama.cpp");
        }
        if format == Format::LlamaCpp && self.dtype.is_some() {
            bail!("llama.cpp loads weights as they are stored; leave out the dtype");
        }
        let mut of_model = Vec::new();
        let description = self.describe(fresh, &budgets, &mut of_model);
        remarks.extend(of_model);
        let mut description = description?;
        match self.lora_rank {
            Some(rank) => description = description.with_adapters(rank, &self.lora_targets)?,
            None if !self.lora_targets.is_empty() => {
                bail!("adapters need a rank too, as in --lora-rank 16")
            }
            None => {}
        }
        let unknown = budgets.only_unknown_cards();
        if let Some(python) = Python::of(&description)? {
            remarks.extend(python.notes.iter().cloned());
            if format == Format::Transformers && !python.bridged && !self.bridged {
                let joins = Joins::of(&description, &python);
                let plan = |it: &Description| Ok(self.planner(it, budgets.clone())?.0.plan()?);
                description = joins.avoid(&description, plan, remarks)?;
            }
        }
        let (planner, finding) = self.planner(&description, budgets)?;
        let plan = planner.plan()?;
        remarks.extend(unknown.map(|cause| format!("speed is not estimated, since {cause}")));
        if let Some(chosen) = plan
            .workload()
            .filter(|_| self.length.is_none() && self.largest.is_none() && self.profile.is_none())
        {
            remarks.push(format!(
                "no --length is given, so the plan is for a context of {} tokens",
                chosen.length()
            ));
        }
        let trains = self
            .workload(None)
            .is_ok_and(|workload| workload.is_some_and(|it| it.is_training()));
        if trains && plan.devices().iter().all(|usage| usage.training_state == 0) {
            remarks.push(
                "quantized weights are not trained, and no adapter is counted; give --lora-rank"
                    .into(),
            );
        }
        let mut output = format.render(&plan, &planner.warnings(&plan)?, &self.rpc, remarks)?;
        match finding {
            Some(finding) if format == Format::Text => output = format!("{finding}\n\n{output}"),
            finding => remarks.extend(finding),
        }
        if let Some(gpu) = planner.one_gpu_instead_of(&plan) {
            remarks.push(format!(
                "all of this would fit on GPU {gpu} alone, with no copies between GPUs"
            ));
        }
        Ok(output)
    }

    /// For transformers, Python describes a model that has a config. Anything else is read here.
    fn describe(
        &self,
        fresh: Option<&Description>,
        budgets: &MaxMemory,
        remarks: &mut Vec<String>,
    ) -> Result<Description> {
        let models = Models {
            names: &self.model,
            folder: &self.folder,
            loading: Loading {
                engine: self.format.and_then(Format::engine),
                dtype: self.dtype,
            },
            finds_projector: !self.no_projector,
        };
        let describer = Describer {
            class: self.class.as_deref(),
            keeps_quantized: self.keep_quantized,
            trusts_remote_code: self.trust_remote_code,
        };
        let is_for_transformers = self.format == Some(Format::Transformers);
        let flag = describer
            .flag()
            .or(self.bridged.then(|| "--bridged".into()));
        if let Some(flag) = flag.filter(|_| !is_for_transformers) {
            bail!("{flag} is only for transformers; add --format transformers, or drop it");
        }
        let source = match &self.model[..] {
            [model] if is_for_transformers => Source::of(model, &self.folder),
            _ => None,
        };
        let Some(source) = source else {
            if let Some(flag) = describer.flag() {
                bail!("{flag} needs one model: a Hub id, or a folder that has config.json");
            }
            return models.describe(fresh, remarks);
        };
        // Mending the cause may be slow, and is of no use for a model that is too large.
        let by_headers = || {
            self.planner(&models.describe(None, &mut Vec::new())?, budgets.clone())?
                .0
                .plan()
                .map_err(Error::from)
        };
        describer.describe(&source, self.dtype).map_err(|cause| {
            let misfit = matches!(source, Source::Folder(_))
                .then(by_headers)
                .and_then(Result::err);
            match misfit.filter(super::is_no_fit) {
                Some(misfit) => {
                    anyhow!("{cause:#}\n\nBesides, at the sizes in its checkpoint, {misfit}")
                }
                None => cause,
            }
        })
    }
}
