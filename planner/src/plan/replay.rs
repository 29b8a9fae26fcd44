//! Checks a stored plan against today's model and devices.

use std::collections::BTreeSet;

use super::{Estimate, Placement, Plan};
use crate::child::DECLARE_APART;
use crate::does_not_fit::Attempt;
use crate::error::{PlanError, Result, refuse};
use crate::job::Job;
use crate::paths::is_under;
use crate::search::{Spot, account};
use crate::{
    Bytes, Description, DeviceMap, DoesNotFit, MaxMemory, Place, Planner, Strategy, Usage,
};

impl Plan {
    pub(crate) fn replay(&self, planner: &Planner) -> Result<Self> {
        let description = planner.description;
        if description.parts.is_empty() && !self.parts.is_empty() {
            refuse!(
                "this plan is for several models; replay one, as in `plan.part({:?})?`",
                self.parts[0].0
            );
        }
        if description.plan_fingerprint(self.assumed) != self.fingerprint {
            refuse!(
                "the model has changed since this plan was made: {}; plan it again",
                self.difference(planner)
            );
        }
        // The plan's own budgets stand for the tiers that the caller does not limit.
        let mut budgets = MaxMemory::of_cards(planner.budgets.cards().or(self.cards()))
            .with_cards_of(&planner.budgets);
        for device in &self.devices {
            match planner.budgets.get(device.device) {
                Some(budget) => budgets = budgets.with(device.device, budget),
                None if device.device.gpu().is_some() && self.uses(device.device) => {
                    refuse!("the plan uses {}, which is not available", device.device)
                }
                None if device.unlimited || device.device.gpu().is_some() => {}
                None => budgets = budgets.with(device.device, device.budget),
            }
        }
        let mut options = Planner::new(description, budgets).strategy(self.strategy);
        options.settings.results_in_place = planner.settings.results_in_place;
        // This planner may know less of what the rest of each budget is kept free for.
        let rooms = self.devices.iter().map(|it| (it.device, it.expert_room));
        options.room_limits = rooms.collect();
        self.check_children(description)?;
        // Another release may have assumed another order.
        let names = description.units.iter().map(|unit| &unit.name);
        let same_units = description.assumed && names.eq(self.units.iter().map(|unit| &unit.name));
        if self.assumed && !same_units {
            options.settings.workload = planner.settings.workload.or(self.workload);
            options.settings.profile = planner.settings.profile.clone();
            return self.as_device_map(options);
        }
        let plan = self.recounted(&options)?;
        for device in plan.devices.iter().filter(|device| !device.unlimited) {
            let budget = options.budgets.get(device.device).unwrap_or(0);
            if device.peak > budget {
                let fits_another = planner
                    .budgets
                    .gpus()
                    .any(|(_, other)| other >= device.peak);
                let may_be_misnumbered =
                    plan.cards.is_none() && device.device.gpu().is_some() && fits_another;
                return Err(PlanError::from(DoesNotFit {
                    device: device.device,
                    needs: device.peak,
                    headroom: 0,
                    has: budget,
                    remedies: Vec::new(),
                    attempt: Attempt::Replay { may_be_misnumbered },
                }));
            }
        }
        Ok(plan)
    }

    /// Plans a model whose units are not this plan's, with every weight pinned to where this plan has it.
    fn as_device_map(&self, mut options: Planner) -> Result<Self> {
        let pin = |map: DeviceMap, (key, place)| map.pin(key, place);
        options.settings.map = self.device_map().fold(DeviceMap::new(), pin);
        let streams =
            |unit: &Placement| unit.stored != unit.executes && unit.executes != Place::Cpu;
        options.settings.compute_on_cpu = !self.units.iter().chain(self.children()).any(streams);
        // The map leaves no choice that is worth refusing unknown cards for.
        if self.strategy == Strategy::Fastest && options.budgets.unknown_usable_card().is_some() {
            options.settings.strategy = Strategy::Balanced;
        }
        let mut plan = options.plan()?;
        plan.strategy = self.strategy;
        if !options.budgets.has_cards() {
            plan.estimate.clone_from(&self.estimate);
        }
        Ok(plan)
    }

    /// Refuses a plan that places weights apart from their unit, if the model declares no child that has them.
    fn check_children(&self, description: &Description) -> Result<()> {
        let is_declared = |name: &str| {
            description.units.iter().any(|unit| {
                let mut children = unit.children.iter();
                children.any(|it| it.name == name || it.list().is_some_and(|(list, _)| list == name))
                    // The units of a bare checkpoint may be smaller than the model's, or larger.
                    || (self.assumed && unit.weights().any(|it| {
                        is_under(&it.key, name) && (it.child.is_some() || is_under(&unit.name, name))
                    }))
            })
        };
        match self.children().find(|child| !is_declared(&child.name)) {
            Some(child) => refuse!(
                "the plan places `{}` apart from its layer, and the model declares no such child; \
                 to let children be placed, {DECLARE_APART}, or else plan again with `--whole-layers`",
                child.name
            ),
            None => Ok(()),
        }
    }

    fn uses(&self, place: Place) -> bool {
        (self.units.iter().chain(self.children())).any(|unit| unit.executes == place)
    }

    /// This plan, checked for edits, with the buffers that the model has today.
    fn recounted(&self, options: &Planner) -> Result<Self> {
        let job = Job::new(options)?;
        let edited = || {
            PlanError::invalid(
                "the plan was edited, or the model no longer allows it; plan again, \
                 or pass the file as a device map",
            )
        };
        if self.units.len() != job.model.len() {
            return Err(edited());
        }
        let (placed, demand) = (self.placed(&job), job.demand(None)?);
        let (search, spots) = (placed.search(&job.search(&demand)), &placed.spots);
        let model = search.model;
        let valid = |(piece, spot): (usize, &Spot)| {
            let streams = match spot.stored {
                Place::Gpu(_) => false,
                Place::Cpu => model.streamable[piece],
                Place::Disk => model.can_wait_on_disk(piece),
            };
            spot.executes != Place::Disk && (spot.stored == spot.executes || streams)
        };
        let is_together = |run: &Vec<usize>| {
            run.iter()
                .all(|&it| spots[it].executes == spots[run[0]].executes)
        };
        if !spots.iter().enumerate().all(valid) || !model.runs.iter().all(is_together) {
            return Err(edited());
        }
        let fresh = Self::new(&job, &job.search(&demand), &options.budgets, &placed)?;
        let listed = |usage: &Usage| self.device(usage.device).is_some();
        // A tool that rewrites JSON may have sorted the keys.
        let sorted = |plan: &Self| plan.device_map.0.iter().cloned().collect::<BTreeSet<_>>();
        if sorted(&fresh) != sorted(self)
            || fresh.units != self.units
            || !fresh.devices.iter().all(listed)
        {
            return Err(edited());
        }
        let mut plan = self.clone();
        plan.cards.clone_from(&fresh.cards);
        // The stored estimate names the cards that it is for, so it stands until others are known.
        let is_same = |(gpu, _)| {
            let stored = self
                .time_on(Place::Gpu(gpu))
                .and_then(|time| time.card.clone());
            stored == options.budgets.card(gpu).map(ToString::to_string)
        };
        if options.budgets.has_cards() && !options.budgets.gpus().all(is_same) {
            let mut options = options.clone();
            options.settings.workload = self.workload.filter(|it| it.check(None).is_ok());
            plan.estimate = Estimate::new(&Job::new(&options)?, &search, &options.budgets, spots);
        }
        let least = account(&search, &options.budgets, spots);
        for device in &mut plan.devices {
            let now = fresh.device(device.device);
            (device.weights, device.buffers, device.slots) =
                now.map_or((0, 0, 0), |now| (now.weights, now.buffers, now.slots));
            device.add_up();
            // The room for experts is what was left over, so it gives way before the plan is refused.
            let least = least.iter().find(|it| it.device == device.device);
            let budget = options.budgets.get(device.device).unwrap_or(u64::MAX);
            let over = device
                .peak
                .saturating_add(device.headroom)
                .saturating_sub(budget);
            device.expert_room =
                (device.expert_room.saturating_sub(over)).max(least.map_or(0, |it| it.expert_room));
            device.add_up();
        }
        Ok(plan)
    }

    fn difference(&self, planner: &Planner) -> String {
        let units = &planner.description.units;
        if self.assumed {
            return "the checkpoint's tensors have other names or shapes".into();
        }
        if units.len() != self.units.len() {
            return format!(
                "it had {} units and now has {}",
                self.units.len(),
                units.len()
            );
        }
        for (then, now) in self.units.iter().zip(units) {
            let bytes = now.weight_bytes();
            if then.name != now.name {
                return format!("`{}` is where `{}` was", now.name, then.name);
            } else if then.weights != bytes {
                return format!(
                    "`{}` was {} and is now {}",
                    now.name,
                    Bytes(then.weights),
                    Bytes(bytes)
                );
            }
        }
        "its weights have other names or shapes, or its units other boundaries".into()
    }
}
