//! From a search to a plan.

use crate::error::Result;
use crate::job::Job;
use crate::map::completed;
use crate::search::{Search, Spot};
use crate::timing::Timing;
use crate::{Engine, MaxMemory, Plan, Strategy, Ties};

impl Job<'_> {
    /// The best plan, or `None` if none fits.
    pub fn plan(&self, search: &Search, budgets: &MaxMemory) -> Result<Option<Plan>> {
        // Advice tries other GPUs, whose cards are not known, and asks only whether the model fits.
        let spots = match search.strategy == Strategy::Fastest && can_time(budgets) {
            true => self.fastest(search, budgets, &Timing::new(self, budgets)),
            false => self.place(search, budgets, |search| search.run(budgets)),
        };
        let Some(spots) = spots else {
            return Ok(None);
        };
        // transformers runs what it offloads on a GPU, so a unit that fits none would take all the others with it.
        let is_all_off = spots.iter().all(|spot| spot.stored.gpu().is_none());
        let wants_gpus =
            budgets.gpus().any(|(_, budget)| budget > 0) && search.pins.contains(&None);
        if search.engine == Some(Engine::Transformers) && is_all_off && wants_gpus {
            return Ok(None);
        }
        let plan = Plan::new(self, search, budgets, &spots)?;
        if let Some(engine) = search.engine {
            engine.check_plan(&plan)?;
        }
        Ok(Some(plan))
    }

    /// Has the plan say so if the quickest placement is much quicker.
    pub fn compare_with_fastest(&self, search: &Search, plan: &mut Plan) {
        let budgets = &self.options.budgets;
        if can_time(budgets) && search.pins.contains(&None) {
            let timing = Timing::new(self, budgets);
            if let Some(fastest) = self.fastest(search, budgets, &timing) {
                plan.compare_with(&timing, &fastest);
            }
        }
    }

    fn fastest(&self, search: &Search, budgets: &MaxMemory, timing: &Timing) -> Option<Vec<Spot>> {
        self.place(search, budgets, |search| search.fastest(budgets, timing))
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
            completed(search.pins, &self.model, budgets).filter(|_| may_part_ties && !is_pipeline);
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
    budgets.has_cards() && budgets.unknown_card(budgets.usable_gpus()).is_none()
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
