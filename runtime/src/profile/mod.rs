//! Measures what each unit needs by running the user's own forward pass.
//!
//! The whole model is loaded on one GPU, so the figures belong to no particular plan.

mod ledger;
mod trace;

use std::sync::{Arc, Mutex};

use candle_core::Tensor;
use shardable_planner::{Description, Place, Profile, Workload};

use self::ledger::Ledger;
use self::trace::Trace;
use crate::call::model::{Event, Observer};
use crate::constructor::{Constructor, boxing};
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
    /// Make the inputs where your program will, since a copy from your own handle of a GPU takes room too. Measure
    /// before the process runs a quantized model: candle's kernels keep their scratch buffers, which are then not seen.
    ///
    /// The whole model and its work must fit on the first GPU. A virtual one is as large as you
    /// like: `cargo shard-lint simulate --gpus 1x4TiB -- run --features cuda`.
    pub fn measure<M: Shardable>(
        &self,
        construct: impl Constructor<M>,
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
        let before = hardware::bytes_in_use(&device)?;
        let too_large = |what: &dyn std::fmt::Display| {
            let reason = format!("{what} does not fit on GPU {gpu}; {HOW}");
            Error::refused_device(Place::Gpu(gpu), reason)
        };
        for &workload in workloads {
            let trace = Arc::new(Mutex::new(Trace::new(device.clone())));
            let mut model = loader
                .load_observed(&boxing(&construct), Some(observer(&trace)))
                .map_err(|error| match error.shortfall() {
                    Some(_) => too_large(&"the model"),
                    None => error,
                })?;
            let loaded = hardware::bytes_in_use(&device)?.saturating_sub(before);
            let planned = (model.plan().device(Place::Gpu(gpu)))
                .map_or(0, |usage| usage.weights + usage.buffers);
            let mut ledger = watch(&description, &trace, workload, || run(&mut model, workload))
                .map_err(|error| match error.is_out_of_memory() {
                    true => too_large(&workload),
                    false => error,
                })?;
            // No description shows what a constructor computes into a closure, nor the scratch buffers that kernels
            // have kept from an earlier workload.
            ledger.add_everywhere(loaded.saturating_sub(planned));
            ledger.record(&mut profile, workload);
        }
        Ok(profile)
    }
}

fn observer(trace: &Arc<Mutex<Trace>>) -> Observer {
    let trace = trace.clone();
    Box::new(move |unit, event| {
        let mut trace = lock(&trace);
        if let Err(error) = trace.note(unit, event) {
            trace.failure = Some(error);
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
    trace.finish()?;
    let (forward, backward) =
        (trace.intervals).split_at(trace.intervals.partition_point(|it| !it.is_backward));
    let mut ledger = Ledger::of(description.units(), forward, workload.is_training());
    ledger.add_backward(backward);
    ledger.add_result(trace.result);
    trace.lent.values().for_each(|lent| ledger.add_lent(lent));
    Ok(ledger)
}
