//! Chooses the methods of a type to evaluate, and evaluates them.

use std::collections::{HashMap, HashSet};

use crate::flow::{self, At, Task};
use crate::ids::{FileId, FnId, TypeId};
use crate::observers::Observations;
use crate::report::{Join, Location};

/// `callers` are the files that call a method of each name on anything but `self`.
pub(super) fn observe(
    task: Task,
    id: TypeId,
    callers: &HashMap<&str, Vec<FileId>>,
) -> Observations {
    let program = task.program;
    let info = &program.types[id];
    let mut seen = Observations::default();
    let methods = program.methods_of(id);
    // A private method that only its siblings call is judged by what they give it.
    let (entries, helpers): (Vec<FnId>, Vec<FnId>) = methods.partition(|function| {
        let function = &program.functions[*function];
        let mut files = callers.get(&*function.def.name).into_iter().flatten();
        let is_called = files.any(|file| program.encloses(function.file.scope(), file.scope()));
        !function.def.is_private
            || is_called
            || !program.files[function.file]
                .called_on_self
                .contains(&function.def.name)
    });
    let mut done: HashSet<_> = entries.iter().copied().collect();
    seen.coverage.entries.clone_from(&entries);
    for function in entries {
        flow::run(task, function, &mut seen);
    }
    // The other methods are evaluated with each argument on a device of its own. Their real callers may never do that,
    // so their joins are guesses.
    seen.joins.are_guesses = true;
    for function in helpers {
        if !seen.coverage.visited.contains(&function) && done.insert(function) {
            flow::run(task, function, &mut seen);
        }
    }
    while let Some(function) = seen.coverage.recursive.pop() {
        if done.insert(function) {
            flow::run(task, function, &mut seen);
        }
    }
    let impls = info.impls.iter().map(|id| &program.impls[*id]);
    let in_impls = impls.flat_map(|it| it.def.macros.iter().map(|at| Location::new(it.file, *at)));
    let in_module = program.macros.iter().filter(|(scope, (_, names))| {
        *scope == info.scope && info.facts.weights && names.contains(&info.def.name)
    });
    for location in in_impls.chain(in_module.map(|(_, (span, _))| Location::new(info.file, *span)))
    {
        let what = format!("a macro may write methods of `{}`", info.def.name);
        (seen.joins.found).push(At::new(None, location, Join::unseen(&what, location)));
    }
    seen.joins
        .found
        .sort_by_key(|join| (join.location.file, join.location.end, join.location.start));
    seen
}
