//! The planner and its options.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::error::{PlanError, Result, refuse};
use crate::job::Job;
use crate::{Description, DeviceMap, Engine, MaxMemory, Plan, Profile, Workload, advice};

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
    pub(crate) engine: Option<Engine>,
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
            engine: None,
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

    /// Plans by the rules of another program, for export to it. Its rules replace [`ties`](Self::ties).
    pub fn engine(mut self, engine: Engine) -> Self {
        self.engine = Some(engine);
        self
    }

    /// The best plan. If none fits, the error says by how much, and what would.
    pub fn plan(&self) -> Result<Plan> {
        let job = Job::new(self)?;
        let demand = job.demand(self.effective_workload())?;
        let search = job.search(&demand);
        (job.plan(&search, &self.budgets)?).ok_or_else(|| advice::does_not_fit(&job, &search))
    }

    /// The largest batch for which [`plan`](Self::plan) succeeds at the workload's length, or zero.
    pub fn largest_batch(&self) -> Result<usize> {
        Job::new(self)?.largest_batch()
    }

    /// The longest context for which [`plan`](Self::plan) succeeds at the workload's batch, or zero. It is at most the
    /// limit in the model's config.
    pub fn longest_context(&self) -> Result<usize> {
        Job::new(self)?.longest_context()
    }

    /// A GPU that could hold by itself what `plan` spreads over several, unless a device map asked for that.
    #[doc(hidden)]
    pub fn one_gpu_instead_of(&self, plan: &Plan) -> Option<usize> {
        let mut gpus = plan.units().iter().filter_map(|unit| unit.executes.gpu());
        let first = gpus.next()?;
        let (gpu, budget) =
            (self.budgets.gpus()).min_by_key(|&(_, budget)| std::cmp::Reverse(budget))?;
        let on_gpus = plan
            .devices()
            .iter()
            .filter(|usage| usage.device.gpu().is_some());
        // Copies of tied weights aside, no GPU can hold what is more than twice its size.
        let is_hopeless = on_gpus.map(|usage| usage.weights).sum::<u64>() / 2 > budget;
        if is_hopeless || self.map != DeviceMap::new() || gpus.all(|other| other == first) {
            return None;
        }
        let job = Job::new(self).ok()?;
        let demand = job.demand(plan.workload()).ok()?;
        let alone = MaxMemory::new().gpu(gpu, budget);
        job.search(&demand).fits(&alone).then_some(gpu)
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
