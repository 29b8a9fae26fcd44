//! The share of each model in a plan for several.

use super::Plan;
use crate::error::{Result, refuse};
use crate::job::Job;
use crate::search::Spot;
use crate::{DeviceMap, Planner};

impl Plan {
    /// The plan of one of the models that were planned [together](crate::Description::together), for its loader to
    /// replay.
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
                ..all.clone().device_map(DeviceMap::new())
            };
            let job = Job::new(&options)?;
            let demand = job.demand(options.effective_workload())?;
            let own;
            (own, spots) = spots.split_at(description.units.len());
            parts.push((
                name.clone(),
                Self::new(&job, &job.search(&demand), &options.budgets, own)?,
            ));
        }
        Ok(parts)
    }
}
