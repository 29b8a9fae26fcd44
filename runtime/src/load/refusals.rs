//! Refuses loads that would silently go wrong: the model bypasses the loader or mishandles a weight's scales, or its
//! code cannot follow the plan.

use std::collections::{HashMap, HashSet};

use shardable_checkpoint::Checkpoint;
use shardable_planner::Place;

use crate::error::{Error, Result};
use crate::survey::{Claim, Form, PathSegment, PlannedUnit, Survey};
use crate::uses::asks_device_kind;
use crate::visit::short_name;
use crate::weights::unread_scales;

pub(super) fn check_reads(survey: &Survey, checkpoint: &Checkpoint) -> Result<()> {
    if checkpoint.gguf().is_some() && survey.requests.is_empty() {
        return Err(Error::refused(
            "the constructor read no weight through the loader: give it `shardable::gguf::Gguf::of(&vb)` in place of \
             the file, and run `cargo shard-lint --fix` on the crate that reads it, or `adopt` if that is a dependency",
        ));
    }
    let mut read: HashSet<_> = survey.requests.iter().map(|it| it.name.as_str()).collect();
    if let Some(scales) = survey
        .scaled
        .values()
        .filter(|it| read.contains(it.as_str()))
        .min()
    {
        return Err(Error::refused(format!(
            "the model reads `{scales}`, which `shardable::nn::Linear` has already applied: leave it to the layer"
        )));
    }
    read.extend(survey.scaled.values().map(String::as_str));
    match unread_scales(checkpoint, &read)[..] {
        [] => Ok(()),
        [(weight, scales), ref others @ ..] => Err(Error::refused(format!(
            "`{weight}` is quantized, and its values would be wrong without `{scales}`, which the model does not \
             read{}. `shardable::nn::linear` applies the scales of 8-bit floats: \
             use it in place of candle-nn's, or use \
             a checkpoint that is not quantized",
            match others.len() {
                0 => String::new(),
                count => format!("; the same holds for {count} more"),
            }
        ))),
    }
}

pub(super) fn check(survey: &Survey, planned: &[PlannedUnit]) -> Result<()> {
    each_unit_can_be_found(survey, planned)?;
    kernels_exist(survey, planned)?;
    device_kinds_agree(survey, planned)
}

/// candle's fused kernels for experts fail or panic on the CPU, at the first token.
fn kernels_exist(survey: &Survey, planned: &[PlannedUnit]) -> Result<()> {
    let on_cpu = survey
        .units
        .iter()
        .zip(planned)
        .filter(|(_, placed)| placed.executes == Place::Cpu);
    for (unit, placed) in on_cpu {
        let is_kept = |claim: &Claim| survey.requests[claim.request].form == Form::Kept;
        let keeps_blocks = !unit.part.quantized.is_empty() || unit.claims.iter().any(is_kept);
        // Our own `QMatMul` has a method of that name too, which runs anywhere.
        if let Some(kernel) = unit
            .part
            .gpu_kernel
            .filter(|it| *it != "indexed_moe_forward" || keeps_blocks)
        {
            return Err(Error::refused(format!(
                "the plan computes `{}` on the CPU, and it calls candle's `{kernel}`, which needs a GPU: run \
                 `cargo shard-lint --fix` on its crate, or `adopt` if that is a dependency, or keep it on a GPU",
                placed.name
            )));
        }
    }
    Ok(())
}

fn each_unit_can_be_found(survey: &Survey, planned: &[PlannedUnit]) -> Result<()> {
    let is_spread = planned
        .windows(2)
        .any(|pair| pair[0].executes != pair[1].executes);
    let mut parts = survey.units.iter().map(|unit| &unit.part);
    match parts.find(|part| part.device.is_none() && part.identities.is_empty()) {
        Some(hidden) if is_spread => Err(Error::refused(format!(
            "`{}` hides all its weights, so a call cannot tell which device it is on: use the layers of \
             `shardable::nn`, put it in a whole struct that has a `Device` field, or keep its owner whole",
            hidden.path
        ))),
        _ => Ok(()),
    }
}

/// A type that leaves out a mask because its own device is a CPU would do so for layers on a GPU too, and silently.
fn device_kinds_agree(survey: &Survey, planned: &[PlannedUnit]) -> Result<()> {
    let mut first_under = HashMap::new();
    for (unit, placed) in survey
        .units
        .iter()
        .zip(planned)
        .filter(|(unit, _)| unit.host.is_none())
    {
        for step in &unit.part.steps {
            let PathSegment::Owner(owner) = *step else {
                continue;
            };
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
