//! Finds the fields in which a constructor gives each layer its own position in the stack.
//!
//! The constructor is run with [`Val::Counter`] for the variable of each loop that makes one element
//! a turn. Where that value arrives unchanged in the finished list, the field is the position.

use std::collections::HashSet;

use super::value::Val;
use super::{Flow, Observations, Task};
use crate::ir::{self, ExprKind, Receiver, Span};
use crate::program::{Collection, TypeId};

/// Fields, by type and number.
pub(crate) type Positions = HashSet<(TypeId, usize)>;

/// The fields that hold their layer's position, whichever constructor of `subject` is used.
pub(crate) fn stored_positions(task: Task, subject: TypeId) -> Positions {
    let program = task.program;
    let (mut counted, mut other) = (Positions::new(), Positions::new());
    for &function in &program.types[subject].functions {
        let builds = program
            .signature(function)
            .output
            .any(&|ty| ty.candidates().contains(&subject));
        if !builds || program.functions[function].def.receiver != Receiver::None {
            continue;
        }
        let mut ignored = Observations::default();
        let mut flow = Flow::new(task, function, &mut ignored);
        flow.building = Some(Vec::new());
        let built = flow.start(function);
        let Val::Record(_, fields) = flow.inside_of(&built) else {
            return Positions::new();
        };
        let mut is_followed = true;
        fields.iter().for_each(|field| {
            sort(field, 0, &mut counted, &mut other, &mut |value| {
                is_followed &= !matches!(value, Val::Object(ty, _) if counted_in(task, ty))
            })
        });
        if !is_followed {
            return Positions::new();
        }
    }
    &counted - &other
}

/// Whether a layer that was not seen being built could hold a position.
fn counted_in(task: Task, ty: &crate::program::Ty) -> bool {
    !ty.candidates().is_empty() && task.program.facts(ty).weights
}

/// Sorts the fields of the layers in `value`, which is inside `lists` lists.
fn sort(
    value: &Val,
    lists: usize,
    counted: &mut Positions,
    other: &mut Positions,
    visit: &mut impl FnMut(&Val),
) {
    if lists > 0 {
        visit(value);
    }
    if let (Val::Record(id, fields), 1..) = (value, lists) {
        for (at, field) in fields
            .iter()
            .enumerate()
            .filter(|(_, field)| **field != Val::Never)
        {
            if *field == Val::Counter && lists == 1 {
                &mut *counted
            } else {
                &mut *other
            }
            .insert((*id, at));
        }
    }
    let lists = lists + usize::from(matches!(value, Val::Many(..)));
    value
        .parts()
        .iter()
        .for_each(|part| sort(part, lists, counted, other, visit));
}

impl Flow<'_, '_> {
    /// Any one item of an aligned iterator, with its position left as a counter.
    pub(super) fn pick_counted(&mut self, item: &Val) -> Val {
        let key = self.key(&Val::Plain);
        let super::Key::Scalar(position) = key else {
            return item.clone();
        };
        self.pick(item, key).map(false, &mut |leaf, _| {
            if *leaf == Val::Scalar(position) {
                Val::Counter
            } else {
                leaf.clone()
            }
        })
    }

    /// The one `push` by which each turn of a loop adds to a list that starts empty, if a constructor is being run.
    pub(super) fn only_push(&self, repeat: &ir::Loop) -> Option<Span> {
        let ExprKind::Block(statements, value) = &repeat.body.kind else {
            return None;
        };
        self.building.as_ref()?;
        let (list, push) = statements
            .iter()
            .chain(value.as_deref())
            .find_map(|statement| match &statement.kind {
                ExprKind::Method(call) if &*call.name == "push" => match call.receiver.kind {
                    ExprKind::Local(list)
                        if self.slots[self.slot(list)]
                            == Val::Many(Collection::List, Val::Never.into()) =>
                    {
                        Some((list, statement.span))
                    }
                    _ => None,
                },
                _ => None,
            })?;
        let mut uses = 0;
        let skips = repeat.body.any(&mut |expr| {
            uses += usize::from(matches!(expr.kind, ExprKind::Local(local) if local == list));
            matches!(expr.kind, ExprKind::Continue(_))
        });
        (uses == 1 && !skips).then_some(push)
    }
}
