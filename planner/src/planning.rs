//! The questions that a planner answers.

use crate::error::{Result, refuse};
use crate::job::Job;
use crate::{DeviceMap, Engine, MaxMemory, Plan, Planner, Strategy, Workload, advice};

impl Planner<'_> {
    /// The best plan. If none fits, the error says by how much, and what would.
    pub fn plan(&self) -> Result<Plan> {
        let job = Job::new(self)?;
        if self.settings.strategy == Strategy::Fastest
            && let Some(cause) = self.budgets.unknown_usable_card()
        {
            refuse!("the strategy `fastest` needs the speed of every GPU, but {cause}");
        }
        if self.settings.engine.is_some_and(Engine::is_pipeline)
            && self.effective_workload().is_none()
        {
            let workload = Workload::inference(1, job.default_context());
            return self.clone().workload(workload).plan();
        }
        let demand = job.demand(self.effective_workload())?;
        let search = job.search(&demand);
        let Some(mut plan) = job.plan(&search, &self.budgets)? else {
            return Err(advice::does_not_fit(&job, &search));
        };
        job.compare_with_others(&search, &mut plan);
        Ok(plan)
    }

    /// The largest batch for which [`plan`](Self::plan) succeeds at the workload's length, or zero.
    pub fn largest_batch(&self) -> Result<usize> {
        Job::new(self)?.largest_batch()
    }

    /// The longest context for which [`plan`](Self::plan) succeeds at the workload's batch, or zero. It is at most the
    /// limit in the model's config.
    pub fn longest_context(&self) -> Result<usize> {
        Job::new(self)?.longest_context()
    }

    /// Those of a plan's [notes](Plan::notes) which say that the model may fail although the plan fits.
    #[doc(hidden)]
    pub fn warnings(&self, plan: &Plan) -> Result<Vec<String>> {
        let mut warnings = Job::new(self)?.demand(plan.workload())?.warnings;
        warnings.extend(crate::plan::beyond_limit(self.description, plan.workload()));
        Ok(warnings)
    }

    /// A GPU that could hold by itself what `plan` spreads over several, unless a map or `fastest` asked for that.
    #[doc(hidden)]
    pub fn one_gpu_instead_of(&self, plan: &Plan) -> Option<usize> {
        let mut gpus = plan.units().iter().filter_map(|unit| unit.executes.gpu());
        let first = gpus.next()?;
        let (gpu, budget) =
            (self.budgets.gpus()).min_by_key(|&(_, budget)| std::cmp::Reverse(budget))?;
        let on_gpus = plan
            .devices()
            .iter()
            .filter(|usage| usage.device.gpu().is_some());
        // Copies of tied weights aside, no GPU can hold what is more than twice its size.
        let is_hopeless = on_gpus.map(|usage| usage.weights).sum::<u64>() / 2 > budget;
        let is_asked =
            self.settings.map != DeviceMap::new() || self.settings.strategy == Strategy::Fastest;
        if is_hopeless || is_asked || gpus.all(|other| other == first) {
            return None;
        }
        let job = Job::new(self).ok()?;
        let demand = job.demand(plan.workload()).ok()?;
        let alone = MaxMemory::new().gpu(gpu, budget);
        let keeps_the_rest = demand
            .fixed
            .is_none_or(|(place, _)| alone.get(place).is_some());
        (keeps_the_rest && job.search(&demand).fits(&alone)).then_some(gpu)
    }

    /// Checks that a stored plan is for this model and fits these budgets, and returns it.
    ///
    /// A plan made from the bare checkpoint is accepted if the checkpoint is the same and the plan
    /// cuts nothing that the model keeps whole. If these budgets name other cards, the speed is estimated for those.
    pub fn replay(&self, plan: &Plan) -> Result<Plan> {
        plan.replay(self)
    }
}
