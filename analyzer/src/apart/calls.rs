//! What crosses a call of a child that is apart: its arguments go there, and its result has to come back.

use std::collections::{HashMap, HashSet};

use index_vec::IndexSlice;

use super::{Cause, FieldId, Hazard};
use crate::contract::{self, Obstacle};
use crate::domain::Kind;
use crate::flow::{self, At, Event, Observer, Scene, Sent, Task, Viewpoint};
use crate::ids::{FnId, TypeId};
use crate::ir::Name;
use crate::observers::Observations;
use crate::program::{Program, Ty};
use crate::report::Location;

/// Evaluates the methods of each calling type once.
pub(super) struct Calls<'a, 'p> {
    task: Task<'a, 'p>,
    seen: &'a IndexSlice<TypeId, [Observations]>,
    callers: HashMap<TypeId, Routed>,
}

/// The routed calls in the methods of one type.
#[derive(Default)]
struct Routed {
    calls: HashMap<Location, Call>,
    /// The arguments that a result borrows from. With `#[shardable]` on their impl, those do not compile.
    borrowed: Vec<At<()>>,
    visited: HashSet<FnId>,
}

#[derive(Default)]
struct Call {
    causes: Vec<(Location, Cause)>,
    /// The method is candle's, and gives a tensor. Only its name tells whether that is new.
    gives_tensor: bool,
}

impl<'a, 'p> Calls<'a, 'p> {
    pub fn new(task: Task<'a, 'p>, seen: &'a IndexSlice<TypeId, [Observations]>) -> Self {
        let callers = HashMap::new();
        Self {
            task,
            seen,
            callers,
        }
    }

    /// What is wrong with one call of a field. `site` has the name of its method.
    pub fn hazards(&mut self, (host, _): FieldId, site: &At<Name>) -> Vec<At<Hazard>> {
        let program = self.task.program;
        let at = |(location, cause): (_, Cause)| {
            At::new(site.function, location, cause.proven_if(false))
        };
        let unrouted = vec![at((site.location, Cause::Unrouted))];
        let Some(function) = site.function else {
            return unrouted;
        };
        let caller = match *program.target(function) {
            Ty::Named(id, _) if program.types[id].is_shardable => id,
            // Before a model is annotated, all its parts count as if they were.
            Ty::Named(id, _) if !program.types[host].is_shardable => id,
            _ => return unrouted,
        };
        let routed = self.evaluated(caller, function);
        let Some(call) = routed.calls.get(&site.location) else {
            return unrouted;
        };
        let mut causes = call.causes.clone();
        if call.gives_tensor && !matches!(&*site.what, "forward" | "forward_t") {
            causes.push((site.location, Cause::Result));
        }
        let block = |function: FnId| program.functions[function].owner;
        let beside =
            (routed.borrowed.iter()).filter(|it| it.function.and_then(block) == block(function));
        causes.extend(beside.map(|it| (it.location, Cause::Argument(Obstacle::Returned))));
        causes.into_iter().map(at).collect()
    }

    /// A private method is judged by what the others give it.
    fn evaluated(&mut self, caller: TypeId, function: FnId) -> &Routed {
        let viewpoint = Viewpoint::Methods(caller);
        let task = Task {
            viewpoint,
            ..self.task
        };
        let routed = self.callers.entry(caller).or_insert_with(|| {
            let mut routed = Routed::default();
            for entry in &self.seen[caller].coverage.entries {
                flow::run(task, *entry, &mut routed);
            }
            routed
        });
        if routed.visited.insert(function) {
            flow::run(task, function, routed);
        }
        routed
    }
}

impl Observer for Routed {
    fn see(&mut self, event: &Event, scene: &Scene) {
        let (targets, arguments, output) = match *event {
            Event::Enters(function) => return self.visited.extend([function]),
            Event::Sends {
                targets,
                arguments,
                output,
                ..
            } => (targets, arguments, output),
            _ => return,
        };
        let (program, here) = (scene.program, scene.own.location);
        let mut found = Vec::new();
        for (at, argument) in arguments.iter().enumerate() {
            let cause = of_argument(scene, targets, arguments, at);
            found.extend(cause.map(|cause| (argument.location, cause)));
            let parameter = |id: &FnId| program.functions[*id].def.parameters.get(at);
            if !argument.sources.is_empty()
                && targets
                    .iter()
                    .filter_map(parameter)
                    .any(|it| it.is_returned)
            {
                At::new(scene.own.function, argument.location, ()).add_to(&mut self.borrowed);
            }
        }
        let call = self.calls.entry(here).or_default();
        let comes_back = match (targets, output) {
            ([], Ty::Maybe(inner)) if **inner == Ty::Tensor => {
                call.gives_tensor = true;
                true
            }
            ([], other) => !program.facts(other).holds_any(),
            _ => targets.iter().all(|id| contract::comes_back(program, *id)),
        };
        found.extend((!comes_back).then_some((here, Cause::Result)));
        found.retain(|new| !call.causes.contains(new));
        call.causes.extend(found);
    }
}

fn of_argument(scene: &Scene, targets: &[FnId], arguments: &[Sent], at: usize) -> Option<Cause> {
    let (program, argument) = (scene.program, &arguments[at]);
    if argument.stays || argument.has_closure {
        return Some(Cause::Stays);
    }
    let is_lent = |source: &_| {
        let source = &scene.sources[*source];
        source.own_field.is_some() && (source.kind == Kind::Parameter || source.is_of_child())
    };
    let takes_state = |id: &FnId| {
        let declared = program.signature(*id).parameters.get(at);
        declared.is_some_and(|ty| program.takes_state(*id, at) && program.facts(ty).holds_any())
    };
    if targets.iter().any(takes_state) || argument.types.iter().any(|ty| has_state(program, ty)) {
        return Some(Cause::State);
    }
    argument.sources.first()?;
    if argument.sources.iter().any(is_lent) {
        return Some(Cause::Lent);
    }
    let parameters = targets.iter().map(|id| Some((*id, at)));
    let parameters = parameters.chain(targets.is_empty().then_some(None));
    let mut obstacles = parameters.flat_map(|it| contract::obstacles(program, it, argument, false));
    obstacles.next().map(Cause::Argument)
}

/// Whether a callee can change the tensors in a value of this type, however that is passed.
fn has_state(program: &Program, ty: &Ty) -> bool {
    let inside = program.inside(program.named_in(ty));
    let mut fields = inside.iter().flat_map(|id| program.types[*id].typed());
    program.facts(ty).cells
        || fields.any(|(field, ty)| field.ty.has_mutable() && program.facts(ty).holds_any())
}
