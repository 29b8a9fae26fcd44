//! Replaces candle's fused products of experts with ours, which work wherever the weights are.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use super::choice::Choice;
use super::{gguf, imports};
use crate::edit::{Code, Edit, Editor, range};
use crate::ids::{FileId, FnId};
use crate::ir::{Expr, ExprKind};
use crate::lints;
use crate::report::Location;

/// Gives the calls that it replaces.
pub(super) fn replace(editor: &mut Editor, choice: &Choice) -> HashSet<Location> {
    let (code, verdicts) = (editor.code, editor.code.verdicts());
    let mut replaced = HashSet::new();
    let mut paths: BTreeMap<FileId, Vec<Range<usize>>> = BTreeMap::new();
    let is_wanted = !code.options.ignores("gpu_only_kernel");
    for &id in choice.types.keys().filter(|_| is_wanted) {
        let findings = lints::gpu_only_calls(verdicts, id);
        let is_reported = |location| findings.iter().any(|it| it.location == location);
        let calls = verdicts.seen[id].kernels.found.iter();
        for call in calls.filter(|it| it.what.is_replaceable && is_reported(it.location)) {
            let (file, name) = (call.location.file_id(), call.what.name);
            let Some(function) = call.function else {
                continue;
            };
            let edit = match written(code, function, call.location) {
                Some(Expr {
                    kind: ExprKind::Method(_),
                    span,
                }) => {
                    gguf::import_placed_tensor(editor, function);
                    Edit::insert(span.focus as usize + name.len(), "_placed")
                }
                // Under `#[cfg]`, or through a variable, the callee may also be another function.
                Some(Expr {
                    kind: ExprKind::Call(callee, _),
                    ..
                }) if let ExprKind::Path(path) = &callee.kind
                    && code.program.meanings(function, path).len() == 1
                    && name != "indexed_moe_forward" =>
                {
                    let tokens = code.layout(file).within(range(callee.span));
                    paths.entry(file).or_default().push(tokens);
                    Edit::replace(range(callee.span), format!("shardable::nn::placed_{name}"))
                }
                _ => continue,
            };
            editor.edits.add(file, edit);
            replaced.insert(call.location);
        }
    }
    for (file, paths) in paths {
        let edits = imports::unused_imports(code.layout(file), &paths);
        editor.edits.extend(file, edits);
    }
    replaced
}

/// The expression at a place in a function, unless a macro wrote it.
fn written<'p>(code: &Code<'_, 'p>, function: FnId, location: Location) -> Option<&'p Expr> {
    let mut found = None;
    code.program.functions[function].def.has(|expr| {
        found = Some(expr).filter(|it| range(it.span) == location.range());
        found.is_some()
    });
    found.filter(|expr| !code.program.is_expanded(location.file_id(), expr.span))
}
