//! What code outside the models does with the children of `split` ones.

use std::collections::HashSet;

use super::Verdicts;
use crate::flow::{self, Viewpoint};
use crate::ids::{FileId, FnId, TypeId};
use crate::ir::ExprKind;
use crate::observers::Observations;
use crate::program::{Def, Program};

impl Verdicts<'_, '_> {
    pub fn callers(&self, is_wanted: impl Fn(FileId) -> bool) -> Observations {
        let (program, mut seen) = (self.program, Observations::default());
        let is_split = |id: &TypeId| program.is_split(*id);
        let split = Vec::from_iter(program.types.indices().filter(is_split));
        if split.is_empty() {
            return seen;
        }
        let makers = program
            .functions
            .indices()
            .filter(|id| is_maker(program, *id));
        let makers: HashSet<&str> = makers.map(|id| &*program.functions[id].def.name).collect();
        let helpers = split.iter().flat_map(|id| &self.seen[*id].coverage.visited);
        let helpers: HashSet<_> = helpers.collect();
        for (id, info) in program.functions.iter_enumerated() {
            if !is_wanted(info.file) || info.def.body.is_none() {
                continue;
            }
            let is_models = program.is_method(id) && program.is_of(id, |owner| owner.is_shardable);
            let is_constructor = program.facts(&program.signature(id).output).weights
                && !program.is_method(id)
                && !program.takes(id, |ty| program.facts(ty).split);
            let is_helper = info.def.is_private && helpers.contains(&id);
            if !(is_models || is_constructor || is_helper) && sees_model(program, id, &makers) {
                flow::run(self.task(Viewpoint::Caller), id, &mut seen);
            }
        }
        seen
    }
}

fn is_maker(program: &Program, function: FnId) -> bool {
    program.facts(&program.signature(function).output).split
}

/// Whether a function is given a `split` model, or calls one of the `makers` of one.
fn sees_model(program: &Program, function: FnId, makers: &HashSet<&str>) -> bool {
    let info = &program.functions[function];
    let makes = |def: &Def| matches!(def, Def::Function(id) if is_maker(program, *id));
    program.takes(function, |ty| program.facts(ty).split)
        || program.facts(program.target(function)).split
        || info.def.has(|expr| match &expr.kind {
            ExprKind::Path(path) if makers.contains(path.last()) => {
                (program.resolve(info.scope, &path.segments).iter()).any(makes)
            }
            ExprKind::Method(call) => makers.contains(&*call.name),
            _ => false,
        })
}
