//! The memory that loaded models will need and do not hold yet, so that the next load leaves it free.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, Weak};

use shardable_planner::{MaxMemory, Place, Plan, Usage};

use crate::hardware::{self, Numbering};
use crate::sync::lock;

static LOADED: Mutex<Vec<Weak<Reservation>>> = Mutex::new(Vec::new());

/// One loaded model's needs on each device, under CUDA's numbers. Later loads leave room for them until this is
/// dropped.
pub(super) struct Reservation(Vec<Usage>);

impl Reservation {
    pub fn new(mut devices: Vec<Usage>, numbering: &Numbering) -> Arc<Self> {
        devices.retain_mut(|usage| {
            let place = numbering.in_cuda(usage.device);
            place.map(|place| usage.device = place).is_ok()
        });
        let (reservation, mut loaded) = (Arc::new(Self(devices)), lock(&LOADED));
        loaded.retain(|other| other.strong_count() > 0);
        loaded.push(Arc::downgrade(&reservation));
        reservation
    }
}

/// What the loaded models need on one device.
#[derive(Default)]
struct Needs {
    /// Caches, room for offload, and the state of training.
    lasting: u64,
    /// The sum of all the models' working memory. The next field has that of the most demanding model.
    activations: u64,
    largest_activations: u64,
    /// The largest headroom of any model. Headroom is for unstated work, so the models share it.
    headroom: u64,
}

impl Needs {
    fn all(&self) -> u64 {
        self.lasting + self.activations + self.headroom
    }
}

pub(super) struct Reserved(BTreeMap<Place, Needs>);

impl Reserved {
    pub fn now() -> Self {
        let mut all = BTreeMap::<_, Needs>::new();
        for loaded in lock(&LOADED).iter().filter_map(Weak::upgrade) {
            for usage in loaded.0.iter().filter(|it| it.peak > 0) {
                let needs = all.entry(usage.device).or_default();
                needs.lasting += usage.retained + usage.slots + usage.training_state;
                needs.activations += usage.activations;
                needs.largest_activations = needs.largest_activations.max(usage.activations);
                needs.headroom = needs.headroom.max(usage.headroom);
            }
        }
        Self(all)
    }

    /// What is left of the free memory for a new plan. All the models can then run at once.
    pub fn taken_from(&self, free: MaxMemory) -> MaxMemory {
        self.0.iter().fold(free, |free, (place, needs)| {
            match (
                place,
                free.get(*place)
                    .map(|bytes| bytes.saturating_sub(needs.all())),
            ) {
                (Place::Gpu(gpu), Some(left)) => free.gpu(*gpu, left),
                (Place::Cpu, Some(left)) => free.cpu(left),
                _ => free,
            }
        })
    }

    /// Smaller budgets to plan with, if `plan` and the loaded models would not fit even when they take turns to run.
    pub fn lower_budgets(&self, plan: &Plan, budgets: &MaxMemory) -> Option<MaxMemory> {
        let numbering = Numbering::new(plan.cards());
        let stated = |needs: &&Needs| needs.lasting + needs.activations > 0;
        let shared = |gpu: usize| match numbering.in_cuda(Place::Gpu(gpu)) {
            Ok(place @ Place::Gpu(ordinal)) => Some((ordinal, self.0.get(&place).filter(stated)?)),
            _ => None,
        };
        if !budgets.gpus().any(|(gpu, _)| shared(gpu).is_some()) {
            return None;
        }
        let (mut lower, mut is_crowded) = (budgets.clone(), false);
        for (gpu, budget) in budgets.gpus() {
            let Some((ordinal, needs)) = shared(gpu) else {
                continue;
            };
            let left = hardware::free_on(ordinal)
                .saturating_sub(needs.lasting + needs.largest_activations);
            is_crowded |= plan.device(Place::Gpu(gpu)).is_some_and(|own| {
                own.peak - own.activations.min(needs.largest_activations) > left
            });
            lower = lower.gpu(gpu, budget.min(left));
        }
        is_crowded.then_some(lower)
    }

    /// The bytes that are kept on each device where any are.
    pub fn on_each_device(&self) -> Vec<(Place, u64)> {
        let each = self.0.iter().map(|(place, needs)| (*place, needs.all()));
        each.filter(|(_, bytes)| *bytes > 0).collect()
    }
}
