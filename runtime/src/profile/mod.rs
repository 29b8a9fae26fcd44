//! Measures what each unit needs by running the user's own forward pass.
//!
//! The whole model is loaded on one GPU, so the figures belong to no particular plan.

mod ledger;

use std::sync::{Arc, Mutex};

use candle_core::{Device, Tensor};
use candle_nn::VarBuilder;
use shardable_planner::{Description, Place, Profile, Workload};

use self::ledger::{Interval, Ledger};
use crate::call::model::{Event, Observer};
use crate::error::{Error, Result};
use crate::sync::lock;
use crate::{Loaded, Loader, Shardable, hardware};

const HOW: &str = "a profile is measured with the whole model on one GPU, which may be a virtual \
                   one: run this under `cargo shard-lint simulate --gpus 1x4TiB`, with the `cuda` feature";

impl Loader {
    /// Measures the memory that each unit needs at each of `workloads`, for [`profile`](Self::profile).
    ///
    /// `run` does the work at the size that it is given, on a freshly loaded model. It returns any
    /// of its outputs, or for a training workload the loss, whose backward pass is then measured too. If the
    /// workload says [`recompute`](Workload::recompute), return what [`recompute`](crate::recompute()) gives.
    ///
    /// The whole model and its work must fit on the first GPU. A virtual one is as large as you
    /// like: `cargo shard-lint simulate --gpus 1x4TiB -- run --features cuda`.
    pub fn measure<M: Shardable>(
        &self,
        construct: impl Fn(VarBuilder<'static>) -> candle_core::Result<M>,
        workloads: &[Workload],
        mut run: impl FnMut(&mut Loaded<M>, Workload) -> candle_core::Result<Tensor>,
    ) -> Result<Profile> {
        if workloads.is_empty() || workloads.iter().any(|w| w.batch() == 0 || w.length() == 0) {
            return Err(Error::refused(
                "`measure` needs at least one workload, each with a batch and a length of at least 1",
            ));
        }
        let Some((gpu, free)) = hardware::free_memory()?.gpus().next() else {
            return Err(Error::refused(format!("there is no GPU; {HOW}")));
        };
        let loader = self.on_one_gpu(gpu, free);
        let description = loader.describe(&construct)?;
        let mut profile = Profile::new(&description);
        let device = hardware::open(Place::Gpu(gpu))?;
        for &workload in workloads {
            let trace = Arc::new(Mutex::new(Trace::new(device.clone())));
            let mut model = loader
                .load_observed(&construct, Some(observer(&trace)))
                .map_err(|error| match error.shortfall() {
                    Some(_) => {
                        Error::refused(format!("the model does not fit on GPU {gpu}; {HOW}"))
                    }
                    None => error,
                })?;
            let ledger = watch(&description, &trace, workload, || run(&mut model, workload))
                .map_err(|error| match error.to_string().contains("OUT_OF_MEMORY") {
                    true => Error::refused(format!("{workload} does not fit on GPU {gpu}; {HOW}")),
                    false => error,
                })?;
            ledger.record(&mut profile, workload);
            profile.note_result(workload, lock(&trace).result);
        }
        Ok(profile)
    }
}

/// The allocator's figures at each routed call, counted from when the work began.
struct Trace {
    gpu: Device,
    base: u64,
    /// The copies that the current call made only for the measurement.
    marks: u64,
    intervals: Vec<Interval>,
    /// The peak of the current interval until the pool's own count was last reset.
    earlier_peak: u64,
    /// While the caller works on a result: what was live beside it when it was returned.
    beside_result: Option<u64>,
    /// The most that a result and that work have taken.
    result: u64,
    failure: Option<Error>,
}

impl Trace {
    fn new(gpu: Device) -> Self {
        Self {
            gpu,
            base: 0,
            marks: 0,
            // What precedes the first call is charged to the first unit.
            intervals: vec![Interval::new(0, 0)],
            earlier_peak: 0,
            beside_result: None,
            result: 0,
            failure: None,
        }
    }

    /// Forgets what the load did, and counts from now.
    fn restart(&mut self) -> Result<()> {
        hardware::take_peak(&self.gpu)?;
        *self = Self {
            base: hardware::bytes_in_use(&self.gpu)?,
            ..Self::new(self.gpu.clone())
        };
        Ok(())
    }

    /// Ends the current interval, and returns what is live.
    fn close(&mut self) -> Result<u64> {
        let (live, peak) = (
            hardware::bytes_in_use(&self.gpu)?,
            hardware::take_peak(&self.gpu)?,
        );
        if let Some(beside) = self.beside_result {
            self.result = self.result.max(peak.saturating_sub(beside));
        }
        let peak = peak
            .max(std::mem::take(&mut self.earlier_peak))
            .saturating_sub(self.base);
        self.base += std::mem::take(&mut self.marks);
        let live = live.saturating_sub(self.base);
        if let Some(current) = self.intervals.last_mut() {
            (current.end, current.peak) = (live, peak);
        }
        Ok(live)
    }

    fn note(&mut self, unit: usize, event: Event) -> Result<()> {
        match (event, self.intervals.last_mut()) {
            // A call inside one that is made again belongs to the backward pass.
            (Event::Enter, Some(current)) if current.is_backward => {}
            (Event::Enter | Event::Backward, _) => {
                let mut next = Interval::new(unit, self.close()?);
                next.is_backward = event == Event::Backward;
                self.intervals.push(next);
            }
            (Event::Returns(bytes), _) => {
                self.earlier_peak = self.earlier_peak.max(hardware::take_peak(&self.gpu)?);
                self.beside_result = Some(hardware::bytes_in_use(&self.gpu)?.saturating_sub(bytes));
                self.result = self.result.max(bytes);
            }
            (Event::Marks(bytes), _) => self.marks += bytes,
            (Event::Follows(bytes), Some(current)) => current.followed += bytes,
            (Event::Leave, Some(current)) => {
                current.returned =
                    hardware::bytes_in_use(&self.gpu)?.saturating_sub(self.base + self.marks)
            }
            (_, None) => {}
        }
        Ok(())
    }
}

fn observer(trace: &Arc<Mutex<Trace>>) -> Observer {
    let trace = trace.clone();
    Box::new(move |unit, event| {
        let mut trace = lock(&trace);
        if let Err(error) = trace.note(unit, event) {
            trace.failure = Some(error);
        }
        if matches!(event, Event::Enter | Event::Backward) {
            trace.beside_result = None;
        }
    })
}

fn watch<'a>(
    description: &'a Description,
    trace: &Mutex<Trace>,
    workload: Workload,
    work: impl FnOnce() -> candle_core::Result<Tensor>,
) -> Result<Ledger<'a>> {
    lock(trace).restart()?;
    let output = work()?;
    if workload.is_training() && !output.track_op() {
        return Err(Error::refused(
            "the loss depends on no variable: choose the weights to train with `Loader::trainable`",
        ));
    }
    let was_recomputed = lock(trace).intervals.iter().any(|it| it.is_backward);
    if was_recomputed != workload.is_recomputed() {
        return Err(Error::refused(
            "the workload must say `recompute` if the loss is computed with `shardable::recompute`, and only then",
        ));
    }
    if workload.is_training() && !was_recomputed {
        // What follows the last call is charged to its unit.
        let mut trace = lock(trace);
        let last = trace.intervals.last().map_or(0, |it| it.unit);
        trace.note(last, Event::Backward)?;
    }
    let _gradients = (workload.is_training() && !was_recomputed)
        .then(|| output.backward())
        .transpose()?;
    let mut trace = lock(trace);
    if let Some(error) = trace.failure.take() {
        return Err(error);
    }
    trace.close()?;
    let (forward, backward) =
        (trace.intervals).split_at(trace.intervals.partition_point(|it| !it.is_backward));
    let mut ledger = Ledger::of(description.units(), forward, workload.is_training());
    ledger.add_backward(backward);
    Ok(ledger)
}
