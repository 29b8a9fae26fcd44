//! The share of each model in a plan for several.

use std::collections::BTreeMap;

use super::Plan;
use crate::error::{Result, refuse};
use crate::planner::Job;
use crate::search::Spot;
use crate::{DeviceMap, Place, Planner};

impl Plan {
    /// The plan of one of the models that were planned [together](crate::Description::together), for its loader to replay.
    pub fn part(&self, name: &str) -> Result<Self> {
        let names: Vec<_> = self.parts.iter().map(|(name, _)| name.as_str()).collect();
        match self.parts.iter().find(|(other, _)| other == name) {
            Some((_, plan)) => Ok(plan.clone()),
            None if names.is_empty() => refuse!("this plan is for one model; replay it as it is"),
            None => refuse!("this plan has no `{name}`; it has {}", names.join(", ")),
        }
    }

    pub(super) fn of_parts(all: &Planner, mut spots: &[Spot]) -> Result<Vec<(String, Self)>> {
        let mut parts = Vec::new();
        for (name, description) in &all.description.parts {
            let options = Planner {
                description,
                map: DeviceMap::new(),
                ..all.clone()
            };
            let job = Job::new(&options)?;
            let demand = job.demand(options.effective_workload())?;
            let own;
            (own, spots) = spots.split_at(description.units.len());
            parts.push((name.clone(), Self::new(&job, &job.search(&demand), own)?));
        }
        Ok(parts)
    }

    /// The search gives a device one room for offloaded weights, but each model has its own. So this plans again with
    /// less, until what is held back covers the others.
    pub(crate) fn with_room_for_each_part(options: &Planner) -> Result<Self> {
        let mut held_back = BTreeMap::<Place, u64>::new();
        loop {
            let mut lower = options.clone();
            for (&place, &bytes) in &held_back {
                if let Some(budget) = options.budgets.get(place) {
                    lower.budgets = lower.budgets.with(place, budget.saturating_sub(bytes));
                }
            }
            let (mut plan, mut is_covered) = (lower.search()?, true);
            for usage in plan.devices.iter_mut().filter(|_| !plan.parts.is_empty()) {
                let own = |(_, part): &(_, Self)| Some(part.device(usage.device)?.slots);
                let all: u64 = plan.parts.iter().filter_map(own).sum();
                let held = held_back.entry(usage.device).or_default();
                is_covered &= all <= usage.slots + *held;
                *held = all.saturating_sub(usage.slots).max(*held);
                usage.slots = all;
                usage.add_up();
                usage.budget = options.budgets.get(usage.device).unwrap_or(usage.peak);
            }
            if is_covered {
                return Ok(plan);
            }
        }
    }
}
