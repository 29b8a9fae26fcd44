//! Explains why a model does not fit. Every remedy is tried before it is offered.

use crate::budget::MAX_GPUS;
use crate::planner::Job;
use crate::search::{Search, least};
use crate::size::MAX_BYTES;
use crate::usage::{Usage, account};
use crate::{Bytes, MaxMemory, Place, PlanError};

pub(crate) fn does_not_fit(job: &Job, search: &Search) -> PlanError {
    let budgets = &job.options.budgets;
    let devices = account(search, budgets, &search.closest(budgets));
    let worst = devices
        .iter()
        .max_by_key(|device| (device.excess(), std::cmp::Reverse(device.device)));
    let shortfall = worst.map_or(0, Usage::excess);
    let mut message = String::from("the model does not fit");
    if let Some(worst) = worst {
        message += &format!(
            ": at best {} needs {}{} and has {}, so it is {} short",
            worst.device,
            Bytes(worst.peak),
            match worst.headroom {
                0 => String::new(),
                bytes => format!(" plus {} of headroom", Bytes(bytes)),
            },
            Bytes(worst.budget),
            Bytes(shortfall),
        );
    }
    let total = |bytes: fn(&Usage) -> u64| Bytes(devices.iter().map(bytes).sum());
    message += &format!("\nin all it needs {}", total(|device| device.peak));
    if let Some(workload) = job.options.effective_workload() {
        message += &format!(
            " ({} of weights, and {workload})",
            total(|device| device.weights)
        );
    }
    let given = total(|device| if device.unlimited { 0 } else { device.budget });
    message += &format!(", and the budgets add up to {given}");
    if search.training {
        message += "\ntraining cannot use offload";
    }
    let remedies: Vec<String> = [
        larger_gpus(search, budgets),
        more_gpus(search, budgets),
        larger(search, budgets, Place::Cpu),
        larger(search, budgets, Place::Disk),
        less_work(job),
        no_headroom(search, budgets),
        no_pins(search, budgets),
    ]
    .into_iter()
    .flatten()
    .collect();
    if !remedies.is_empty() {
        message += "\nit would fit with any of:\n  ";
        message += &remedies.join("\n  ");
    }
    PlanError::no_fit(shortfall, message)
}

/// The least budget that fits, if any does.
fn least_budget(fits: impl Fn(u64) -> bool) -> Option<String> {
    if !fits(MAX_BYTES) {
        return None;
    }
    // Three digits are shown, so there is no need to search to the byte.
    let bits = least(0..52, |bits| fits(1 << bits));
    let step = 1 << bits.saturating_sub(12);
    let steps = least(1..(1 << bits) / step, |steps| fits(steps * step));
    Some(Bytes(steps * step).as_budget())
}

fn only_gpus(ordinals: impl Iterator<Item = usize>, bytes: u64) -> MaxMemory {
    ordinals.fold(MaxMemory::new(), |budgets, gpu| budgets.gpu(gpu, bytes))
}

fn larger_gpus(search: &Search, budgets: &MaxMemory) -> Option<String> {
    let ordinals = || budgets.gpus().map(|(gpu, _)| gpu);
    ordinals().next()?;
    let size = least_budget(|bytes| search.fits(&only_gpus(ordinals(), bytes)))?;
    Some(format!("larger GPUs: {}x{size}", ordinals().count()))
}

fn more_gpus(search: &Search, budgets: &MaxMemory) -> Option<String> {
    let size = budgets.gpus().map(|(_, bytes)| bytes).max()?;
    let fits = |count| search.fits(&only_gpus(0..count as usize, size));
    let pinned = search
        .pins
        .iter()
        .filter_map(|pin| pin.and_then(Place::gpu))
        .max();
    let from = pinned.map_or(0, |gpu| gpu as u64).saturating_add(1);
    // GPUs beyond one for each unit would stay empty.
    let most = from
        .saturating_add(search.model.len() as u64)
        .min(MAX_GPUS as u64);
    let count = least(from..most, fits);
    (count <= most && fits(count))
        .then(|| format!("more GPUs: {count}x{}", Bytes(size).as_budget()))
}

fn larger(search: &Search, budgets: &MaxMemory, tier: Place) -> Option<String> {
    let size = least_budget(|bytes| search.fits(&budgets.clone().with(tier, bytes)))?;
    Some(match tier {
        Place::Disk => format!("offload to disk: disk={size}"),
        _ if budgets.gpus().next().is_some() => format!("offload to host memory: cpu={size}"),
        _ => format!("more host memory: cpu={size}"),
    })
}

fn less_work(job: &Job) -> Option<String> {
    let workload = job.options.effective_workload()?;
    let batch = job.largest(|w, batch| w.resized(batch, w.length)).ok()?;
    let length = job.largest(|w, length| w.resized(w.batch, length)).ok()?;
    match (batch, length) {
        (0, 0) => None,
        (0, _) => Some(format!(
            "less work: length {length} at batch {}",
            workload.batch
        )),
        (_, 0) => Some(format!(
            "less work: batch {batch} at length {}",
            workload.length
        )),
        _ => Some(format!("less work: batch {batch}, or length {length}")),
    }
}

fn no_headroom(search: &Search, budgets: &MaxMemory) -> Option<String> {
    let without = Search {
        headroom: 0.0,
        ..*search
    };
    (search.headroom > 0.0 && without.fits(budgets))
        .then(|| "a smaller headroom, or a workload in its place".to_owned())
}

fn no_pins(search: &Search, budgets: &MaxMemory) -> Option<String> {
    let pins = vec![None; search.pins.len()];
    let without = Search {
        pins: &pins,
        ..*search
    };
    (pins != search.pins && without.fits(budgets)).then(|| "no device map".to_owned())
}
