//! The builder that users hold.

use std::collections::HashMap;
use std::fmt;
use std::path::Path;
use std::sync::Arc;

use candle_core::DType;
use candle_nn::VarBuilder;
use shardable_checkpoint::Checkpoint;
use shardable_planner::{
    Description, DeviceMap, MaxMemory, Plan, Planner, Profile, Strategy, Workload,
};

use super::build::Job;
use super::options::is_under;
use super::placement::Placement;
use super::progress::{Progress, Reporter};
use super::{Loaded, Options, hardware, refusals};
use crate::Shardable;
use crate::error::Error;
use crate::survey::Survey;
use crate::weights::Weights;

/// Plans a model over the machine's devices and loads it there.
///
/// The constructor is called at least twice: first with weights that take no memory, to learn the model's
/// units and sizes, and then with the real ones. It must ask for the same weights each time.
///
/// The checkpoint's files are memory-mapped. They must not be rewritten in place during a load, or while
/// a model is offloaded to disk.
#[derive(Clone)]
#[must_use]
pub struct Loader {
    weights: Arc<Weights>,
    pub(crate) options: Options,
    max_memory: Option<MaxMemory>,
    strategy: Strategy,
    device_map: DeviceMap,
    workload: Option<Workload>,
    profile: Option<Profile>,
    headroom: f64,
    compute_on_cpu: bool,
    replay: Option<Plan>,
    reporter: Option<Reporter>,
}

impl Loader {
    /// Opens a folder with a single or an indexed safetensors checkpoint, or one such file. It reads only headers.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        let checkpoint = Checkpoint::open(path.as_ref())?;
        Ok(Self {
            options: Options::new(prevailing_dtype(&checkpoint)),
            weights: Arc::new(Weights::new(checkpoint)?),
            max_memory: None,
            strategy: Strategy::default(),
            device_map: DeviceMap::new(),
            workload: None,
            profile: None,
            headroom: Planner::DEFAULT_HEADROOM,
            compute_on_cpu: false,
            replay: None,
            reporter: None,
        })
    }

    /// Sets the type that weights are converted to. By default it is the one that the checkpoint mostly holds.
    pub fn dtype(mut self, dtype: DType) -> Self {
        self.options.dtype = dtype;
        self
    }

    /// Sets the devices and their budgets. A budget for the CPU or the disk allows offload to it.
    ///
    /// By default they are the free memory of every visible GPU, or that of the host if there is no GPU.
    pub fn max_memory(mut self, budgets: MaxMemory) -> Self {
        self.max_memory = Some(budgets);
        self
    }

    /// Sets how the model is spread over the GPUs.
    pub fn strategy(mut self, strategy: Strategy) -> Self {
        self.strategy = strategy;
        self
    }

    /// Pins some or all units. The rest are balanced around them.
    pub fn device_map(mut self, map: DeviceMap) -> Self {
        self.device_map = map;
        self
    }

    /// Leaves room for the caches, activations and gradients of this work.
    pub fn workload(mut self, workload: Workload) -> Self {
        self.workload = Some(workload);
        self
    }

    /// Takes the workload's memory from measurements instead of an estimate.
    pub fn profile(mut self, profile: Profile) -> Self {
        self.profile = Some(profile);
        self
    }

    /// Sets the share of each GPU's budget that stays free when there is no workload. The default is 0.1.
    pub fn headroom(mut self, share: f64) -> Self {
        self.headroom = share;
        self
    }

    /// Computes offloaded units on the CPU, instead of streaming their weights to a GPU.
    pub fn compute_on_cpu(mut self, enabled: bool) -> Self {
        self.compute_on_cpu = enabled;
        self
    }

    /// Follows a stored plan. It is refused if the model has changed or the plan no longer fits.
    pub fn replay(mut self, plan: Plan) -> Self {
        self.replay = Some(plan);
        self
    }

    /// Loads the weights whose names `choose` accepts as variables: see [`Loaded::vars`].
    pub fn trainable(mut self, choose: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        self.options.trainable = Some(Arc::new(choose));
        self
    }

    /// Initialises the weights under a checkpoint prefix as the constructor asks, instead of reading them.
    ///
    /// This is for a new or a resized head. Call it once for each such module.
    pub fn fresh(mut self, prefix: impl Into<String>) -> Self {
        self.options.fresh.push(prefix.into());
        self
    }

    /// Calls `report` after each tensor. [`progress_bar`](crate::progress_bar) makes one that draws a bar.
    pub fn progress(mut self, report: impl Fn(Progress<'_>) + Send + Sync + 'static) -> Self {
        self.reporter = Some(Arc::new(report));
        self
    }

    /// The model's units and sizes, for `cargo shard-lint plan`. It reads no weight and needs no GPU.
    pub fn describe<M: Shardable>(
        &self,
        construct: impl Fn(VarBuilder<'static>) -> candle_core::Result<M>,
    ) -> Result<Description, Error> {
        Ok(self
            .survey(&construct)?
            .describe(&self.weights.checkpoint, &self.options))
    }

    /// The plan that [`load`](Self::load) would follow. It reads no weight, and with budgets given needs no GPU.
    pub fn plan<M: Shardable>(
        &self,
        construct: impl Fn(VarBuilder<'static>) -> candle_core::Result<M>,
    ) -> Result<Plan, Error> {
        self.plan_for(&self.survey(&construct)?)
    }

    /// Plans the model and loads it. If it does not fit, the error comes before any weight is read.
    pub fn load<M: Shardable>(
        &self,
        construct: impl Fn(VarBuilder<'static>) -> candle_core::Result<M>,
    ) -> Result<Loaded<M>, Error> {
        let survey = self.survey(&construct)?;
        let placement = Arc::new(Placement::open(self.plan_for(&survey)?)?);
        let (weights, options) = (self.weights.clone(), Arc::new(self.options.clone()));
        super::load(
            Job {
                weights,
                options,
                survey,
                placement,
                reporter: self.reporter.clone(),
            },
            &construct,
        )
    }

    /// The same model, all on one GPU.
    pub(crate) fn on_one_gpu(&self, ordinal: usize, budget: u64) -> Self {
        Self {
            max_memory: Some(MaxMemory::new().gpu(ordinal, budget)),
            device_map: DeviceMap::new(),
            workload: None,
            profile: None,
            headroom: 0.0,
            replay: None,
            ..self.clone()
        }
    }

    fn survey<M: Shardable>(
        &self,
        construct: &dyn Fn(VarBuilder<'static>) -> candle_core::Result<M>,
    ) -> Result<Survey, Error> {
        let survey = Survey::of(&self.weights, &Arc::new(self.options.clone()), construct)?;
        self.options.linear.check(&survey.requests)?;
        let names = || survey.requests.iter().map(|request| request.name.as_str());
        if let Some(prefix) = self
            .options
            .fresh
            .iter()
            .find(|prefix| !names().any(|name| is_under(name, prefix)))
        {
            return Err(Error::refused(format!(
                "`fresh` names `{prefix}`, but the model has no weight under that prefix"
            )));
        }
        Ok(survey)
    }

    fn plan_for(&self, survey: &Survey) -> Result<Plan, Error> {
        let description = survey.describe(&self.weights.checkpoint, &self.options);
        let budgets = self
            .max_memory
            .clone()
            .map_or_else(hardware::free_memory, Ok)?;
        let mut planner = Planner::new(&description, budgets)
            .strategy(self.strategy)
            .device_map(self.device_map.clone())
            .headroom(self.headroom)
            .compute_on_cpu(self.compute_on_cpu);
        if let Some(workload) = self.workload {
            planner = planner.workload(workload);
        }
        if let Some(profile) = &self.profile {
            planner = planner.profile(profile.clone());
        }
        let plan = self
            .replay
            .as_ref()
            .map_or_else(|| planner.plan(), |plan| planner.replay(plan))?;
        refusals::check(survey, &plan)?;
        Ok(plan)
    }
}

impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader")
            .field("files", &self.weights.checkpoint.files())
            .field("dtype", &self.options.dtype)
            .finish_non_exhaustive()
    }
}

/// The floating-point type, of those that candle computes in, that most of the checkpoint's bytes have.
fn prevailing_dtype(checkpoint: &Checkpoint) -> DType {
    let mut bytes = HashMap::new();
    for (_, entry) in checkpoint.tensors() {
        *bytes.entry(DType::try_from(entry.dtype).ok()).or_insert(0) += entry.bytes();
    }
    let candidates = [DType::F64, DType::F16, DType::BF16, DType::F32];
    candidates
        .into_iter()
        .max_by_key(|dtype| bytes.get(&Some(*dtype)))
        .unwrap_or(DType::F32)
}
