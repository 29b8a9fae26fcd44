//! The share of each model in a plan for several.

use std::collections::BTreeMap;

use super::{Placed, Plan};
use crate::error::{Result, refuse};
use crate::job::Job;
use crate::model::Model;
use crate::search::Spot;
use crate::{DeviceMap, Place, Planner};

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

    /// `rooms` has each model's share of the room for offloaded experts.
    pub(super) fn of_parts(
        all: &Planner,
        model: &Model,
        spots: &[Spot],
        rooms: Vec<BTreeMap<Place, u64>>,
    ) -> Result<Vec<(String, Self)>> {
        let (mut parts, mut first) = (Vec::new(), 0);
        for ((name, description), room_limits) in all.description.parts.iter().zip(rooms) {
            let options = Planner {
                description,
                room_limits,
                ..all.clone().device_map(DeviceMap::new())
            };
            let job = Job::new(&options)?;
            let demand = job.demand(options.effective_workload())?;
            let own = Placed::of(&job, model, spots, first);
            first += description.units.len();
            parts.push((
                name.clone(),
                Self::new(&job, &job.search(&demand), &options.budgets, &own)?,
            ));
        }
        Ok(parts)
    }
}
