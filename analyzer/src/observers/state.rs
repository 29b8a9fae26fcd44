//! What does a child do with the state that it is given?
//!
//! The runtime moves only the callee's own element of a per-layer list. That is right only if the callee uses no other
//! element. [`Calls`] notes each call while the parent is evaluated, and [`Calls::hazards`] then evaluates the callees.

use std::rc::Rc;

use crate::domain::{Key, Kind, Layers};
use crate::flow::{self, At, Callee, Event, Observer, Positions, Scene, Task, Viewpoint};
use crate::ids::{FnId, Src, TypeId};
use crate::program::Ty;
use crate::report::Location;

#[derive(Default)]
pub(crate) struct Calls(Vec<At<Call>>);

struct Call {
    ty: Ty,
    function: FnId,
    /// Whether the callee is in a list.
    is_listed: bool,
    /// Which arguments are its position there, in every turn of the loops around the call.
    positions: Vec<bool>,
    literal: Option<i64>,
}

/// A callee's use of another layer's element.
pub(crate) struct Hazard {
    /// The field of the state that is concerned, if it is in one.
    pub field: Option<(TypeId, usize)>,
    /// The state, as the callee names it.
    pub label: Rc<str>,
    /// Where the callee does it.
    pub inner: Location,
}

impl Observer for Calls {
    fn see(&mut self, event: &Event, scene: &Scene) {
        let Event::Sends {
            is_split,
            ty,
            child,
            targets,
            arguments,
            ..
        } = *event
        else {
            return;
        };
        let (program, child) = (scene.program, &scene.sources[child]);
        for &function in targets {
            let mut parameters = program.signature(function).parameters.iter().enumerate();
            if !parameters.any(|(at, ty)| {
                let (facts, is_state) = (program.facts(ty), program.takes_state(function, at));
                // A split layer checks its own calls, and other layers' elements move there when they are read.
                // candle's caches do not move that way, so only they need a check.
                is_state && (facts.caches || !is_split && facts.holds_any())
            }) {
                continue;
            }
            let positions = arguments
                .iter()
                .map(|argument| argument.key.is_some() && argument.key == child.position);
            let literal = match child.position {
                Some(Key::Integer(number)) => Some(number),
                _ => None,
            };
            match (self.0.iter_mut()).find(|known| {
                known.location == scene.own.location && known.what.function == function
            }) {
                Some(At { what: known, .. }) => {
                    let pairs = known.positions.iter_mut().zip(positions);
                    pairs.for_each(|(known, is_position)| *known &= is_position);
                    known.literal = known.literal.filter(|_| known.literal == literal);
                    known.is_listed |= child.listed;
                }
                None => self.0.push(scene.at(Call {
                    ty: ty.clone(),
                    function,
                    is_listed: child.listed,
                    positions: positions.collect(),
                    literal,
                })),
            }
        }
    }
}

impl Calls {
    /// `fields` are those that hold their layer's position.
    pub fn hazards(&self, task: Task, fields: &Positions) -> Vec<At<Hazard>> {
        let mut all = Vec::new();
        for call in self.0.iter().filter(|call| call.what.is_listed) {
            let callee = Callee {
                ty: &call.what.ty,
                arguments: &call.what.positions,
                literal: call.what.literal,
                fields,
            };
            let (viewpoint, found) = (Viewpoint::Callee(&callee), &mut all);
            let hazards = &mut Hazards { call, found };
            flow::run(Task { viewpoint, ..task }, call.what.function, hazards);
        }
        all
    }
}

struct Hazards<'a> {
    call: &'a At<Call>,
    found: &'a mut Vec<At<Hazard>>,
}

impl Observer for Hazards<'_> {
    fn see(&mut self, event: &Event, scene: &Scene) {
        match *event {
            Event::Uses(used)
            | Event::Stores { sources: used, .. }
            | Event::Returns { sources: used, .. } => {
                for source in used {
                    if let Layers::All(list) | Layers::Other(list) = scene.sources[*source].layers {
                        self.add(list, scene);
                    }
                }
            }
            Event::GivesUp => self.push(None, "its state".into(), scene),
            _ => {}
        }
    }
}

impl Hazards<'_> {
    fn add(&mut self, source: Src, scene: &Scene) {
        let (source, location) = (&scene.sources[source], self.call.location);
        let field = source.field.filter(|_| source.kind == Kind::State);
        let is_known = |known: &At<Hazard>| {
            known.what.field == field && (field.is_some() || known.location == location)
        };
        if !source.follows && !self.found.iter().any(is_known) {
            self.push(field, source.label.clone(), scene);
        }
    }

    fn push(&mut self, field: Option<(TypeId, usize)>, label: Rc<str>, scene: &Scene) {
        let (call, inner) = (self.call, scene.here(()).location);
        let what = Hazard {
            field,
            label,
            inner,
        };
        self.found.push(At::new(call.function, call.location, what));
    }
}
