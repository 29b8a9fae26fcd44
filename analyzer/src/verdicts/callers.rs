//! What code outside the models does with the children of `split` ones.

use std::collections::HashSet;

use super::Verdicts;
use crate::flow::{self, Viewpoint};
use crate::ir::ExprKind;
use crate::observers::Observations;
use crate::program::{Def, FileId, FnId, Program};

impl Verdicts<'_, '_> {
    pub fn callers(&self, is_wanted: impl Fn(FileId) -> bool) -> Observations {
        let (program, mut seen) = (self.program, Observations::default());
        let split = || {
            program
                .types
                .indices()
                .filter(|id| program.types[*id].def.is_split())
        };
        if split().next().is_none() {
            return seen;
        }
        let makers = program
            .functions
            .indices()
            .filter(|id| program.facts(&program.signature(*id).output).split);
        let makers: HashSet<&str> = makers.map(|id| &*program.functions[id].def.name).collect();
        let helpers: HashSet<_> = split()
            .flat_map(|id| &self.seen[id].coverage.visited)
            .collect();
        for (id, info) in program
            .functions
            .iter_enumerated()
            .filter(|(_, info)| is_wanted(info.file) && info.def.body.is_some())
        {
            let (signature, owners) = (program.signature(id), program.target(id).candidates());
            let is_models = program.is_method(id)
                && owners
                    .iter()
                    .any(|owner| program.types[*owner].is_shardable);
            let is_constructor = program.facts(&signature.output).weights
                && !program.is_method(id)
                && !signature
                    .parameters
                    .iter()
                    .any(|ty| program.facts(ty).split);
            let is_helper = info.def.is_private && helpers.contains(&id);
            if !(is_models || is_constructor || is_helper) && sees_model(program, id, &makers) {
                flow::run(self.task(Viewpoint::Caller), id, &mut seen);
            }
        }
        seen
    }
}

/// Whether a function is given a `split` model, or calls one of the `makers` of one.
fn sees_model(program: &Program, function: FnId, makers: &HashSet<&str>) -> bool {
    let info = &program.functions[function];
    let this = info.owner.map(|owner| &program.impls[owner].target);
    let is_given = program
        .signature(function)
        .parameters
        .iter()
        .chain(this)
        .any(|ty| program.facts(ty).split);
    let makes = |def: &Def| {
        matches!(def, Def::Function(maker)
            if program.facts(&program.signature(*maker).output).split)
    };
    is_given
        || info.def.body.as_ref().is_some_and(|body| {
            body.any(&mut |expr| match &expr.kind {
                ExprKind::Path(path) => {
                    makers.contains(path.last())
                        && program
                            .resolve(info.scope, &path.segments)
                            .iter()
                            .any(makes)
                }
                ExprKind::Method(call) => makers.contains(&*call.name),
                _ => false,
            })
        })
}
