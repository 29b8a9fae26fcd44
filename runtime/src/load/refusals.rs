//! Plans that fit, but that the model's code cannot follow.

use std::collections::HashMap;

use shardable_planner::{Place, Plan};

use crate::error::{Error, Result};
use crate::survey::{Step, Survey};
use crate::uses::asks_device_kind;
use crate::visit::short_name;

pub(super) fn check(survey: &Survey, plan: &Plan) -> Result<()> {
    each_unit_can_be_found(survey, plan)?;
    device_kinds_agree(survey, plan)
}

fn each_unit_can_be_found(survey: &Survey, plan: &Plan) -> Result<()> {
    let is_spread = plan
        .units()
        .windows(2)
        .any(|pair| pair[0].executes != pair[1].executes);
    let mut parts = survey.units.iter().map(|unit| &unit.part);
    match parts.find(|part| part.device.is_none() && part.identities.is_empty()) {
        Some(blind) if is_spread => Err(Error::refused(format!(
            "`{}` hides all its weights, so a call cannot tell which device it is on: use the layers of \
             `shardable::nn`, put it in a whole struct that has a `Device` field, or keep its owner whole",
            blind.path
        ))),
        _ => Ok(()),
    }
}

/// A type that leaves out a mask because its own device is a CPU would do so for layers on a GPU too, and silently.
fn device_kinds_agree(survey: &Survey, plan: &Plan) -> Result<()> {
    let mut first_under = HashMap::new();
    for (unit, placed) in survey.units.iter().zip(plan.units()) {
        for step in &unit.part.steps {
            let Step::Owner(owner) = *step else { continue };
            let first = *first_under.entry(owner).or_insert(placed);
            if (first.executes == Place::Cpu) != (placed.executes == Place::Cpu)
                && asks_device_kind(owner)
            {
                return Err(Error::refused(format!(
                    "`{}` asks one device whether it is a CPU, and acts on that for all its layers, but the plan \
                     computes `{}` on {} and `{}` on {}: stream offloaded layers to a GPU instead of computing them \
                     on the CPU, or make each layer ask the device of its own input",
                    short_name(owner),
                    first.name,
                    first.executes,
                    placed.name,
                    placed.executes
                )));
            }
        }
    }
    Ok(())
}
