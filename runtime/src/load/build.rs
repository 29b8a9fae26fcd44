//! The constructor's second run, in which each weight is read straight to its device.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use candle_core::{DType, Device, Shape, Tensor, Var};
use candle_nn::var_builder::SimpleBackend;
use candle_nn::{Init, VarBuilder};
use shardable_planner::Place;

use super::Options;
use super::context::{Context, Stage};
use super::placement::Placement;
use super::progress::{Meter, Reporter};
use super::streaming::Streaming;
use crate::error::{Error, Result};
use crate::nn::Packed;
use crate::survey::{Hold, Survey, Unit};
use crate::sync::lock;
use crate::weights::Weights;

/// Everything that a load knows before it reads a weight.
pub(crate) struct Job {
    pub weights: Arc<Weights>,
    pub options: Arc<Options>,
    pub survey: Survey,
    pub placement: Arc<Placement>,
    pub reporter: Option<Reporter>,
}

impl Job {
    /// The device of the units that keep the `VarBuilder`, which the plan holds together.
    fn keepers_device(&self) -> Option<&Device> {
        let keeper = self
            .survey
            .units
            .iter()
            .position(|unit| unit.keeps_builder)?;
        Some(self.placement.device(keeper))
    }

    /// The device of the closures that hold weights, if they are all on one.
    fn closures_device(&self) -> Option<&Device> {
        let units = self.survey.units.iter().enumerate();
        let hiding =
            units.filter(|(_, unit)| unit.may_hide_weights && !unit.part.identities.is_empty());
        let mut devices = hiding.map(|(index, _)| self.placement.device(index));
        let first = devices.next()?;
        devices
            .all(|other| other.same_device(first))
            .then_some(first)
    }
}

/// Which weights wait on the host until the constructor has finished.
///
/// A constructor that combines a weight with a tensor made on `vb.device()`, or with another unit's
/// weight, fails when those are on different devices. It is then run again with more on the host.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Staging {
    Nothing,
    Transformed,
    AllVisible,
    /// As `Transformed`, with the device of the closures for the host, since what they capture cannot be moved.
    BesideClosures,
}

#[derive(Default)]
struct Made {
    /// The weights that are asked for more than once.
    repeated: HashMap<(String, DType), Tensor>,
    packed: HashMap<String, Packed>,
    variables: Vec<(String, Var)>,
    failure: Option<Error>,
}

/// The backend of the real run.
pub(crate) struct Builder {
    job: Arc<Job>,
    streaming: Arc<Streaming>,
    repeated: HashSet<String>,
    staged: HashSet<String>,
    /// What the constructor sees as `vb.device()`, and where staged weights wait.
    host: Device,
    meter: Meter,
    /// Whether the constructor has returned, so that a read comes from a model that kept its builder.
    is_finished: AtomicBool,
    made: Mutex<Made>,
}

/// Builds the model, and gives its variables by name.
pub(super) fn build<M>(
    job: &Arc<Job>,
    streaming: &Arc<Streaming>,
    construct: &dyn Fn(VarBuilder<'static>) -> candle_core::Result<M>,
) -> Result<(M, Vec<(String, Var)>)> {
    let mut stagings = [Staging::Transformed, Staging::AllVisible]
        .into_iter()
        .chain(job.closures_device().map(|_| Staging::BesideClosures));
    let mut staging = Staging::Nothing;
    loop {
        let builder = Arc::new(Builder::new(job, streaming, staging));
        let device = builder.host.clone();
        let vb = VarBuilder::from_backend(
            Box::new(Backend(builder.clone())),
            job.options.dtype,
            device,
        );
        let context = Context {
            weights: job.weights.clone(),
            options: job.options.clone(),
            stage: Stage::Real(builder.clone()),
        };
        let model = context.during(|| construct(vb));
        let made = std::mem::take(&mut *lock(&builder.made));
        match (made.failure, model) {
            // The constructor may have taken a failed read for an absent, optional weight.
            (Some(failure), _) => return Err(failure),
            (None, Ok(model)) => {
                builder.meter.finish();
                builder.is_finished.store(true, Ordering::Relaxed);
                return Ok((model, made.variables));
            }
            (None, Err(error)) => match stagings.next() {
                Some(next) if error.to_string().contains("device mismatch") => staging = next,
                _ => return Err(Error::constructor(error)),
            },
        }
    }
}

impl Builder {
    fn new(job: &Arc<Job>, streaming: &Arc<Streaming>, staging: Staging) -> Self {
        let Survey {
            units, requests, ..
        } = &job.survey;
        let mut seen = HashSet::new();
        let repeated = requests
            .iter()
            .filter(|request| !seen.insert(&request.name))
            .map(|request| request.name.clone())
            .collect();
        let staged = units
            .iter()
            .flat_map(|unit| unit.claims.iter().map(move |claim| (unit, claim)))
            .filter(|(unit, claim)| match claim.hold {
                Hold::Hidden => false,
                Hold::Consumed if unit.part.is_opaque => false,
                Hold::Computed | Hold::Consumed => staging != Staging::Nothing,
                Hold::Direct => {
                    staging == Staging::AllVisible
                        && !job.options.is_trainable(&requests[claim.request].name)
                }
            });
        Self {
            job: job.clone(),
            streaming: streaming.clone(),
            repeated,
            staged: staged
                .map(|(_, claim)| requests[claim.request].name.clone())
                .collect(),
            host: job
                .keepers_device()
                .or(job
                    .closures_device()
                    .filter(|_| staging == Staging::BesideClosures))
                .unwrap_or(job.placement.constructor_device())
                .clone(),
            meter: Meter::new(requests, job.reporter.clone()),
            is_finished: AtomicBool::new(false),
            made: Mutex::default(),
        }
    }

    /// Makes a weight on its unit's device, counts it as progress, and names the unit if that fails.
    fn on_device<T>(
        &self,
        name: &str,
        make: impl FnOnce(&Device) -> candle_core::Result<T>,
    ) -> candle_core::Result<T> {
        let Job {
            survey, placement, ..
        } = &*self.job;
        let unit = survey.owners.get(name).copied();
        let device = unit
            .filter(|_| !self.staged.contains(name))
            .map_or(&self.host, |unit| placement.device(unit));
        let made = make(device).map_err(|error| {
            let failure = placement.failure(unit.unwrap_or(usize::MAX), error);
            let error = candle_core::Error::Msg(failure.to_string());
            lock(&self.made).failure.get_or_insert(failure);
            error
        })?;
        self.meter.count(name);
        Ok(made)
    }

    /// Makes one quantized weight of these stored tensors. `make` is told where it is kept, if it is offloaded.
    pub fn packed(
        &self,
        names: &[String],
        make: impl FnOnce(&Device, Option<Place>) -> candle_core::Result<Packed>,
    ) -> candle_core::Result<Packed> {
        let name = &names[0];
        if let Some(packed) = lock(&self.made).packed.get(name) {
            return Ok(packed.clone());
        }
        let Job {
            survey, placement, ..
        } = &*self.job;
        // Like a dense weight, one that several units share stays resident.
        let holds = |unit: &&Unit| {
            unit.claims
                .iter()
                .any(|claim| survey.requests[claim.request].name == *name)
        };
        let is_shared =
            self.repeated.contains(name) && survey.units.iter().filter(holds).count() > 1;
        let unit = survey
            .owners
            .get(name)
            .map(|unit| &placement.plan.units()[*unit]);
        let offloaded = unit.filter(|unit| unit.stored != unit.executes && !is_shared);
        let packed = self.on_device(name, |device| {
            make(device, offloaded.map(|unit| unit.stored))
        })?;
        names[1..].iter().for_each(|name| self.meter.count(name));
        if self.repeated.contains(name) {
            lock(&self.made).packed.insert(name.clone(), packed.clone());
        }
        Ok(packed)
    }

    fn get(
        &self,
        name: &str,
        dtype: DType,
        fresh: Option<(Shape, Init)>,
    ) -> candle_core::Result<Tensor> {
        if self.is_finished.load(Ordering::Relaxed) {
            return self.job.weights.read(name, dtype, &self.host);
        }
        let key = (name.to_owned(), dtype);
        if let Some(tensor) = lock(&self.made).repeated.get(&key) {
            return Ok(tensor.clone());
        }
        let Job {
            weights,
            options,
            survey,
            ..
        } = &*self.job;
        let tensor = self.on_device(name, |device| {
            let streamed = survey
                .owners
                .get(name)
                .map_or(Ok(None), |unit| self.streaming.view(*unit, name))?;
            let tensor = match (streamed, fresh) {
                (Some(view), _) => return Ok(view),
                // The host's generator is used because cuRAND has no half-precision types.
                (None, Some((shape, init))) => init
                    .var(shape, DType::F32, &Device::Cpu)?
                    .detach()
                    .to_dtype(dtype)?
                    .to_device(device)?,
                (None, None) => weights.read(name, dtype, device)?,
            };
            if !(options.is_trainable(name) && dtype.is_float()) {
                return Ok(tensor);
            }
            let variable = Var::from_tensor(&tensor)?;
            lock(&self.made)
                .variables
                .push((name.into(), variable.clone()));
            Ok(variable.into_inner())
        })?;
        if self.repeated.contains(name) {
            lock(&self.made).repeated.insert(key, tensor.clone());
        }
        Ok(tensor)
    }
}

struct Backend(Arc<Builder>);

impl SimpleBackend for Backend {
    fn get(
        &self,
        shape: Shape,
        name: &str,
        init: Init,
        dtype: DType,
        _: &Device,
    ) -> candle_core::Result<Tensor> {
        if self.0.job.options.is_fresh(name) {
            return self.0.get(name, dtype, Some((shape, init)));
        }
        self.0.job.weights.check(name, Some(shape.dims()))?;
        self.0.get(name, dtype, None)
    }

    fn get_unchecked(&self, name: &str, dtype: DType, _: &Device) -> candle_core::Result<Tensor> {
        self.0.job.weights.check(name, None)?;
        self.0.get(name, dtype, None)
    }

    fn contains_tensor(&self, name: &str) -> bool {
        Context::probe(&self.0.job.weights, name)
    }
}
