//! The builder that users hold.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use candle_core::{DType, Device};
use candle_nn::VarBuilder;
#[cfg(feature = "hub")]
use shardable_checkpoint::hub;
use shardable_planner::{
    Description, DeviceMap, MaxMemory, Place, Plan, PlanError, Planner, Profile, Remedy, Settings,
    Strategy, Ties, Workload,
};

use super::build::Job;
use super::placement::PlannedDevices;
use super::progress::{Progress, Reporter};
use super::reserved::Reserved;
use super::{Loaded, refusals};
use crate::call::model::Observer;
use crate::constructor::{Construct, Constructor, boxing};
use crate::error::Error;
use crate::hardware::Numbering;
use crate::internals::check_assumptions;
use crate::nn::{Int8, Lora, Options, adapters_in, names_in_file};
use crate::survey::{PlannedUnit, Survey};
use crate::weights::{Source, Weights, is_under, open_checkpoint};
use crate::{Shardable, hardware};

/// Plans a model over the machine's devices and loads it there.
///
/// The constructor is called at least twice: first with weights that take no memory, to learn the model's
/// units and sizes, and then once for each device, with that as `vb.device()`. It must ask for the same
/// weights each time.
///
/// The checkpoint's files are memory-mapped. If one is rewritten in place while it is needed, reading it is an error.
///
/// ```no_run
/// use candle_core::DType;
/// use shardable::{Loader, Workload};
/// # let construct = |vb: candle_nn::VarBuilder| candle_nn::linear(8, 8, vb);
///
/// let loader = Loader::open("my-model")?
///     .dtype(DType::BF16)
///     .max_memory("2x24GiB,cpu=64GiB".parse()?)
///     .workload(Workload::inference(1, 4096));
/// println!("{}", loader.plan(construct)?);
/// let model = loader.load(construct)?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Loader {
    source: Source,
    options: Options,
    is_dtype_named: bool,
    max_memory: Option<MaxMemory>,
    settings: Settings,
    replay: Option<Plan>,
    reporter: Option<Reporter>,
    #[cfg(feature = "hub")]
    hub: Option<Arc<hub::Model>>,
}

/// A model that is ready to be loaded.
struct Planned {
    /// Its units are cut as the plan cuts them.
    survey: Survey,
    description: Description,
    plan: Plan,
    units: Vec<PlannedUnit>,
}

impl Loader {
    /// Opens a safetensors, a GGUF or a PyTorch checkpoint, by its folder or by one of its files. It reads only
    /// headers, and runs no code from a PyTorch file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        check_assumptions().map_err(|error| Error::refused(error.to_string()))?;
        let checkpoint = open_checkpoint(path.as_ref())?;
        let dtype = DType::try_from(checkpoint.prevailing_dtype())?;
        Ok(Self {
            source: Source::new(Weights::new(checkpoint)?, dtype),
            options: Options::default(),
            is_dtype_named: false,
            max_memory: None,
            settings: Settings::default(),
            replay: None,
            reporter: None,
            #[cfg(feature = "hub")]
            hub: None,
        })
    }

    /// Downloads a checkpoint from the Hugging Face Hub, unless it is in the cache that transformers uses, and opens
    /// it. Its config and its tokenizer come too, and [`file`](Self::file) gives their paths.
    ///
    /// `id` is `owner/name`, then perhaps `@revision`, then perhaps a file, a folder or a quantization, as in
    /// `owner/name@v2/model.gguf` or `hf.co/owner/name:Q4_K_M`. It needs the `hub` feature.
    #[cfg(feature = "hub")]
    pub fn from_hub(id: &str) -> Result<Self, Error> {
        let invalid = || {
            Error::refused(format!(
                "{id:?} is not a Hub id: write owner/name, owner/name@revision or owner/name:Q4_K_M"
            ))
        };
        let id = hub::Id::parse(id).ok_or_else(invalid)?;
        let model = hub::Model::open(id, hub::Settings::from_env()?)?;
        model.warning().inspect(|warning| crate::log::warn(warning));
        let mut loader = Self::open(model.download()?)?;
        loader.hub = Some(Arc::new(model));
        Ok(loader)
    }

    /// The path of a file that comes with the checkpoint, such as `config.json` or `tokenizer.json`. It is an error if
    /// there is none.
    ///
    /// The file is looked for beside the weights. For a model from the Hub it is downloaded if need be, and a GGUF
    /// model also has the files of the folders above it.
    pub fn file(&self, name: &str) -> Result<PathBuf, Error> {
        let checkpoint = &self.source.base.checkpoint;
        let beside = checkpoint.files()[0].with_file_name(name);
        let missing = |cause| Error::refused_file(&beside, cause);
        let cause = match checkpoint.gguf() {
            Some(_) => {
                "the model comes with no such file; GGUF has the config and the vocabulary in its metadata"
            }
            None => "the model comes with no such file",
        };
        #[cfg(feature = "hub")]
        if let Some(model) = &self.hub {
            let offline = "the cached copy has no such file, and the Hub is out of reach or HF_HUB_OFFLINE is set";
            let cause = if model.is_offline() { offline } else { cause };
            return model.file(name)?.ok_or_else(|| missing(cause));
        }
        match beside.exists() {
            true => Ok(beside),
            false => Err(missing(cause)),
        }
    }

    /// Sets the type that weights are converted to. By default it is the one that the checkpoint mostly holds, and
    /// f32 for GGUF. If that is bf16 and a GPU cannot compute in it, the default is f16, with a warning.
    pub fn dtype(mut self, dtype: DType) -> Self {
        (self.source.dtype, self.is_dtype_named) = (dtype, true);
        self
    }

    /// Sets the devices and their budgets. A budget for the CPU or the disk allows offload to it.
    ///
    /// By default they are the free memory of every visible GPU, less a reserve of up to 512 MiB, or that of the
    /// host if there is no GPU. What models that are already loaded need for their work is left free, whatever the
    /// budgets.
    ///
    /// GPUs have CUDA's numbers, unless the budgets were parsed from what nvidia-smi prints. Then the plan and a device
    /// map have nvidia-smi's numbers, and each card is found by its bus. A budget for a larger card is refused.
    pub fn max_memory(mut self, budgets: MaxMemory) -> Self {
        self.max_memory = Some(budgets);
        self
    }

    /// Sets the most host memory, in bytes, that this process pins for weights that are offloaded to the CPU. The
    /// default is a quarter of the host's memory. The weights beyond it reach their GPU a little more slowly.
    pub fn max_pinned(mut self, bytes: u64) -> Self {
        self.source.max_pinned = bytes;
        self
    }

    /// Sets how the model is spread over the GPUs.
    pub fn strategy(mut self, strategy: Strategy) -> Self {
        self.settings.strategy = strategy;
        self
    }

    /// Pins some or all units. The rest are balanced around them.
    pub fn device_map(mut self, map: DeviceMap) -> Self {
        self.settings.map = map;
        self
    }

    /// Leaves room for the caches, activations and gradients of this work.
    pub fn workload(mut self, workload: Workload) -> Self {
        self.settings.workload = Some(workload);
        self
    }

    /// Takes the workload's memory from measurements instead of an estimate.
    pub fn profile(mut self, profile: Profile) -> Self {
        self.settings.profile = Some(profile);
        self
    }

    /// Sets the share of each GPU's budget that stays free. The default is 0.1, or 0 if there is a workload.
    pub fn headroom(mut self, share: f64) -> Self {
        self.settings.headroom = Some(share);
        self
    }

    /// Sets how many copies of a tied weight there may be.
    pub fn ties(mut self, ties: Ties) -> Self {
        self.settings.ties = ties;
        self
    }

    /// Computes offloaded units and experts on the CPU, instead of streaming their weights to a GPU.
    pub fn compute_on_cpu(mut self, enabled: bool) -> Self {
        self.settings.compute_on_cpu = enabled;
        self
    }

    /// Never places a child apart from its layer, unless a device map does.
    pub fn whole_layers(mut self, enabled: bool) -> Self {
        self.settings.whole_layers = enabled;
        self
    }

    /// Leaves a call's result on the device that computed it. By default it is copied to the GPU of the inputs, and the
    /// plan leaves room for that. Use this for large logits, and move what meets them with
    /// [`transfer`](crate::transfer).
    pub fn results_in_place(mut self, enabled: bool) -> Self {
        self.settings.results_in_place = enabled;
        self
    }

    /// Follows a stored plan. It is refused if the model has changed or the plan no longer fits.
    pub fn replay(mut self, plan: Plan) -> Self {
        self.replay = Some(plan);
        self
    }

    /// Loads the weights whose names `choose` accepts as variables: see [`Loaded::vars`].
    pub fn trainable(mut self, choose: impl Fn(&str) -> bool + Send + Sync + 'static) -> Self {
        self.source.trainable = Some(Arc::new(choose));
        self
    }

    /// Initialises the weights under a checkpoint prefix as the constructor asks, instead of reading them.
    ///
    /// This is for a new or a resized head. Call it once for each such module.
    pub fn fresh(mut self, prefix: impl Into<String>) -> Self {
        self.source.fresh.push(prefix.into());
        self
    }

    /// Loads each [`nn::Linear`](crate::nn::Linear) in 8 bits, and plans it at that size.
    pub fn quantize(mut self, int8: Int8) -> Self {
        self.options.int8 = Some(int8);
        self
    }

    /// Gives each chosen [`nn::Linear`](crate::nn::Linear) a new adapter, whose two matrices are among
    /// the [variables](crate::Loaded::vars).
    pub fn lora(mut self, lora: Lora) -> Self {
        (self.options.lora, self.source.adds_adapters) = (Some(lora), true);
        self
    }

    /// Loads the LoRA adapters that [`Loaded::save_adapters`] or PEFT saved in a folder. A setting that would make them
    /// compute anything but plain LoRA is refused by name. They may have the names that transformers 4 or 5 gives the
    /// layers, or the checkpoint's own. A tensor that fits no layer is an error.
    ///
    /// They are weights like any other, and so can be offloaded. To train them further, choose them with
    /// [`trainable`](Self::trainable): their names have `lora_` in them.
    pub fn adapters(mut self, folder: impl AsRef<Path>) -> Result<Self, Error> {
        if self.options.lora.is_some() {
            return Err(Error::refused(
                "a model takes one set of adapters; leave out `lora`, or merge the first set with `Loaded::save`",
            ));
        }
        let (lora, tensors) = adapters_in(folder.as_ref())?;
        let names = names_in_file(&self.source.base.checkpoint, &tensors)?;
        self.source.overlay(&tensors, |key| names[key].clone())?;
        self.options.lora = Some(lora);
        Ok(self)
    }

    /// Reads the weights of another checkpoint, such as [`Loaded::save_trained`] writes, in place of this one's own.
    /// They also take the place of [fresh](Self::fresh) ones. One that the model does not read is an error.
    pub fn overlay(mut self, path: impl AsRef<Path>) -> Result<Self, Error> {
        self.source
            .overlay(&open_checkpoint(path.as_ref())?, str::to_owned)?;
        Ok(self)
    }

    /// Calls `report` after each tensor. [`progress_bar`](crate::progress_bar) makes one that draws a bar.
    pub fn progress(mut self, report: impl Fn(Progress<'_>) + Send + Sync + 'static) -> Self {
        self.reporter = Some(Arc::new(report));
        self
    }

    /// The model's units and sizes, for `cargo shard-lint plan`. It reads no weight and needs no GPU.
    pub fn describe<M: Shardable>(
        &self,
        construct: impl Constructor<M>,
    ) -> Result<Description, Error> {
        Ok(self.survey(&boxing(construct))?.describe(&self.source))
    }

    /// The plan that [`load`](Self::load) would follow. It reads no weight, and with budgets given needs no GPU.
    pub fn plan<M: Shardable>(&self, construct: impl Constructor<M>) -> Result<Plan, Error> {
        Ok(self.planned(&boxing(construct))?.plan)
    }

    /// Plans the model and loads it. If it does not fit, the error comes before any weight is read.
    ///
    /// The constructor returns candle's `Result`, so a closure that ends in `Ok(..)` need not name its error type.
    pub fn load<M: Shardable>(
        &self,
        construct: impl Fn(VarBuilder<'static>) -> candle_core::Result<M>,
    ) -> Result<Loaded<M>, Error> {
        self.try_load(construct)
    }

    /// Like [`load`](Self::load), for any [`Constructor`], such as one that returns `anyhow::Result`.
    ///
    /// If the constructor fails, the error has its text, and its causes as [sources](std::error::Error::source).
    pub fn try_load<M: Shardable, E: Into<Box<dyn std::error::Error + Send + Sync>> + 'static>(
        &self,
        construct: impl Fn(VarBuilder<'static>) -> Result<M, E>,
    ) -> Result<Loaded<M>, Error> {
        self.load_observed(&boxing(construct), None)
    }

    pub(crate) fn load_observed<M: Shardable>(
        &self,
        construct: &Construct<'_, M>,
        observer: Option<Observer>,
    ) -> Result<Loaded<M>, Error> {
        let Planned {
            survey,
            description,
            plan,
            units,
        } = self.planned(construct)?;
        let needs = plan.devices_at_worst(&description);
        let placement = match PlannedDevices::open(plan, units, &survey, self.source.dtype) {
            Err(error)
                if error.lacks_bf16()
                    && self.source.dtype == DType::BF16
                    && !self.is_dtype_named =>
            {
                let loaded = self
                    .clone()
                    .dtype(DType::F16)
                    .load_observed(construct, observer)?;
                crate::log::warn(
                    "shardable loaded this bf16 checkpoint as f16, since a GPU cannot compute in bf16. Values above \
                     65,504 overflow in f16; if this model has any, load it with `.dtype(DType::F32)`",
                );
                return Ok(loaded);
            }
            opened => opened?,
        };
        if let Some(budgets) = &self.max_memory {
            let numbering = Numbering::new(placement.plan.cards());
            numbering.check_sizes(budgets, &placement.plan)?;
            numbering.check_cards(budgets);
        }
        let job = Job::new(
            self.source.clone(),
            self.options.clone(),
            survey,
            placement,
            self.reporter.clone(),
        )?;
        super::load(
            job,
            needs,
            self.settings.results_in_place,
            observer,
            construct,
        )
    }

    /// The first GPU that a plan may use, if it can be opened.
    fn first_gpu(&self) -> Option<Device> {
        let Some(budgets) = &self.max_memory else {
            return hardware::open(Place::Gpu(0)).ok();
        };
        let numbering = Numbering::new(budgets.cards());
        let mut visible =
            (budgets.gpus()).filter_map(|(gpu, _)| numbering.in_cuda(Place::Gpu(gpu)).ok());
        hardware::open(visible.next()?).ok()
    }

    /// The same model, all on one GPU.
    pub(crate) fn on_one_gpu(&self, ordinal: usize, budget: u64) -> Self {
        Self {
            max_memory: Some(MaxMemory::new().gpu(ordinal, budget)),
            settings: Settings {
                headroom: Some(0.0),
                ..Settings::default()
            },
            replay: None,
            ..self.clone()
        }
    }

    fn survey<M: Shardable>(&self, construct: &Construct<'_, M>) -> Result<Survey, Error> {
        let survey = Survey::of(&self.source, &self.options, &|| self.first_gpu(), construct)?;
        let requests: Vec<_> = survey
            .requests
            .iter()
            .map(|request| (request.name.as_str(), request.is_packed()))
            .collect();
        refusals::check_reads(&survey, &self.source.weights.checkpoint)?;
        self.options.check(&self.source, &requests)?;
        let names = || survey.requests.iter().map(|request| request.name.as_str());
        if let Some(prefix) = self
            .source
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

    /// Plans the model. If it does not fit, the error also tells whether it would in 16 bits.
    fn planned<M: Shardable>(&self, construct: &Construct<'_, M>) -> Result<Planned, Error> {
        self.planned_as_it_is(construct).map_err(|error| {
            // Models in GGUF compute in f32, whatever their weights are.
            let can_shrink = matches!(self.source.dtype, DType::F32 | DType::F64)
                && self.source.base.checkpoint.gguf().is_none()
                && self.replay.is_none();
            let fits_as_f16 =
                || (self.clone().dtype(DType::F16).planned_as_it_is(construct)).is_ok();
            match error.does_not_fit().is_some() && can_shrink && fits_as_f16() {
                true => error.with_remedy(Remedy::SmallerDtype),
                false => error,
            }
        })
    }

    fn planned_as_it_is<M: Shardable>(
        &self,
        construct: &Construct<'_, M>,
    ) -> Result<Planned, Error> {
        let mut survey = self.survey(construct)?;
        let description = survey.describe(&self.source);
        let reserved = Reserved::now();
        let budgets = match (&self.max_memory, &self.replay) {
            (Some(budgets), _) => budgets.clone(),
            // A stored plan already has the headroom that its author chose, so no reserve is taken off.
            (None, Some(plan)) => Numbering::new(plan.cards()).free_memory(plan)?,
            (None, None) => reserved.taken_from(hardware::usable_memory()?),
        };
        // A plan within given budgets is the same on every machine, unless it is to be the fastest on this one.
        let asks_driver = self.max_memory.is_none() || self.settings.strategy == Strategy::Fastest;
        let budgets = match asks_driver && self.replay.is_none() {
            true => Numbering::new(budgets.cards()).with_cards(budgets),
            false => budgets,
        };
        let crowded = |error| Error::of_plan(error, reserved.on_each_device());
        let mut plan = match self.plan_within(&description, budgets.clone()) {
            Err(error) if self.max_memory.is_none() => Err(crowded(error)),
            outcome => outcome.map_err(Error::from),
        }?;
        if let Some(lower) = reserved.lower_budgets(&plan, &budgets) {
            plan = self.plan_within(&description, lower).map_err(crowded)?;
        }
        let units = survey.cut(&description, &plan, &self.source);
        refusals::check(&survey, &units)?;
        Ok(Planned {
            survey,
            description,
            plan,
            units,
        })
    }

    fn plan_within(
        &self,
        description: &Description,
        budgets: MaxMemory,
    ) -> Result<Plan, PlanError> {
        let mut settings = self.settings.clone();
        if settings.workload.is_none() && settings.profile.is_none() {
            settings.headroom.get_or_insert(Planner::DEFAULT_HEADROOM);
        }
        let planner = Planner::new(description, budgets).settings(settings);
        (self.replay.as_ref()).map_or_else(|| planner.plan(), |plan| planner.replay(plan))
    }
}

impl fmt::Debug for Loader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Loader")
            .field("files", &self.source.weights.checkpoint.files())
            .field("dtype", &self.source.dtype)
            .finish_non_exhaustive()
    }
}
