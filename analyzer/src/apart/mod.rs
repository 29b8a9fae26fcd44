//! Which fields of a whole type can be placed apart from it.
//!
//! `forms.rs` judges a field's type, `uses/` finds all that the program does with the field, and `calls.rs` judges
//! what crosses each call of it. Whatever those do not know to be safe is a [`Hazard`]. `chosen.rs` tells experts
//! from other lists.

mod calls;
mod chosen;
mod forms;
mod hazard;
mod owners;
mod uses;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use index_vec::IndexSlice;

use self::calls::Calls;
pub(crate) use self::forms::{Form, form};
pub(crate) use self::hazard::{Cause, Hazard};
use self::uses::Uses;
use crate::flow::{At, Task};
use crate::ids::{FnId, ImplId, TypeId};
use crate::observers::Observations;

/// A type, and the number of one of its fields.
pub(crate) type FieldId = (TypeId, usize);

/// What would follow from declaring one field `apart`.
#[derive(Default)]
pub(crate) struct Judgement {
    pub hazards: Vec<At<Hazard>>,
    /// The impls that call it, and so need `#[shardable]`.
    pub impls: BTreeSet<ImplId>,
    /// Whether anything computes with it in a way that works from another device.
    pub is_used: bool,
    /// Whether it is a fused weight, or a list of which data chooses the elements that run.
    pub is_experts: bool,
}

impl Judgement {
    /// Whether the declaration would be safe and of use, once candle's fused products are replaced with ours.
    pub fn is_allowed(&self) -> bool {
        let is_replaceable = |hazard: &At<Hazard>| hazard.what.cause == Cause::Unplaced;
        self.is_used && self.hazards.iter().all(is_replaceable)
    }
}

/// Judges fields as if each were declared `apart`. One for which `needs_experts` holds is left out unless it is
/// experts, which saves most of the work.
pub(crate) fn judge(
    task: Task,
    seen: &IndexSlice<TypeId, [Observations]>,
    fields: &[FieldId],
    needs_experts: impl Fn(FieldId) -> bool,
) -> BTreeMap<FieldId, Judgement> {
    let program = task.program;
    let (mut uses, mut calls) = (uses::find(task, fields), Calls::new(task, seen));
    let mut choices = HashMap::new();
    let mut judged = BTreeMap::new();
    for &field in fields {
        let Uses {
            hazards,
            calls: sites,
            picks,
            is_fused,
        } = uses.remove(&field).unwrap_or_default();
        let mut is_chosen = |(function, span): &(FnId, _)| {
            let find = || chosen::by_data(program.functions[*function].def);
            choices.entry(*function).or_insert_with(find).contains(span)
        };
        let is_list = form(program, field) == Some(Form::List);
        let is_experts = is_fused || is_list && picks.iter().any(&mut is_chosen);
        if !is_experts && needs_experts(field) {
            continue;
        }
        let mut judgement = Judgement {
            hazards: forms::hazards(program, seen, field),
            is_used: is_fused || !sites.is_empty(),
            is_experts,
            ..Judgement::default()
        };
        let of_calls = sites.iter().flat_map(|site| calls.hazards(field, site));
        for hazard in hazards.into_iter().chain(of_calls) {
            hazard.add_to(&mut judgement.hazards);
        }
        let callers = sites.iter().filter_map(|site| site.function);
        (judgement.impls).extend(callers.filter_map(|id| program.functions[id].owner));
        judged.insert(field, judgement);
    }
    judged
}
