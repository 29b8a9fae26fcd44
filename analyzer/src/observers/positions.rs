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
    let (program, viewpoint) = (task.program, Viewpoint::Building);
    let (mut counted, mut other) = (Positions::new(), Positions::new());
    for function in program.makers(subject) {
        let built = match flow::run(Task { viewpoint, ..task }, function, &mut Nobody) {
            Val::Maybe(inner) => Val::clone(&inner),
            built => built,
        };
        let Val::Record(_, fields) = &built else {
            return Positions::new();
        };
        let mut pending = Vec::from_iter(fields.iter().map(|field| (field, 0)));
        while let Some((value, lists)) = pending.pop() {
            match (value, lists) {
                // A layer that was not seen being built could hold any position.
                (Val::Object(ty, _), 1..)
                    if !ty.candidates().is_empty() && program.facts(ty).weights =>
                {
                    return Positions::new();
                }
                (Val::Record(id, fields), 1..) => {
                    for (at, field) in fields.iter().enumerate() {
                        match field {
                            Val::Never => false,
                            Val::Counter if lists == 1 => counted.insert((*id, at)),
                            _ => other.insert((*id, at)),
                        };
                    }
                }
                _ => {}
            }
            let lists = lists + usize::from(matches!(value, Val::Many(..)));
            pending.extend(value.parts().iter().map(|part| (part, lists)));
        }
    }
    let is_changed = |(id, at): &(TypeId, usize)| {
        let name = &program.types[*id].def.fields[*at].name;
        (program.files.iter()).any(|file| file.changed_fields.contains(name))
    };
    counted.retain(|field| !other.contains(field) && !is_changed(field));
    counted
}
