//! Explains why a model does not fit. Every remedy is planned before it is offered.

use crate::Usage;
use crate::budget::MAX_GPUS;
use crate::child::DECLARE_APART;
use crate::grain::Grain;
use crate::job::Job;
use crate::search::account;
use crate::search::{Memo, Search, least};
use crate::size::MAX_BYTES;
use crate::{Bytes, DeviceMap, Engine, MaxMemory, Place, Plan, PlanError, Workload, parse_size};

pub(crate) fn does_not_fit(job: &Job, search: &Search) -> PlanError {
    let budgets = &job.options.budgets;
    let finest = (job.at_grain(search, Grain::SpreadEachExpert))
        .or_else(|| job.at_grain(search, Grain::Spread))
        .unwrap_or(*search);
    let devices = account(&finest, budgets, &finest.closest(budgets));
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
    if let Some(too_large) = finest.too_large(budgets) {
        message += &format!("\n{too_large}");
        let description = search.model.description;
        let has_children = description.units.iter().any(|it| !it.children.is_empty());
        if !description.assumed && !has_children && search.engine.is_none() {
            message += &format!("\na layer's children can go to other GPUs: {DECLARE_APART}");
        }
    }
    if search.training {
        message += "\ntraining cannot use offload";
    }
    let (adviser, memo) = (
        Adviser {
            job,
            search,
            budgets,
        },
        Memo::default(),
    );
    let remedies: Vec<String> = [
        adviser.larger_gpus(),
        adviser.more_gpus(),
        adviser.offload(Place::Cpu, &memo),
        adviser.offload(Place::Disk, &memo),
        adviser.less_work(),
        adviser.no_headroom(),
        adviser.no_pins(),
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

struct Adviser<'a, 'm> {
    job: &'a Job<'m>,
    search: &'a Search<'a>,
    budgets: &'a MaxMemory,
}

/// The least budget that fits, if any does, rounded up to the digits that are shown.
fn least_budget(fits: impl Fn(u64) -> bool) -> Option<u64> {
    if !fits(MAX_BYTES) {
        return None;
    }
    // Three digits are shown, so there is no need to search to the byte.
    let bits = least(0..52, |bits| fits(1 << bits));
    let step = 1 << bits.saturating_sub(12);
    Some(step * least(1..(1 << bits) / step, |steps| fits(steps * step)))
}

/// A size as it is printed, and the bytes that it stands for once it is pasted.
fn as_pasted(bytes: u64) -> Option<(String, u64)> {
    let text = Bytes(bytes).as_budget();
    let bytes = parse_size(&text).ok()?;
    Some((text, bytes))
}

fn only_gpus(ordinals: impl Iterator<Item = usize>, bytes: u64) -> MaxMemory {
    ordinals.fold(MaxMemory::new(), |budgets, gpu| budgets.gpu(gpu, bytes))
}

impl Adviser<'_, '_> {
    fn plan(&self, search: &Search, budgets: &MaxMemory) -> Option<Plan> {
        self.job.plan(search, budgets).ok()?
    }

    /// The plan with these GPUs in place of the given ones.
    fn plan_on(&self, gpus: &MaxMemory) -> Option<Plan> {
        let host = self.budgets.only(|place| place.gpu().is_none());
        let budgets = gpus
            .gpus()
            .fold(host, |all, (gpu, bytes)| all.gpu(gpu, bytes));
        self.plan(self.search, &budgets)
    }

    fn larger_gpus(&self) -> Option<String> {
        let ordinals = || self.budgets.gpus().map(|(gpu, _)| gpu);
        ordinals().next()?;
        let (size, bytes) = as_pasted(least_budget(|bytes| {
            self.job.fits(self.search, &only_gpus(ordinals(), bytes))
        })?)?;
        self.plan_on(&only_gpus(ordinals(), bytes))?;
        let count = ordinals().count();
        if ordinals().eq(0..count) {
            return Some(format!("larger GPUs: {count}x{size}"));
        }
        let each: Vec<_> = ordinals().map(|gpu| format!("{gpu}={size}")).collect();
        Some(format!("larger GPUs: {}", each.join(",")))
    }

    fn more_gpus(&self) -> Option<String> {
        let (largest, budget) = self.budgets.gpus().max_by_key(|&(_, bytes)| bytes)?;
        let (size, bytes) = match (self.budgets.card(largest), as_pasted(budget)?) {
            (Some(card), _) if card.budget() == budget => (card.to_string(), budget),
            (Some(card), (size, bytes)) => (format!("{card}@{size}"), bytes),
            (None, pasted) => pasted,
        };
        let gpus = |count| only_gpus(0..count as usize, bytes);
        let pinned = self
            .search
            .pins
            .iter()
            .filter_map(|pin| pin.and_then(Place::gpu));
        let from = (pinned.max().unwrap_or(0) as u64).saturating_add(1);
        // GPUs beyond one for each unit and child would stay empty.
        let units = self.search.model.description.units.iter();
        let most = from
            .saturating_add(units.map(|unit| 1 + unit.children.len() as u64).sum())
            .min(MAX_GPUS as u64);
        let fits = |count| self.job.fits(self.search, &gpus(count));
        if from > most || !fits(most) {
            return None;
        }
        let count = least(from..most, fits);
        self.plan_on(&gpus(count))?;
        Some(format!("more GPUs: {count}x{size}"))
    }

    /// Counts the units with a cache that would run on the CPU, and all the units with a cache. Units that a device map
    /// keeps off the GPUs are left out of both.
    fn caches_on_cpu(&self, executes: impl Iterator<Item = Place>) -> (usize, usize) {
        let search = self.search;
        let units = executes
            .zip(&self.job.pins.places)
            .zip(&search.demand.retained);
        let caches: Vec<Place> = units
            .filter(|&((_, pin), &cache)| cache > 0 && pin.is_none_or(|pin| pin.gpu().is_some()))
            .map(|((place, _), _)| place)
            .collect();
        let moved = caches.iter().filter(|&&place| place == Place::Cpu).count();
        (moved, caches.len())
    }

    fn offload(&self, tier: Place, memo: &Memo) -> Option<String> {
        let search = Search {
            memo: Some(memo),
            ..*self.search
        };
        let with = |bytes| self.budgets.clone().with(tier, bytes);
        let has_gpus = self.budgets.gpus().next().is_some();
        let moved = |bytes| {
            let budgets = with(bytes);
            let (found, spots) = self.job.find(&search, &budgets, |it| it.sketch(&budgets))?;
            Some(
                self.caches_on_cpu(found.model.parents().map(|it| spots[it].executes))
                    .0,
            )
        };
        // A smaller budget can be enough because it moves caches off the GPUs, which is not what offload promises.
        let fewest = moved(MAX_BYTES)?;
        let is_enough = |bytes| moved(bytes).is_some_and(|moved| moved <= fewest);
        let (size, bytes) = as_pasted(least_budget(is_enough)?)?;
        let plan = self.plan(&search, &with(bytes))?;
        let (moved, all) = self.caches_on_cpu(plan.units().iter().map(|unit| unit.executes));
        let (name, key) = match tier {
            Place::Disk => ("offload to disk", "disk"),
            _ if has_gpus => ("offload to host memory", "cpu"),
            _ => ("more host memory", "cpu"),
        };
        let is_asked = !has_gpus || self.job.options.settings.compute_on_cpu;
        match moved {
            _ if moved == 0 || is_asked => Some(format!("{name}: {key}={size}")),
            // transformers would bring them back to a GPU.
            _ if moved == all || search.engine == Some(Engine::Transformers) => None,
            _ => Some(format!(
                "{name}, with {moved} of {all} layers computed on the CPU: {key}={size}"
            )),
        }
    }

    fn less_work(&self) -> Option<String> {
        let workload = self.job.options.effective_workload()?;
        let plans = |workload: Workload| {
            let demand = self.job.demand(Some(workload)).ok()?;
            self.plan(&self.job.search(&demand), self.budgets)
        };
        let batch = self.job.largest_batch().ok();
        let batch =
            batch.filter(|&batch| plans(workload.resized(batch, workload.length)).is_some());
        let length = self.job.longest_context().ok();
        let length =
            length.filter(|&length| plans(workload.resized(workload.batch, length)).is_some());
        Some(match (batch, length) {
            (None, None) => return None,
            (None, Some(length)) => {
                format!("less work: length {length} at batch {}", workload.batch)
            }
            (Some(batch), None) => {
                format!("less work: batch {batch} at length {}", workload.length)
            }
            (Some(batch), Some(length)) => format!("less work: batch {batch}, or length {length}"),
        })
    }

    fn no_headroom(&self) -> Option<String> {
        let without = Search {
            headroom: 0.0,
            ..*self.search
        };
        (self.search.headroom > 0.0 && self.plan(&without, self.budgets).is_some())
            .then(|| "a smaller headroom, or a workload in its place".to_owned())
    }

    fn no_pins(&self) -> Option<String> {
        let options = self.job.options.clone().device_map(DeviceMap::new());
        let job = Job::new(&options).ok()?;
        let search = job.search(self.search.demand);
        (search.pins != self.search.pins && job.plan(&search, self.budgets).ok()?.is_some())
            .then(|| "no device map".to_owned())
    }
}
