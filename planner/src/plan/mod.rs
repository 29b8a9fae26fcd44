//! A finished plan.

mod export;
mod make;
mod parts;
mod placed;
mod placement;
mod replay;
mod rows;
mod speed;
mod svg;
mod text;

use serde::{Deserialize, Serialize};

use self::placed::Placed;
pub use self::placement::Placement;
use self::speed::Estimate;
pub use self::speed::Speed;
use crate::engine::llama_cpp::{FirstGpu, overrides};
use crate::error::{Result, refuse};
use crate::estimate::stated_heads;
use crate::job::Job;
use crate::json::{self, Object, is_default};
use crate::search::account;
use crate::search::{Search, Spot};
use crate::{Description, Engine, ListedGpus, MaxMemory, Place, Strategy, Usage, Workload};

/// Where each unit of a model goes, and what each device then holds.
///
/// It displays as text that diffs well, so `insta::assert_snapshot!(plan)` makes a good review.
///
/// ```no_run
/// # use shardable_planner::{Description, Plan, Planner};
/// let model = Description::from_json(&std::fs::read_to_string("model.json")?)?;
/// let plan = Planner::new(&model, "2x24GiB".parse()?).plan()?;
/// for usage in plan.devices() {
///     println!("{} holds at most {} of {} bytes", usage.device, usage.peak, usage.budget);
/// }
///
/// // `Loader::replay` follows a plan that was stored.
/// std::fs::write("plan.json", plan.to_json())?;
/// let stored = Plan::from_json(&std::fs::read_to_string("plan.json")?)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    /// Of the checkpoint if `assumed`, and otherwise of the model's units.
    fingerprint: String,
    /// The units come from tensor names, not from the model's declarations.
    assumed: bool,
    strategy: Strategy,
    #[serde(default, skip_serializing_if = "is_default")]
    workload: Option<Workload>,
    /// The workload's memory comes from a profile.
    #[serde(default, skip_serializing_if = "is_default")]
    profiled: bool,
    /// The engine is to keep every token, despite any window.
    #[serde(default, skip_serializing_if = "is_default")]
    full_cache: bool,
    /// llama.cpp is not to run prompts through the CPU's layers on its first GPU, which has no budget.
    #[serde(default, skip_serializing_if = "is_default")]
    spares_first_gpu: bool,
    /// The flags that keep these experts on the CPU, if the plan is for llama.cpp.
    #[serde(default, skip_serializing_if = "is_default")]
    expert_flags: Vec<String>,
    device_map: Object<Place>,
    /// The device map under the names of transformers' modules. Only a stored plan of format 1 can have it.
    #[serde(default, skip_serializing_if = "is_default")]
    transformers_map: Option<Object<Place>>,
    /// The cards that the GPUs' numbers mean, if those are nvidia-smi's and not CUDA's.
    #[serde(default, rename = "nvidia_smi", skip_serializing_if = "is_default")]
    cards: Option<ListedGpus>,
    devices: Vec<Usage>,
    #[serde(flatten)]
    estimate: Estimate,
    units: Vec<Placement>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    notes: Vec<String>,
    /// The plan of each model, if this one is for several.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    parts: Vec<(String, Plan)>,
}

impl Plan {
    /// `search` is the job's own.
    pub(crate) fn new(
        job: &Job,
        search: &Search,
        budgets: &MaxMemory,
        placed: &Placed,
    ) -> Result<Self> {
        let (search, spots) = (&placed.search(search), &placed.spots[..]);
        let (options, description) = (job.options, job.model.description);
        let mut notes = Vec::new();
        if description.assumed {
            notes.push(
                "Units and their order are assumed from tensor names, not proven safe to cut."
                    .into(),
            );
        }
        if !description.parts.is_empty() && options.effective_workload().is_some() {
            notes.push("The models are taken to run in turn, and each to be a transformer with this workload.".into());
        }
        notes.extend(beyond_limit(description, options.effective_workload()));
        notes.extend(search.demand.notes.iter().cloned());
        if spots.iter().any(|spot| spot.executes == Place::Cpu) {
            notes.extend(search.too_large(budgets).map(|fact| format!("{fact}.")));
        }
        if !job.pins.ignored.is_empty() {
            let keys = job.pins.ignored.join(", ");
            notes.push(format!(
                "These keys of the device map hold no weights: {keys}."
            ));
        }
        if !job.pins.spare.is_empty() {
            let keys = job.pins.spare.join(", ");
            notes.push(format!("These keys of the device map name nothing, and the others place every unit: {keys}."));
        }
        for (piece, (spot, &pin)) in spots.iter().zip(search.pins).enumerate() {
            let (name, Spot { stored, executes }) = (search.model.name(piece), *spot);
            if search.training && (stored != executes || pin == Some(Place::Disk)) {
                refuse!(
                    "training cannot use offload, but `{name}` is placed on {}; \
                     put every unit on the device that computes it",
                    pin.unwrap_or(stored)
                );
            }
            if pin == Some(Place::Disk) && stored != Place::Disk && search.model.has_weights(piece)
            {
                notes.push(format!(
                    "{name} cannot be streamed, so it stays on {stored}, not on disk."
                ));
            }
        }
        let units = Placement::all(search.model, spots);
        let device_map = job.names.device_map(&units);
        let mut devices = account(search, budgets, spots);
        let rooms = search.grow_rooms(spots, &mut devices);
        if options.settings.engine == Some(Engine::Transformers) && description.python.is_none() {
            notes.push(
                "The keys are the checkpoint's names. The loaded model's names cannot be known from those, so check \
                 them against `named_modules()`, or run `plan --format transformers` on a folder that has config.json."
                    .into(),
            );
        }
        Ok(Self {
            fingerprint: description.plan_fingerprint(description.assumed),
            assumed: description.assumed,
            strategy: options.settings.strategy,
            workload: options.effective_workload(),
            profiled: options.settings.profile.is_some(),
            full_cache: options.settings.full_cache && options.settings.engine.is_some(),
            spares_first_gpu: options.settings.engine == Some(Engine::LlamaCpp)
                && matches!(
                    FirstGpu::new(budgets, options.settings.remote_gpus),
                    FirstGpu::Excluded(_)
                ),
            expert_flags: match options.settings.engine {
                Some(Engine::LlamaCpp) => overrides::flags(description, &units),
                _ => Vec::new(),
            },
            device_map: Object(device_map),
            transformers_map: None,
            cards: budgets.cards().cloned(),
            devices,
            estimate: Estimate::new(job, search, budgets, spots),
            units,
            notes,
            parts: Self::of_parts(options, search.model, spots, rooms)?,
        })
    }

    /// The work that it leaves room for.
    pub fn workload(&self) -> Option<Workload> {
        self.workload
    }

    /// Every unit, in execution order.
    pub fn units(&self) -> &[Placement] {
        &self.units
    }

    /// Every device that has a budget or a unit: the GPUs, then the CPU, then the disk.
    pub fn devices(&self) -> &[Usage] {
        &self.devices
    }

    /// The account of one device.
    pub fn device(&self, place: Place) -> Option<&Usage> {
        self.devices.iter().find(|usage| usage.device == place)
    }

    /// Checkpoint prefixes that cover every tensor, each with where its weights are kept.
    pub fn device_map(&self) -> impl Iterator<Item = (&str, Place)> {
        (self.device_map.0.iter()).map(|(key, place)| (key.as_str(), *place))
    }

    /// The variable, as `NAME=value`, that makes another program number the GPUs as this plan does. It is needed if
    /// the budgets came from nvidia-smi, and it holds only while no card is hidden. The loader needs none.
    pub fn environment(&self) -> Option<&'static str> {
        self.cards.as_ref().map(|_| "CUDA_DEVICE_ORDER=PCI_BUS_ID")
    }

    /// The cards that the GPUs' numbers mean, if those are nvidia-smi's.
    #[doc(hidden)]
    pub fn cards(&self) -> Option<&ListedGpus> {
        self.cards.as_ref()
    }

    /// What a reader should know about how the plan was made.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// What each device may need at worst. Where the estimate had to guess the attention heads, they may be half as
    /// wide, and so have twice the scores.
    #[doc(hidden)]
    pub fn devices_at_worst(&self, description: &Description) -> Vec<Usage> {
        let mut devices = self.devices.clone();
        let is_guessed = !self.profiled && stated_heads(description).is_none();
        if let Some(workload) = (self.workload).filter(|it| is_guessed && !it.fused_attention) {
            for usage in &mut devices {
                usage.activations = usage.activations.saturating_mul(2);
                if workload.is_training() {
                    usage.retained = usage.retained.saturating_mul(2);
                }
                usage.add_up();
            }
        }
        devices
    }

    /// The plan as versioned JSON, which the loader can replay.
    pub fn to_json(&self) -> String {
        // A reader of format 1 would pass over the children, and load the layers whole.
        json::write("plan", if self.is_cut() { 2 } else { 1 }, self)
    }

    /// Reads what [`to_json`](Self::to_json) wrote.
    pub fn from_json(text: &str) -> Result<Self> {
        json::read("plan", 2, text)
    }

    /// The children that are cut from its units.
    fn children(&self) -> impl Iterator<Item = &Placement> {
        self.units.iter().flat_map(|unit| &unit.apart)
    }

    fn is_cut(&self) -> bool {
        self.children().next().is_some()
    }

    /// Its placement of the job's model, which must have as many units.
    fn placed<'a>(&self, job: &Job<'a>) -> Placed<'a> {
        let units = &job.options.description.units;
        let of_child = |unit: usize, child: usize| {
            Some(
                self.units[unit]
                    .of_child(&units[unit].children[child])?
                    .spot(),
            )
        };
        Placed::new(job, |unit| self.units[unit].spot(), of_child)
    }

    /// How often one pass through the units changes device.
    fn crossings(&self) -> usize {
        let pairs = self.units.windows(2);
        pairs
            .filter(|pair| pair[0].executes != pair[1].executes)
            .count()
    }
}

/// A note that the sequences are longer than the model's config allows.
pub(crate) fn beyond_limit(
    description: &Description,
    workload: Option<Workload>,
) -> Option<String> {
    let limit = description
        .context_limit()
        .filter(|_| description.follows_config())?;
    (workload?.length > limit)
        .then(|| format!("The length is beyond the model's own limit of {limit}."))
}
