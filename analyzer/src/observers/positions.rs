//! In which fields does a constructor give each layer its own position in the stack?
//!
//! The constructor is run with [`Val::Counter`] for the variable of each loop that makes one element
//! a turn. Where that value arrives unchanged in the finished list, the field is the position.

use crate::flow::{self, Event, Observer, Positions, Scene, Task, Val, Viewpoint};
use crate::ids::TypeId;

/// The answer is in the constructor's result, so no event matters.
struct Nobody;

impl Observer for Nobody {
    fn see(&mut self, _: &Event, _: &Scene) {}
}

/// The fields that hold their layer's position, whichever constructor of `subject` is used.
pub(crate) fn stored_positions(task: Task, subject: TypeId) -> Positions {
    let program = task.program;
    let (mut counted, mut other) = (Positions::new(), Positions::new());
    for function in program.functions.indices() {
        let builds = program
            .signature(function)
            .output
            .any(&|ty| ty.candidates().contains(&subject));
        if !builds || program.is_method(function) {
            continue;
        }
        let built = flow::run(
            Task {
                viewpoint: Viewpoint::Building,
                ..task
            },
            function,
            &mut Nobody,
        );
        let Val::Record(_, fields) = (if let Val::Maybe(inner) = &built {
            inner
        } else {
            &built
        }) else {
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
    let is_changed = |(id, at): &(TypeId, usize)| {
        (program.files.iter()).any(|file| {
            file.changed_fields
                .contains(&program.types[*id].def.fields[*at].name)
        })
    };
    counted.retain(|field| !other.contains(field) && !is_changed(field));
    counted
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
