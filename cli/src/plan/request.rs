//! One plan to be made. The command line and Cargo.toml ask for it in the same words.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use serde::Deserialize;
use shardable_planner::{
    Description, MaxMemory, Optimizer, Place, Plan, Planner, Profile, Strategy, Ties, Workload,
};

use super::model::{self, LoadType, Models};

#[derive(Default, clap::Args, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Request {
    /// A checkpoint's folder or file, a diffusers folder, a Hub id such as owner/name@revision, or a model
    /// description that a Loader wrote. Several are planned together
    #[arg(value_name = "MODEL", required_unless_present_any = ["check", "update"])]
    #[serde(deserialize_with = "one_or_several")]
    model: Vec<PathBuf>,
    /// Where its paths start from.
    #[arg(skip)]
    #[serde(skip)]
    folder: PathBuf,
    /// The GPUs, as in 4x24GiB or 24GiB,16GiB
    #[arg(long, value_name = "SIZES", allow_hyphen_values = true)]
    gpus: Option<String>,
    /// A budget for each device, as in 0=24GiB,1=16GB,cpu=64GiB,disk=1TB
    #[arg(long, value_name = "BUDGETS", allow_hyphen_values = true)]
    max_memory: Option<String>,
    /// auto, balanced, balanced_low_0 or sequential [default: auto]
    #[arg(long)]
    strategy: Option<Strategy>,
    /// A JSON file that pins some or all units, as accelerate's device_map does
    #[arg(long, value_name = "FILE")]
    device_map: Option<PathBuf>,
    /// The layers of each device, as in 0=0-10,1=11-31
    #[arg(long, value_name = "RANGES")]
    layers: Option<String>,
    /// The type that floating-point weights are loaded as [default: as stored]
    #[arg(long, ignore_case = true)]
    dtype: Option<LoadType>,
    /// Compute offloaded units on the CPU instead of streaming them to a GPU
    #[arg(long)]
    compute_on_cpu: bool,
    /// The share of each GPU to keep free; without a workload, the Loader keeps 0.1 [default: 0]
    #[arg(long, value_name = "SHARE")]
    headroom: Option<f64>,
    /// The form of the output [default: text]
    #[arg(long)]
    format: Option<Format>,

    /// Leave room for sequences of this length
    #[arg(
        long,
        visible_alias = "context",
        value_name = "TOKENS",
        help_heading = "Workload"
    )]
    length: Option<usize>,
    /// Leave room for this many sequences [default: 1]
    #[arg(long, value_name = "N", help_heading = "Workload")]
    batch: Option<usize>,
    /// Leave room for training
    #[arg(long, help_heading = "Workload")]
    train: bool,
    /// The optimizer to train with [default: adamw]
    #[arg(long, help_heading = "Workload")]
    optimizer: Option<OptimizerName>,
    /// The head is applied to every position, not only to the last
    #[arg(long, help_heading = "Workload")]
    all_logits: bool,
    /// Attention does not store its scores, as with flash attention
    #[arg(long, help_heading = "Workload")]
    fused_attention: bool,
    /// Take the workload's memory from these measurements instead of estimating it
    #[arg(long, value_name = "FILE", help_heading = "Workload")]
    profile: Option<PathBuf>,
    /// Plan for the largest batch, or the longest context, that fits
    #[arg(long, value_name = "WHAT", help_heading = "Workload")]
    largest: Option<Largest>,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    /// A memory bar and the units of each device
    #[default]
    Text,
    /// The versioned plan, which a Loader can replay
    Json,
    /// A picture
    Svg,
    /// A device_map for transformers
    #[value(alias = "device-map")]
    Transformers,
    /// The value of VLLM_PP_LAYER_PARTITION
    Vllm,
}

#[derive(Clone, Copy, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
enum OptimizerName {
    Adamw,
    Sgd,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum, Deserialize)]
#[serde(rename_all = "lowercase")]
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

/// A rendered plan, and what its format has no place for.
pub struct Answer {
    pub output: String,
    pub remarks: Vec<String>,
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
        match self.format.unwrap_or_default() {
            Format::Text | Format::Vllm => "txt",
            Format::Json | Format::Transformers => "json",
            Format::Svg => "svg",
        }
    }

    pub fn answer(&self) -> Result<Answer> {
        let budgets = self.budgets()?;
        let Models {
            description,
            are_several,
            mut remarks,
        } = model::describe(&self.model, &self.folder, self.dtype)?;
        let format = self.format.unwrap_or_default();
        if are_several && matches!(format, Format::Transformers | Format::Vllm) {
            bail!(
                "transformers and vLLM take the plan of one model; plan each by itself, or use --format json"
            );
        }
        let (mut plan, mut finding) = self.plan(&description, budgets.clone())?;

        // transformers runs every offloaded unit on its first GPU, so keep room there for one.
        let mut reserved = 0;
        while let (Format::Transformers, Some((gpu, budget))) = (format, budgets.gpus().next())
            && largest_offloaded(&plan) > reserved
        {
            reserved = largest_offloaded(&plan);
            let budgets = budgets.clone().gpu(gpu, budget.saturating_sub(reserved));
            (plan, finding) = self.plan(&description, budgets)?;
        }

        if matches!(format, Format::Transformers | Format::Vllm) {
            remarks.extend(plan.notes().iter().cloned());
        }
        let output = match format {
            Format::Text => match finding.take() {
                Some(finding) => format!("{finding}\n\n{plan}\n"),
                None => format!("{plan}\n"),
            },
            Format::Json => plan.to_json(),
            Format::Svg => plan.to_svg(),
            Format::Transformers => plan.to_transformers(),
            Format::Vllm => {
                let partition = plan.to_vllm()?;
                remarks.push(format!(
                    "run vLLM with VLLM_PP_LAYER_PARTITION={partition} and --pipeline-parallel-size {}",
                    partition.split(',').count()
                ));
                partition + "\n"
            }
        };
        remarks.extend(finding);
        Ok(Answer { output, remarks })
    }

    fn budgets(&self) -> Result<MaxMemory> {
        Ok(match (&self.gpus, &self.max_memory) {
            (None, None) => {
                bail!("no budget is given; pass --gpus 4x24GiB, or --max-memory 0=24GiB,cpu=64GiB")
            }
            (Some(gpus), Some(others)) => format!("{gpus},{others}").parse()?,
            (Some(text), None) | (None, Some(text)) => text.parse()?,
        })
    }

    /// The plan, and the answer to `--largest`.
    fn plan(
        &self,
        description: &Description,
        budgets: MaxMemory,
    ) -> Result<(Plan, Option<String>)> {
        let mut planner = Planner::new(description, budgets)
            .strategy(self.strategy.unwrap_or_default())
            .headroom(self.headroom.unwrap_or(0.0))
            .compute_on_cpu(self.compute_on_cpu)
            .ties(match self.format {
                Some(Format::Transformers) => Ties::OneCopy,
                Some(Format::Vllm) => Ties::Copied,
                _ => Ties::Best,
            });
        planner = match (&self.device_map, &self.layers) {
            (Some(_), Some(_)) => bail!("give either `device-map` or `layers`, not both"),
            (Some(path), None) => planner.device_map(model::read(path, str::parse)?),
            (None, Some(layers)) => planner.device_map(layers.parse()?),
            (None, None) => planner,
        };
        let profile = self
            .profile
            .as_ref()
            .map(|path| model::read(path, Profile::from_json));
        let profile = profile.transpose()?;
        let measured = profile.as_ref().and_then(Profile::largest_workload);
        let Some(workload) = self.workload(measured)? else {
            return Ok((planner.plan()?, None));
        };
        planner = profile
            .into_iter()
            .fold(planner, Planner::profile)
            .workload(workload);
        let (mut batch, mut length) = (workload.batch(), workload.length());
        // When nothing fits, planning for 1 explains why.
        let finding = match self.largest {
            Some(Largest::Batch) => {
                batch = planner.largest_batch()?.max(1);
                Some(format!(
                    "Largest batch that fits at length {length}: {batch}"
                ))
            }
            Some(Largest::Context) => {
                length = planner.longest_context()?.max(1);
                Some(format!(
                    "Longest context that fits at batch {batch}: {length}"
                ))
            }
            None => None,
        };
        Ok((
            planner.workload(workload.resized(batch, length)).plan()?,
            finding,
        ))
    }

    /// The workload asked for. What is not given is taken from the `measured` one.
    fn workload(&self, measured: Option<Workload>) -> Result<Option<Workload>> {
        let trains = self.train || self.optimizer.is_some();
        let has_kind = trains || self.all_logits || self.fused_attention;
        let length = (self.length.or(measured.map(|workload| workload.length())))
            .or((self.largest == Some(Largest::Context)).then_some(1));
        let Some(length) = length else {
            if has_kind || self.batch.is_some() || self.largest.is_some() {
                bail!("a workload needs the length of its sequences, as in --length 2048");
            }
            return Ok(None);
        };
        let batch = self
            .batch
            .or(measured.map(|workload| workload.batch()))
            .unwrap_or(1);
        let mut workload = match (measured, self.optimizer) {
            (Some(measured), _) if !has_kind => measured.resized(batch, length),
            (_, Some(OptimizerName::Sgd)) => Workload::training(batch, length, Optimizer::Sgd),
            _ if trains => Workload::training(batch, length, Optimizer::AdamW),
            _ => Workload::inference(batch, length),
        };
        if self.all_logits {
            workload = workload.all_logits();
        }
        if self.fused_attention {
            workload = workload.fused_attention();
        }
        Ok(Some(workload))
    }
}

fn largest_offloaded(plan: &Plan) -> u64 {
    let offloaded = plan
        .units()
        .iter()
        .filter(|unit| !matches!(unit.stored, Place::Gpu(_)));
    offloaded.map(|unit| unit.weights).max().unwrap_or(0)
}
