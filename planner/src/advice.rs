//! Explains why a model does not fit. Every remedy is planned before it is offered.

use crate::Usage;
use crate::budget::MAX_GPUS;
use crate::child::DECLARE_APART;
use crate::does_not_fit::Attempt;
use crate::grain::Grain;
use crate::job::Job;
use crate::search::account;
use crate::search::{Memo, Search, least};
use crate::size::MAX_BYTES;
use crate::{
    Bytes, DeviceMap, DoesNotFit, Engine, MaxMemory, Place, Plan, PlanError, Remedy, Workload,
    parse_size,
};

pub(crate) fn does_not_fit(job: &Job, search: &Search) -> PlanError {
    let budgets = &job.options.budgets;
    let finest = (job.at_grain(search, Grain::SpreadEachExpert))
        .or_else(|| job.at_grain(search, Grain::Spread))
        .unwrap_or(*search);
    let devices = account(&finest, budgets, &finest.closest(budgets));
    let fullest = devices
        .iter()
        .max_by_key(|device| (device.excess(), std::cmp::Reverse(device.device)))
        .cloned()
        .unwrap_or(Usage::empty(Place::Cpu));
    let mut obstacles = Vec::new();
    if let Some(too_large) = finest.too_large(budgets) {
        obstacles.push(too_large);
        let description = search.model.description;
        let has_children = description.units.iter().any(|it| !it.children.is_empty());
        if !description.assumed && !has_children && search.engine.is_none() {
            obstacles.push(format!(
                "a layer's children can go to other GPUs: {DECLARE_APART}"
            ));
        }
    }
    if search.training {
        obstacles.push("training cannot use offload".into());
    }
    let (adviser, memo) = (
        Adviser {
            job,
            search,
            budgets,
        },
        Memo::default(),
    );
    let remedies = [
        adviser.larger_gpus(),
        adviser.more_gpus(),
        adviser.offload(Place::Cpu, &memo),
        adviser.offload(Place::Disk, &memo),
        adviser.less_work(),
        adviser.in_chunks(),
        adviser.no_headroom(),
        adviser.no_pins(),
    ];
    let total = |bytes: fn(&Usage) -> u64| devices.iter().map(bytes).sum();
    PlanError::from(DoesNotFit {
        device: fullest.device,
        needs: fullest.peak,
        headroom: fullest.headroom,
        has: fullest.budget,
        remedies: remedies.into_iter().flatten().collect(),
        attempt: Attempt::Search {
            needs: total(|device| device.peak),
            weights: total(|device| device.weights),
            budgets: total(|device| if device.unlimited { 0 } else { device.budget }),
            workload: job.options.effective_workload(),
            obstacles,
        },
    })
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

/// The bytes that a size stands for once it is printed and pasted.
fn as_pasted(bytes: u64) -> Option<u64> {
    parse_size(&Bytes(bytes).as_budget()).ok()
}

fn only_gpus(ordinals: impl Iterator<Item = usize>, bytes: u64) -> MaxMemory {
    ordinals.fold(MaxMemory::new(), |budgets, gpu| budgets.gpu(gpu, bytes))
}

impl Adviser<'_, '_> {
    fn plan(&self, search: &Search, budgets: &MaxMemory) -> Option<Plan> {
        self.job.plan(search, budgets).ok()?
    }

    /// Keeps a remedy if its budgets give a plan.
    fn if_enough(&self, remedy: Remedy) -> Option<Remedy> {
        self.plan(self.search, &remedy.budgets(self.budgets)?)?;
        Some(remedy)
    }

    fn larger_gpus(&self) -> Option<Remedy> {
        let gpus = Vec::from_iter(self.budgets.gpus().map(|(gpu, _)| gpu));
        gpus.first()?;
        let bytes = as_pasted(least_budget(|bytes| {
            self.job
                .fits(self.search, &only_gpus(gpus.iter().copied(), bytes))
        })?)?;
        self.if_enough(Remedy::LargerGpus { gpus, bytes })
    }

    fn more_gpus(&self) -> Option<Remedy> {
        let (largest, budget) = self.budgets.gpus().max_by_key(|&(_, bytes)| bytes)?;
        let card = self.budgets.card(largest).cloned();
        let bytes = match &card {
            Some(card) if card.budget() == budget => budget,
            _ => as_pasted(budget)?,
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
        let count = least(from..most, fits) as usize;
        self.if_enough(Remedy::MoreGpus { count, bytes, card })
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

    fn offload(&self, tier: Place, memo: &Memo) -> Option<Remedy> {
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
        let bytes = as_pasted(least_budget(is_enough)?)?;
        let plan = self.plan(&search, &with(bytes))?;
        let (moved, all) = self.caches_on_cpu(plan.units().iter().map(|unit| unit.executes));
        if tier == Place::Cpu && !has_gpus {
            return Some(Remedy::MoreHostMemory { bytes });
        }
        let is_asked = !has_gpus || self.job.options.settings.compute_on_cpu;
        let layers_on_cpu = match moved {
            _ if moved == 0 || is_asked => None,
            // transformers would bring them back to a GPU.
            _ if moved == all || search.engine == Some(Engine::Transformers) => return None,
            _ => Some((moved, all)),
        };
        Some(Remedy::Offload {
            to: tier,
            bytes,
            layers_on_cpu,
        })
    }

    fn fits(&self, workload: Workload) -> bool {
        let demand = self.job.demand(Some(workload));
        demand.is_ok_and(|demand| self.plan(&self.job.search(&demand), self.budgets).is_some())
    }

    fn less_work(&self) -> Option<Remedy> {
        let workload = self.job.options.effective_workload()?;
        let if_it_fits =
            |batch, length| Some(workload.resized(batch, length)).filter(|less| self.fits(*less));
        let smaller_batch =
            (self.job.largest_batch().ok()).and_then(|it| if_it_fits(it, workload.length));
        let shorter_length =
            (self.job.longest_context().ok()).and_then(|it| if_it_fits(workload.batch, it));
        smaller_batch.or(shorter_length)?;
        Some(Remedy::LessWork {
            smaller_batch,
            shorter_length,
        })
    }

    /// Only a model with a cache can read chunks. Training, other engines and a profile refuse them.
    fn in_chunks(&self) -> Option<Remedy> {
        let (workload, tokens) = (self.job.options.effective_workload()?, Workload::CHUNK);
        let has_cache = self.search.demand.retained.iter().any(|&bytes| bytes > 0);
        (has_cache && workload.call_length() > tokens && self.fits(workload.in_chunks(tokens)))
            .then_some(Remedy::InChunks { tokens })
    }

    fn no_headroom(&self) -> Option<Remedy> {
        let without = Search {
            headroom: 0.0,
            ..*self.search
        };
        (self.search.headroom > 0.0 && self.plan(&without, self.budgets).is_some())
            .then_some(Remedy::NoHeadroom)
    }

    fn no_pins(&self) -> Option<Remedy> {
        let options = self.job.options.clone().device_map(DeviceMap::new());
        let job = Job::new(&options).ok()?;
        let search = job.search(self.search.demand);
        (search.pins != self.search.pins && job.plan(&search, self.budgets).ok()?.is_some())
            .then_some(Remedy::NoDeviceMap)
    }
}
