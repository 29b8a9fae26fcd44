//! Enters a loaded model's units in the table that routed calls consult.

use std::any::type_name;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use candle_core::{Tensor, bail};
use shardable_planner::Place;

use super::build::Job;
use crate::Shardable;
use crate::call::line::Line;
use crate::call::model::{Draws, Model, Observer, Outline};
use crate::call::registry::{LoadedUnit, Mark, Registration};
use crate::error::Result;
use crate::internals::storage_address;
use crate::nn::has_fused_kernel;
use crate::offload::Pieces;
use crate::survey::{Cursor, Part, dotted, parts_of};
use crate::visit::{Identity, Node, Role, Visitor};

pub(super) fn register<M: Shardable>(
    model: &mut M,
    job: &Job,
    leaves_results: bool,
    observer: Option<Observer>,
) -> Result<Registration> {
    let Job {
        survey,
        placement,
        streaming,
        ..
    } = job;
    let mut parts = parts_of(model);
    let anonymous: HashSet<_> = own_marks(&parts)
        .into_iter()
        .filter(|(_, ids)| ids.is_empty())
        .map(|(path, _)| path)
        .collect();
    if !anonymous.is_empty() {
        model.__visit_mut(&mut Alias {
            cursor: Cursor::default(),
            anonymous,
            wanted: 0,
        });
        parts = parts_of(model);
    }
    let planned: HashMap<_, _> = survey
        .units
        .iter()
        .enumerate()
        .map(|(index, unit)| (&unit.part.path, index))
        .collect();
    // Each host comes before its children.
    let cut = |mut part: Part| {
        let children = part.cut(|_, child| planned.contains_key(&child.path));
        [part].into_iter().chain(children.into_values())
    };
    let parts: Vec<_> = parts.into_iter().flat_map(cut).collect();
    let mut ids = own_marks(&parts);
    let mut hidden = hidden_marks(&parts);
    let is_resident = |part: &&Part| {
        planned
            .get(&part.path)
            .is_none_or(|unit| streaming.pager(*unit).is_none())
    };
    let resident = parts.iter().filter(is_resident).flat_map(Part::shown);
    let mut draws = Draws::Nowhere;
    model.__visit(&mut draws);
    let units: Vec<_> = (0..survey.units.len())
        .filter(|unit| survey.units[*unit].host.is_none())
        .collect();
    let is_tied_head = |part: &Part, unit: usize| {
        let is_before = |other: &&Part| {
            planned.get(&other.path).is_some_and(|other| *other < unit) && is_resident(other)
        };
        let is_tied = |tensor: &Tensor| {
            let mut earlier = parts.iter().filter(is_before).flat_map(Part::shown);
            earlier.any(|other| storage_address(other) == storage_address(tensor))
        };
        let previous = units
            .binary_search(&unit)
            .ok()
            .and_then(|at| at.checked_sub(1));
        previous.is_some_and(|at| {
            !placement
                .device(units[at])
                .same_device(placement.device(unit))
        }) && is_resident(&part)
            && part.position().is_none()
            && part.shown().any(is_tied)
    };
    // Under offload, passes should keep in step instead, so that one upload serves them all.
    let line = Line::new(units.iter().map(|unit| placement.device(*unit)))
        .filter(|_| units.iter().all(|unit| streaming.pager(*unit).is_none()));
    // What a child computes on the CPU comes back, so no other code sees it there.
    let has_cpu = units.iter().any(|unit| placement.device(*unit).is_cpu());
    let outline = Outline {
        line,
        units: survey.units.len(),
        devices: placement
            .devices()
            .map(|(_, device)| device.clone())
            .filter(|device| has_cpu || !device.is_cpu())
            .collect(),
        first_device: placement.device(0).clone(),
        leaves_results,
        draws,
        observer,
    };
    let model = Arc::new(Model::new(outline, resident));
    let mut loaded: HashMap<usize, Arc<LoadedUnit>> = HashMap::new();
    let mut entries = Vec::new();
    for part in &parts {
        let own = planned.get(&part.path).copied();
        let Some(beside) = own.or_else(|| survey.followers.get(&part.path).copied()) else {
            continue;
        };
        let tensors = ids.remove(&part.path).into_iter().flatten();
        let hidden = hidden
            .remove(part.path.as_str())
            .into_iter()
            .flatten()
            .map(Mark::Hidden);
        let in_file = part
            .quantized
            .iter()
            .filter_map(|blocks| blocks.mapped.as_ref());
        let in_file = in_file.filter(|_| survey.units[beside].fused.is_some());
        let marks = tensors
            .chain(hidden)
            .chain(in_file.map(|weight| Mark::InFile(weight.identity())));
        let is_tied_head = own.is_some_and(|unit| is_tied_head(part, unit));
        let unit = LoadedUnit {
            planned: own.map(|index| (index, placement.units[index].name.clone())),
            device: placement.device(beside).clone(),
            position: part.position(),
            is_element: part.is_element(),
            has_moved: false.into(),
            borrows: !survey.units[beside].borrowed.is_empty(),
            is_tied_head,
            may_run_aside: is_tied_head
                && draws == Draws::Nowhere
                && survey.units[beside].is_only_called
                && is_frozen_linear(part),
            pager: own.and_then(|index| streaming.pager(index)),
            host: own.and_then(|index| loaded.get(&survey.units[index].host?).cloned()),
            whole: part.whole.filter(|_| survey.units[beside].fused.is_none()),
            pieces: own.map_or(Ok(None), |index| {
                pieces_of(part, index, job).map_err(|error| placement.failure(index, error))
            })?,
            model: model.clone(),
        };
        let unit = Arc::new(unit);
        loaded.extend(own.map(|index| (index, unit.clone())));
        entries.extend(marks.map(|mark| (mark, unit.clone())));
    }
    Ok(Registration::new(entries))
}

/// The way of a fused weight to its GPU, if it goes there expert by expert.
fn pieces_of(part: &Part, unit: usize, job: &Job) -> candle_core::Result<Option<Pieces>> {
    let planned = &job.placement.units[unit];
    let device = job.placement.device_at(planned.executes);
    let in_file = part
        .quantized
        .iter()
        .find_map(|blocks| blocks.mapped.as_ref());
    let pieces = match (in_file, part.shown().next()) {
        _ if !planned.is_in_pieces => return Ok(None),
        (Some(weight), _) => {
            let max_pinned = Some(job.source.max_pinned).filter(|_| planned.stored == Place::Cpu);
            Pieces::of_file(weight, device, max_pinned, !has_fused_kernel(weight.dtype))?
        }
        (_, Some(weight)) => Pieces::of_tensor(weight, device)?,
        _ => bail!("its weight is not the one that the plan was made for"),
    };
    match job.streaming.pager(unit) {
        Some(pager) => pieces.paged_by(pager, unit, &planned.name).map(Some),
        None => pieces.resident().map(Some),
    }
}

/// Whether a part is a frozen `Linear`, candle's or ours. Any other might compute on its weight's stream, or keep what
/// it is given.
fn is_frozen_linear(part: &Part) -> bool {
    let names = [
        type_name::<candle_nn::Linear>(),
        type_name::<crate::nn::Linear>(),
    ];
    part.whole.is_some_and(|whole| names.contains(&whole))
        && part.shown().all(|tensor| !tensor.track_op())
        && part.tensors.len() <= 2
        && part.quantized.is_empty()
}

/// For each part, the closures and opaque values that identify it: those that no other part holds. A part that has none
/// of its own, and shows no device, is identified by the ones that it shares.
///
/// A closure that several parts share comes from one run of the constructor, so they are on one device.
fn hidden_marks(parts: &[Part]) -> HashMap<&str, Vec<Identity>> {
    let mut holders: HashMap<Identity, HashSet<&str>> = HashMap::new();
    for part in parts {
        for identity in &part.identities {
            holders.entry(*identity).or_default().insert(&part.path);
        }
    }
    let marks = |part: &Part| {
        let (own, shared): (Vec<_>, _) = part
            .identities
            .iter()
            .partition(|id| holders[*id].len() == 1);
        if own.is_empty() && part.device.is_none() {
            shared
        } else {
            own
        }
    };
    parts
        .iter()
        .map(|part| (part.path.as_str(), marks(part)))
        .collect()
}

/// For each whole part that has tensors, the marks of those that no other part has.
fn own_marks(parts: &[Part]) -> HashMap<String, Vec<Mark>> {
    let marks = |part: &Part| -> Vec<Mark> {
        let tensors = || part.shown();
        let variables = tensors()
            .filter(|tensor| tensor.is_variable())
            .zip(part.whole.into_iter().cycle());
        let variables = variables.map(|(variable, whole)| Mark::Variable(variable.id(), whole));
        tensors()
            .map(|tensor| Mark::Tensor(tensor.id()))
            .chain(variables)
            .collect()
    };
    let whole = || {
        parts
            .iter()
            .filter(|part| part.whole.is_some() && !part.tensors.is_empty())
    };
    let mut holders: HashMap<Mark, HashSet<&str>> = HashMap::new();
    for part in whole() {
        for mark in marks(part) {
            holders.entry(mark).or_default().insert(&part.path);
        }
    }
    let own = |part: &Part| {
        marks(part)
            .into_iter()
            .filter(|mark| holders[mark].len() == 1)
            .collect()
    };
    whole().map(|part| (part.path.clone(), own(part))).collect()
}

/// Finds the types that are declared `random`.
impl Visitor for Draws {
    fn draws(&mut self, role: Role) {
        *self = (*self).max(if role == Role::Split {
            Self::BetweenUnits
        } else {
            Self::InUnits
        });
    }

    fn tensor(&mut self, _: &Tensor) {}
}

/// Gives a unit that shares all its tensors, as a tied head does, one with an id of its own on the same storage.
struct Alias {
    cursor: Cursor,
    anonymous: HashSet<String>,
    wanted: usize,
}

impl Alias {
    fn applies_to(&self, tensor: &Tensor) -> bool {
        // Any other reshape would copy, and a variable's gradient is found by its id.
        tensor.is_contiguous()
            && !tensor.is_variable()
            && self.anonymous.contains(&dotted(&self.cursor.steps))
    }
}

impl Visitor for Alias {
    fn enter(&mut self, node: Node<'_>) -> bool {
        let is_constant = !matches!(node, Node::Cell(_) | Node::Follow(None));
        if is_constant {
            self.cursor.enter(node);
        }
        is_constant
    }

    fn leave(&mut self) {
        self.cursor.leave();
    }

    fn tensor(&mut self, tensor: &Tensor) {
        self.wanted += usize::from(self.applies_to(tensor));
    }

    fn tensor_mut(&mut self, tensor: &mut Tensor) {
        if self.applies_to(tensor)
            && let Ok(alias) = tensor.reshape(tensor.shape())
        {
            *tensor = alias;
            self.anonymous.remove(&dotted(&self.cursor.steps));
        }
    }

    fn variable_mut(&mut self, _: &mut Tensor) {}

    fn wanted(&self) -> usize {
        self.wanted
    }
}
