//! From a search to a plan.

use super::placed::Placed;
use crate::error::Result;
use crate::grain::Found;
use crate::job::Job;
use crate::map::completed;
use crate::search::{Search, Spot};
use crate::timing::Timing;
use crate::{Engine, MaxMemory, Plan, Strategy, Ties};

impl<'a> Job<'a> {
    /// The best plan, or `None` if none fits.
    pub fn plan(&self, search: &Search, budgets: &MaxMemory) -> Result<Option<Plan>> {
        // Advice tries other GPUs, whose cards are not known, and asks only whether the model fits.
        let by_time = search.strategy == Strategy::Fastest && can_time(budgets);
        let Some(placed) = self.best(search, budgets, by_time) else {
            return Ok(None);
        };
        // transformers runs what it offloads on a GPU, so a unit that fits none would take all the others with it.
        let is_all_off = placed.spots.iter().all(|spot| spot.stored.gpu().is_none());
        let wants_gpus = budgets.usable_gpus().next().is_some() && search.pins.contains(&None);
        if search.engine == Some(Engine::Transformers) && is_all_off && wants_gpus {
            return Ok(None);
        }
        let plan = Plan::new(self, search, budgets, &placed)?;
        if let Some(engine) = search.engine {
            engine.check_plan(&plan)?;
        }
        Ok(Some(plan))
    }

    /// Has the plan say so if another strategy, or computing its experts on the CPU, is much quicker.
    pub fn compare_with_others(&self, search: &Search, plan: &mut Plan) {
        let budgets = &self.options.budgets;
        if !can_time(budgets) {
            return;
        }
        let own = plan.placed(self);
        let mut compare = |name: &str, other: Option<Placed>| {
            if let Some(other) = other {
                let time = self.time(&own.search(search), budgets, &own.spots);
                let timing = Timing::new(self, &other.search(search), budgets);
                plan.compare_with(name, time, &timing, &other.spots);
            }
        };
        if search.strategy == Strategy::Auto && search.pins.contains(&None) {
            compare("The strategy `fastest`", self.best(search, budgets, true));
        }
        let rooms = own.search(search).rooms(&own.spots);
        if rooms
            .iter()
            .flatten()
            .any(|(place, _)| place.gpu().is_some())
        {
            let on_cpu = Search {
                compute_on_cpu: true,
                ..*search
            };
            compare(
                "Computing offloaded experts on the CPU",
                self.best(&on_cpu, budgets, false),
            );
        }
    }

    fn time(&self, search: &Search, budgets: &MaxMemory, spots: &[Spot]) -> f64 {
        let timing = Timing::new(self, search, budgets);
        timing.total(timing.of(spots))
    }

    fn best(&self, search: &Search, budgets: &MaxMemory, by_time: bool) -> Option<Placed<'a>> {
        let run = |search: &Search| {
            let timing = by_time.then(|| Timing::new(self, search, budgets));
            self.place(search, budgets, |search| match &timing {
                Some(timing) => search.fastest(budgets, timing),
                None => search.run(budgets),
            })
        };
        let (mut found, mut spots) = self.find(search, budgets, run)?;
        // Whole layers stream while others compute, which can be quicker if a call uses all their experts.
        if by_time
            && found.grain != search.grain
            && let Some(whole) = run(search)
            && self.time(search, budgets, &whole) < self.time(&found, budgets, &spots)
        {
            (found, spots) = (*search, whole);
        }
        Some(self.with_fewest_cuts((found, spots), budgets, run))
    }

    /// A search that spreads children cuts a layer wherever that evens the GPUs out. This mends those that fit whole.
    fn with_fewest_cuts(
        &self,
        (search, spots): Found,
        budgets: &MaxMemory,
        run: impl Fn(&Search) -> Option<Vec<Spot>>,
    ) -> Placed<'a> {
        let mut placed = Placed::of(self, search.model, &spots, 0);
        if !search.grain.spreads() {
            return placed;
        }
        let (units, mut others) = (&self.options.description.units, placed.cut_units());
        let fits_a_gpu = |&unit: &usize| {
            budgets
                .gpus()
                .any(|(_, it)| it >= units[unit].weight_bytes())
        };
        for mended in others.clone().into_iter().filter(fits_a_gpu) {
            let cut = self.cut(search.grain, |unit| {
                unit != mended && others.binary_search(&unit).is_ok()
            });
            if let Some(spots) = run(&cut.search(&search, search.grain)) {
                placed = Placed::of(self, &cut.model, &spots, 0);
                others = placed.cut_units();
            }
        }
        placed
    }

    /// Runs a search with the pins that a device map implies, or failing that with those that it states.
    fn place(
        &self,
        search: &Search,
        budgets: &MaxMemory,
        run: impl Fn(&Search) -> Option<Vec<Spot>>,
    ) -> Option<Vec<Spot>> {
        let may_part_ties =
            search.ties != Ties::OneCopy || self.model.tied_to == self.model.bound_to;
        let is_pipeline = search.engine.is_some_and(Engine::is_pipeline);
        let completed =
            completed(search.pins, search.model, budgets).filter(|_| may_part_ties && !is_pipeline);
        let spots = completed.and_then(|pins| {
            run(&Search {
                pins: &pins,
                ..*search
            })
        });
        spots.or_else(|| run(search))
    }
}

/// Whether the card of every GPU that a plan may use is known.
fn can_time(budgets: &MaxMemory) -> bool {
    budgets.has_cards() && budgets.unknown_usable_card().is_none()
}

impl Engine {
    /// Refuses a plan that a device map has made impossible to export.
    fn check_plan(self, plan: &Plan) -> Result<()> {
        match self {
            Self::Transformers => Ok(()),
            Self::Vllm => plan.to_vllm().map(drop),
            Self::LlamaCpp => plan.to_llama_cpp().map(drop),
        }
    }
}
