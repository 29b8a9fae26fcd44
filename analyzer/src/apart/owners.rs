//! Whose field an expression such as `layer.experts` names. The evaluator knows the types.

use std::collections::HashMap;

use crate::flow::{self, Event, Observer, Scene, Task, Val, Viewpoint};
use crate::ids::{FnId, TypeId};
use crate::program::Ty;
use crate::report::Location;

/// For each field that one function selects, the types that it may be a field of. `None` is any type.
pub(super) struct Owners(HashMap<Location, Option<Vec<TypeId>>>);

impl Owners {
    pub fn of(task: Task, function: FnId) -> Self {
        let (mut owners, viewpoint) = (Self(HashMap::new()), Viewpoint::Function);
        flow::run(Task { viewpoint, ..task }, function, &mut owners);
        owners
    }

    /// Whether the field at `location` is one of `ty`, if that is known.
    pub fn is_of(&self, location: Location, ty: TypeId) -> Option<bool> {
        Some(self.0.get(&location)?.as_ref()?.contains(&ty))
    }
}

impl Observer for Owners {
    fn see(&mut self, event: &Event, scene: &Scene) {
        let Event::Selects(owner) = *event else {
            return;
        };
        let found = match owner {
            Val::Never => return,
            Val::Record(id, _) => Some(vec![*id]),
            Val::Object(ty @ (Ty::Named(..) | Ty::Twins(_)), _) => Some(ty.candidates()),
            Val::Tuple(_) | Val::Object(Ty::Layer(_), _) => Some(Vec::new()),
            other => (other.is_scalar() && *other != Val::Blank).then(Vec::new),
        };
        let known = (self.0.entry(scene.here(()).location)).or_insert(Some(Vec::new()));
        *known = known
            .take()
            .zip(found)
            .map(|(old, new)| [old, new].concat());
    }
}
