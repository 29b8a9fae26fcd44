//! The planner's options, and the steps from them to a plan.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::demand::Demand;
use crate::error::{PlanError, Result, refuse};
use crate::estimate::Habits;
use crate::map::Pins;
use crate::model::Model;
use crate::names::Names;
use crate::search::{Search, least};
use crate::{Description, DeviceMap, MaxMemory, Place, Plan, Profile, Workload, advice};

/// How to spread a model over the GPUs. The names are accelerate's.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Strategy {
    /// The same as `Balanced`.
    #[default]
    Auto,
    /// Minimises the fullest GPU's share of its budget, then evens out the others.
    Balanced,
    /// Puts as little as possible on the first GPU, and balances the others.
    #[serde(rename = "balanced_low_0")]
    BalancedLow0,
    /// Fills each GPU before it uses the next.
    Sequential,
}

impl fmt::Display for Strategy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Auto => "auto",
            Self::Balanced => "balanced",
            Self::BalancedLow0 => "balanced_low_0",
            Self::Sequential => "sequential",
        })
    }
}

impl FromStr for Strategy {
    type Err = PlanError;

    fn from_str(text: &str) -> Result<Self> {
        let name = text.trim().to_ascii_lowercase().replace('-', "_");
        let all = [
            Self::Auto,
            Self::Balanced,
            Self::BalancedLow0,
            Self::Sequential,
        ];
        match all
            .into_iter()
            .find(|strategy| strategy.to_string() == name)
        {
            Some(strategy) => Ok(strategy),
            None => refuse!(
                "`{text}` is not a strategy; use auto, balanced, balanced_low_0 or sequential"
            ),
        }
    }
}

/// How many copies of a tied weight there may be. Only a device map copies a trainable one.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ties {
    /// Whichever gives the better plan.
    #[default]
    Best,
    /// One, with all its users on its device unless a device map parts them. transformers needs this.
    OneCopy,
    /// One on each device whose run of units uses it. vLLM needs this.
    Copied,
}

/// Plans one model for one set of budgets.
#[derive(Debug, Clone)]
#[must_use]
pub struct Planner<'a> {
    pub(crate) description: &'a Description,
    pub(crate) budgets: MaxMemory,
    pub(crate) strategy: Strategy,
    pub(crate) map: DeviceMap,
    pub(crate) workload: Option<Workload>,
    pub(crate) profile: Option<Profile>,
    pub(crate) headroom: f64,
    pub(crate) ties: Ties,
    pub(crate) compute_on_cpu: bool,
    pub(crate) full_cache: bool,
}

impl<'a> Planner<'a> {
    /// The share of each GPU's budget that the loader keeps free when it is given no workload.
    pub const DEFAULT_HEADROOM: f64 = 0.1;

    /// A planner that counts only weights and buffers, and balances them.
    pub fn new(description: &'a Description, budgets: MaxMemory) -> Self {
        Self {
            description,
            budgets,
            strategy: Strategy::default(),
            map: DeviceMap::new(),
            workload: None,
            profile: None,
            headroom: 0.0,
            ties: Ties::default(),
            compute_on_cpu: false,
            full_cache: false,
        }
    }

    /// Sets how to spread the model.
    pub fn strategy(mut self, strategy: Strategy) -> Self {
        self.strategy = strategy;
        self
    }

    /// Pins some or all units.
    pub fn device_map(mut self, map: DeviceMap) -> Self {
        self.map = map;
        self
    }

    /// Leaves room for this work.
    pub fn workload(mut self, workload: Workload) -> Self {
        self.workload = Some(workload);
        self
    }

    /// Takes the workload's memory from measurements. With no workload, the profile's largest is used.
    pub fn profile(mut self, profile: Profile) -> Self {
        self.profile = Some(profile);
        self
    }

    /// Keeps this share of each GPU's budget free, beyond what any workload needs.
    pub fn headroom(mut self, share: f64) -> Self {
        self.headroom = share;
        self
    }

    /// Sets how many copies of a tied weight there may be.
    pub fn ties(mut self, ties: Ties) -> Self {
        self.ties = ties;
        self
    }

    /// Computes offloaded units on the CPU, instead of streaming their weights to a GPU.
    pub fn compute_on_cpu(mut self, enabled: bool) -> Self {
        self.compute_on_cpu = enabled;
        self
    }

    /// Counts every token's keys and values at full size, even where a window, a latent or a shared cache would let a
    /// layer keep less. This always holds for the description of a Rust model, whose code may keep them.
    pub fn full_cache(mut self, enabled: bool) -> Self {
        self.full_cache = enabled;
        self
    }

    /// The best plan. If none fits, the error says by how much, and what would.
    pub fn plan(&self) -> Result<Plan> {
        Plan::with_room_for_each_part(self)
    }

    pub(crate) fn search(&self) -> Result<Plan> {
        let job = Job::new(self)?;
        let demand = job.demand(self.effective_workload())?;
        let search = job.search(&demand);
        let completed = job.pins.completed(&job.model, &self.budgets);
        let contiguous = completed
            .filter(|_| self.ties != Ties::OneCopy || job.model.tied_to == job.model.bound_to);
        let spots = contiguous
            .and_then(|pins| {
                Search {
                    pins: &pins,
                    ..search
                }
                .run(&self.budgets)
            })
            .or_else(|| search.run(&self.budgets))
            .ok_or_else(|| advice::does_not_fit(&job, &search))?;
        Plan::new(&job, &search, &spots)
    }

    /// The largest batch for which [`plan`](Self::plan) succeeds at the workload's length, or zero.
    pub fn largest_batch(&self) -> Result<usize> {
        Job::new(self)?.largest(|workload, batch| workload.resized(batch, workload.length))
    }

    /// The longest context for which [`plan`](Self::plan) succeeds at the workload's batch, or zero.
    pub fn longest_context(&self) -> Result<usize> {
        Job::new(self)?.largest(|workload, length| workload.resized(workload.batch, length))
    }

    /// Checks that a stored plan is for this model and fits these budgets, and returns it.
    ///
    /// A plan made from the bare checkpoint is accepted if the checkpoint is the same and the plan
    /// cuts nothing that the model keeps whole.
    pub fn replay(&self, plan: &Plan) -> Result<Plan> {
        plan.replay(self)
    }

    pub(crate) fn effective_workload(&self) -> Option<Workload> {
        self.workload
            .or_else(|| self.profile.as_ref()?.largest_workload())
    }
}

/// A planner's inputs, checked and indexed.
pub(crate) struct Job<'a> {
    pub options: &'a Planner<'a>,
    pub model: Model<'a>,
    pub names: Names<'a>,
    pub pins: Pins,
}

impl<'a> Job<'a> {
    pub fn new(options: &'a Planner<'a>) -> Result<Self> {
        if !(0.0..1.0).contains(&options.headroom) {
            refuse!(
                "a headroom of {} is not a share of a budget; use 0 to below 1",
                options.headroom
            );
        }
        let model = Model::new(options.description)?;
        let names = Names::new(options.description);
        let pins = Pins::new(&options.map, &model, &names)?;
        for (unit, &pin) in pins.places.iter().enumerate() {
            if let Some(gpu @ Place::Gpu(_)) = pin.filter(|&pin| options.budgets.get(pin).is_none())
            {
                let gpus: Vec<_> = options
                    .budgets
                    .gpus()
                    .map(|(gpu, _)| gpu.to_string())
                    .collect();
                let gpus = match gpus.is_empty() {
                    true => "there is no GPU".to_owned(),
                    false => format!("the GPUs are {}", gpus.join(", ")),
                };
                refuse!(
                    "the device map puts `{}` on {gpu}, but {gpus}",
                    model.name(unit)
                );
            }
        }
        Ok(Self {
            options,
            model,
            names,
            pins,
        })
    }

    pub fn demand(&self, workload: Option<Workload>) -> Result<Demand> {
        let options = self.options;
        let habits = |model: &Description| match options.full_cache || !model.assumed {
            true => Habits::KEEPS_ALL,
            false => Habits { trims_windows: true, compresses: true, tokens_per_call: None },
        };
        Demand::new(&self.model, workload, options.profile.as_ref(), habits)
    }

    pub fn search(&'a self, demand: &'a Demand) -> Search<'a> {
        let options = self.options;
        let workload = options.effective_workload();
        let headroom = options.headroom;
        Search {
            model: &self.model,
            demand,
            pins: &self.pins.places,
            strategy: options.strategy,
            ties: options.ties,
            headroom,
            weights_only: workload.is_none() && headroom == 0.0,
            compute_on_cpu: options.compute_on_cpu,
            training: workload.is_some_and(|w| w.is_training()) || self.model.has_trainable(),
        }
    }

    /// The largest size to which `resize` can take the workload with the model still fitting.
    pub fn largest(&self, resize: impl Fn(Workload, usize) -> Workload) -> Result<usize> {
        const LIMIT: u64 = 1 << 30;
        let Some(workload) = self.options.effective_workload() else {
            refuse!("the largest batch and the longest context depend on a workload; give one");
        };
        self.demand(Some(workload))?;
        let overflows = |size| {
            let demand = self.demand(Some(resize(workload, size as usize)));
            !demand.is_ok_and(|demand| self.search(&demand).fits(&self.options.budgets))
        };
        Ok(least(1..LIMIT + 1, overflows) as usize - 1)
    }
}
