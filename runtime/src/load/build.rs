//! One real run of the constructor, in which the weights of one device are read straight to it.
//!
//! The weights of other devices are absent tensors. They cost nothing unless the constructor reads one, and then
//! have their true values, since what it learns from them may end up in any unit.

use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex};

use candle_core::quantized::QTensor;
use candle_core::{DType, Device, Result, Shape, Tensor, Var};
use candle_nn::var_builder::SimpleBackend;
use candle_nn::{Init, VarBuilder};
use shardable_planner::Place;

use super::placement::PlannedDevices;
use super::progress::{Meter, Reporter};
use super::streaming::Streaming;
use crate::Error;
use crate::constructor::{BoxedError, Construct};
use crate::copies::{Region, link_storages};
use crate::internals::Watch;
use crate::nn::{Blocks, Context, Options, Packed, Stage};
use crate::offload::Pager;
use crate::survey::{Form, Survey};
use crate::sync::lock;
use crate::weights::{Mapped, Source};

/// Everything that a load knows before it reads a weight.
pub(crate) struct Job {
    pub source: Source,
    pub options: Options,
    pub survey: Survey,
    pub placement: Arc<PlannedDevices>,
    pub(super) streaming: Streaming,
    holders: HashMap<String, Vec<usize>>,
    /// The weights that are asked for more than once.
    repeated: HashSet<String>,
    /// Every weight, in each form that it is loaded in.
    forms: HashSet<(String, Form)>,
    meter: Meter,
}

impl Job {
    pub fn new(
        mut source: Source,
        options: Options,
        survey: Survey,
        placement: PlannedDevices,
        reporter: Option<Reporter>,
    ) -> crate::error::Result<Self> {
        source.weights = Arc::new(source.weights.with_scaled(survey.scaled.clone()));
        let mut seen = HashSet::new();
        let names = survey.requests.iter().map(|request| &request.name);
        let holders = survey.holders();
        Ok(Self {
            repeated: names.filter(|name| !seen.insert(*name)).cloned().collect(),
            streaming: Streaming::new(&survey, &holders, &placement, &source)?,
            forms: survey
                .requests
                .iter()
                .map(|it| (it.name.clone(), it.form))
                .collect(),
            meter: Meter::new(&survey.requests, reporter),
            placement: Arc::new(placement),
            holders,
            source,
            options,
            survey,
        })
    }

    /// Reports as loaded the tensors that were read only as a part of another weight.
    pub(super) fn finish(&self) {
        self.meter.finish();
    }

    /// The survey's name for a stored tensor in this form, or `None` if the dry run never loaded it in that form.
    fn name_of(&self, stored: &str, form: Form) -> Option<String> {
        let mut names = [stored.to_owned(), form.second_name(stored)].into_iter();
        names.find(|name| self.forms.contains(&(name.clone(), form)))
    }

    /// Whether a unit is a fused weight whose experts are read one by one, from its file or from copies of their own.
    fn leaves_in_file(&self, unit: usize) -> bool {
        let planned = &self.placement.units[unit];
        planned.is_in_pieces
            || (self.survey.units[unit].fused.is_some() && planned.stored == Place::Disk)
    }

    fn holders_of(&self, name: &str) -> &[usize] {
        self.holders.get(name).map_or(&[], Vec::as_slice)
    }
}

pub(super) enum Failure {
    /// The constructor failed. The way of running it may be the cause, so a `Load` failure is reported in preference.
    Constructor(BoxedError),
    Load(Error),
    /// It gives the field of this name another value in each run.
    Unsteady(String),
}

impl<E: Into<Error>> From<E> for Failure {
    fn from(error: E) -> Self {
        Self::Load(error.into())
    }
}

/// The weights that must be the same in every run.
#[derive(Default)]
pub(super) struct Shared {
    variables: Mutex<Vec<(String, Var)>>,
    /// On the host.
    fresh: Mutex<HashMap<(String, DType), Tensor>>,
    /// Each reading of a weight that several units hold.
    tied: Mutex<HashMap<(String, DType), Vec<Watch>>>,
}

impl Shared {
    /// Makes one value of the readings of each tied weight.
    pub fn link_ties(&self, job: &Job) {
        for ((name, dtype), mut readings) in std::mem::take(&mut *lock(&self.tied)) {
            readings.retain(|reading| reading.holders() > 0);
            let request = job
                .survey
                .requests
                .iter()
                .find(|request| request.name == name);
            let count = request.map_or(0, |request| request.shape.iter().product());
            while let (Some(copy), Some(original), 1..) = (readings.pop(), readings.first(), count)
            {
                let name = format!("the tied weight `{name}` ({})", dtype.as_str());
                link_storages(original.clone(), copy, Region::run(0..count), name, false);
            }
        }
    }

    pub fn take_variables(&self) -> Vec<(String, Var)> {
        lock(&self.fresh).clear();
        std::mem::take(&mut *lock(&self.variables))
    }
}

/// What a run keeps until the constructor returns.
#[derive(Default)]
struct Running {
    /// Supplies the weights of other devices, as absent tensors.
    lender: Option<Arc<Pager>>,
    repeated: HashMap<(String, DType), Tensor>,
    packed: HashMap<String, Packed>,
    failure: Option<Error>,
}

/// The backend of a real run.
pub(super) struct Run {
    job: Arc<Job>,
    shared: Arc<Shared>,
    /// The device whose units this run builds. With none, it builds them all.
    place: Option<Place>,
    /// What the constructor sees as `vb.device()`.
    device: Device,
    /// Whether every weight goes there.
    is_together: bool,
    /// `None` once the constructor has returned. Any later read comes from a model that kept its `VarBuilder`.
    running: Mutex<Option<Running>>,
}

impl Run {
    pub fn on_host(job: &Arc<Job>, shared: &Arc<Shared>, is_together: bool) -> Self {
        Self {
            job: job.clone(),
            shared: shared.clone(),
            place: None,
            device: Device::Cpu,
            is_together,
            running: Mutex::new(Some(Running::default())),
        }
    }

    pub fn on_device(
        job: &Arc<Job>,
        shared: &Arc<Shared>,
        place: Place,
        is_together: bool,
    ) -> Result<Self> {
        let device = job.placement.device_at(place).clone();
        let run = Self {
            place: Some(place),
            device,
            ..Self::on_host(job, shared, is_together)
        };
        if job.placement.devices().len() > 1 {
            let lender = Pager::start(run.device_for_others(), 0, &job.source)?;
            run.with(|running| running.lender = Some(Arc::new(lender)));
        }
        Ok(run)
    }

    /// Runs the constructor. Returns the model, and the pager that supplied the weights of other devices, if any did.
    pub fn build<M>(
        self,
        construct: &Construct<'_, M>,
    ) -> std::result::Result<(M, Option<Arc<Pager>>), Failure> {
        let run = Arc::new(self);
        let Job {
            source, options, ..
        } = &*run.job;
        let vb = VarBuilder::from_backend(
            Box::new(Backend(run.clone())),
            source.dtype,
            run.device.clone(),
        );
        let context = Context {
            source: source.clone(),
            options: options.clone(),
            stage: run.clone(),
        };
        let model = context.during(|| construct(vb));
        let Running {
            lender, failure, ..
        } = lock(&run.running).take().unwrap_or_default();
        match failure {
            // The constructor may have taken a failed read for an absent, optional weight.
            Some(failure) => Err(Failure::Load(failure)),
            None => Ok((model.map_err(Failure::Constructor)?, lender)),
        }
    }

    fn with<T>(&self, change: impl FnOnce(&mut Running) -> T) -> Option<T> {
        lock(&self.running).as_mut().map(change)
    }

    fn device_for_others(&self) -> &Device {
        if self.is_together {
            &self.device
        } else {
            &Device::Cpu
        }
    }

    /// The unit of this run that holds a weight, if any unit does, and the device to read the weight to. Returns `None`
    /// if only the units of other runs hold it.
    fn home_of(&self, name: &str) -> Option<(Option<usize>, &Device)> {
        let (holders, placement) = (self.job.holders_of(name), &self.job.placement);
        let is_own = |unit: &&usize| {
            self.place
                .is_none_or(|place| placement.run_of(**unit) == place)
        };
        match holders.iter().find(is_own) {
            Some(&unit) if self.is_together && self.job.survey.units[unit].fused.is_none() => {
                Some((Some(unit), &self.device))
            }
            Some(&unit) => Some((Some(unit), placement.device(unit))),
            None => holders.is_empty().then_some((None, &self.device)),
        }
    }

    /// Counts a weight as progress, or names its unit in the reason why it could not be made.
    fn note<T>(&self, name: &str, unit: Option<usize>, made: Result<T>) -> Result<T> {
        let made = made.map_err(|error| {
            let failure = self
                .job
                .placement
                .failure(unit.unwrap_or(usize::MAX), error);
            let error = candle_core::Error::Msg(failure.to_string());
            self.with(|running| _ = running.failure.get_or_insert(failure));
            error
        })?;
        self.job.meter.count(name);
        Ok(made)
    }

    fn get(&self, name: &str, dtype: DType, fresh: Option<(Shape, Init)>) -> Result<Tensor> {
        let key = (name.to_owned(), dtype);
        let lender = match self
            .with(|running| (running.repeated.get(&key).cloned(), running.lender.clone()))
        {
            None => return self.job.source.weights.read(name, dtype, &self.device),
            Some((Some(tensor), _)) => return Ok(tensor),
            Some((None, lender)) => lender,
        };
        let tensor = match (self.home_of(name), lender) {
            _ if self.job.source.is_trainable(name) && dtype.is_float() => {
                self.variable(name, dtype, fresh)?
            }
            (Some((unit, device)), _) => {
                let streamed = self.job.streaming.weight(name, dtype);
                let weight = self.note(
                    name,
                    unit,
                    streamed.unwrap_or_else(|| self.read(name, dtype, fresh, device)),
                )?;
                if self.job.holders_of(name).len() > 1 {
                    lock(&self.shared.tied)
                        .entry(key.clone())
                        .or_default()
                        .push(Watch::new(&weight));
                }
                weight
            }
            (None, Some(lender)) if fresh.is_none() => lender.weight(0, name, dtype, false)?,
            (None, _) => self.read(name, dtype, fresh, self.device_for_others())?,
        };
        if self.job.repeated.contains(name) {
            self.with(|running| running.repeated.insert(key, tensor.clone()));
        }
        Ok(tensor)
    }

    fn read(
        &self,
        name: &str,
        dtype: DType,
        fresh: Option<(Shape, Init)>,
        device: &Device,
    ) -> Result<Tensor> {
        let Some((shape, init)) = fresh else {
            return self.job.source.weights.read(name, dtype, device);
        };
        // The host's generator is used because cuRAND has no half-precision types.
        let made = init
            .var(shape, DType::F32, &Device::Cpu)?
            .detach()
            .to_dtype(dtype)?;
        lock(&self.shared.fresh)
            .entry((name.into(), dtype))
            .or_insert(made)
            .to_device(device)
    }

    /// A variable is made once, on the device of its first holder. Any other holder gets a copy later.
    fn variable(&self, name: &str, dtype: DType, fresh: Option<(Shape, Init)>) -> Result<Tensor> {
        let is_it = |(known, variable): &&(String, Var)| known == name && variable.dtype() == dtype;
        if let Some((_, variable)) = lock(&self.shared.variables).iter().find(is_it) {
            return Ok(variable.as_tensor().clone());
        }
        let unit = self.job.holders_of(name).first().copied();
        let device = unit.map_or(&self.device, |unit| self.job.placement.device(unit));
        let variable = self.note(
            name,
            unit,
            self.read(name, dtype, fresh, device)
                .and_then(|tensor| Var::from_tensor(&tensor)),
        )?;
        lock(&self.shared.variables).push((name.into(), variable.clone()));
        Ok(variable.into_inner())
    }
}

impl Stage for Run {
    fn dense(&self, name: &str, dtype: DType) -> Result<Tensor> {
        self.job.source.weights.check(name, None)?;
        self.get(name, dtype, None)
    }

    fn quantized(&self, weight: Mapped) -> Result<QTensor> {
        let name = self.job.name_of(&weight.name, Form::Kept);
        match name
            .as_ref()
            .and_then(|name| Some((name, self.home_of(name)?)))
        {
            Some((name, (Some(unit), _))) if self.job.leaves_in_file(unit) => {
                self.note(name, Some(unit), weight.into_tensor())
            }
            Some((name, (unit, device))) => self.note(name, unit, weight.upload(device)),
            None => weight.into_tensor(),
        }
    }

    fn packed(&self, blocks: Blocks, dtype: DType) -> Result<Packed> {
        let Job {
            source, placement, ..
        } = &*self.job;
        for stored in &blocks.tensors {
            source.weights.check(&stored.name, Some(&stored.shape))?;
        }
        let stored = &blocks.tensors[0].name;
        let name = (self.job.name_of(stored, Form::Packed)).unwrap_or_else(|| stored.clone());
        if let Some(packed) = self
            .with(|running| running.packed.get(&name).cloned())
            .flatten()
        {
            return Ok(packed);
        }
        let Some((unit, device)) = self.home_of(&name) else {
            return Packed::read(
                blocks,
                dtype,
                self.device_for_others(),
                Some(Place::Disk),
                source.max_pinned,
            );
        };
        // Like a dense weight, one that several units share stays resident.
        let planned = unit
            .filter(|_| self.job.holders_of(&name).len() == 1)
            .map(|unit| &placement.units[unit]);
        let stored = planned
            .filter(|unit| unit.stored != unit.executes)
            .map(|unit| unit.stored);
        let packed = self.note(
            &name,
            unit,
            Packed::read(blocks, dtype, device, stored, source.max_pinned),
        )?;
        if let (Some(unit), Some(away)) = (unit, packed.away())
            && let Some(pager) = self.job.streaming.pager(unit)
        {
            pager.add_away(unit, &name, away)?;
        }
        if self.job.repeated.contains(&name) {
            self.with(|running| running.packed.insert(name, packed.clone()));
        }
        Ok(packed)
    }
}

struct Backend(Arc<Run>);

impl SimpleBackend for Backend {
    fn get(
        &self,
        shape: Shape,
        name: &str,
        init: Init,
        dtype: DType,
        _: &Device,
    ) -> Result<Tensor> {
        let source = &self.0.job.source;
        if source.is_fresh(name) {
            return self.0.get(name, dtype, Some((shape, init)));
        }
        source.weights.check(name, Some(shape.dims()))?;
        self.0.get(name, dtype, None)
    }

    fn get_unchecked(&self, name: &str, dtype: DType, _: &Device) -> Result<Tensor> {
        self.0.dense(name, dtype)
    }

    fn contains_tensor(&self, name: &str) -> bool {
        Context::probe(&self.0.job.source.weights, name)
    }
}
