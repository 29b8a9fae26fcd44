//! Replaces candle's fused products of experts with ours, which work wherever the weights are.

use std::collections::{BTreeMap, HashSet};
use std::ops::Range;

use super::choice::Choice;
use super::{gguf, rename};
use crate::edit::{Edit, Editor};
use crate::ir::Span;
use crate::lints;
use crate::program::FileId;
use crate::report::Location;

/// Gives the calls that it replaces.
pub(super) fn replace(editor: &mut Editor, choice: &Choice) -> HashSet<Location> {
    let (code, verdicts) = (editor.code, editor.code.verdicts());
    let mut replaced = HashSet::new();
    let mut paths: BTreeMap<FileId, Vec<Range<usize>>> = BTreeMap::new();
    let is_wanted = !code.options.ignores("gpu_only_kernel");
    for &id in choice.types.keys().filter(|_| is_wanted) {
        let findings = lints::gpu_only_calls(verdicts, id);
        for call in &verdicts.seen[id].kernels.found {
            let (location, file) = (call.location, call.location.file_id());
            let span = Span {
                start: location.start as u32,
                end: location.end as u32,
                focus: 0,
            };
            let is_reported = findings.iter().any(|it| it.location == location);
            let Some(function) = call
                .function
                .filter(|_| is_reported && call.what.is_replaceable)
            else {
                continue;
            };
            if code.program.is_expanded(file, span) {
                continue;
            }
            let layout = code.layout(file);
            let mut tokens = layout.within(location.range());
            while layout.token(tokens.start) == "("
                && layout.partner(tokens.start) + 1 == tokens.end
            {
                tokens = tokens.start + 1..tokens.end - 1;
            }
            let path = tokens.start..layout.partner(tokens.end - 1);
            let last = path.end - 1;
            let edit = match (call.what.name, layout.before(last, 1)) {
                (name, ".") if name == layout.token(last) => {
                    gguf::import_placed_tensor(editor, function);
                    Edit::replace(layout.span(last), format!("{name}_placed"))
                }
                (name @ ("moe_gemm" | "moe_gemm_gguf"), _) if layout.run(last) != [")"] => {
                    let bytes = layout.span(path.start).start..layout.span(last).end;
                    paths.entry(file).or_default().push(path);
                    Edit::replace(bytes, format!("shardable::nn::placed_{name}"))
                }
                _ => continue,
            };
            editor.edits.add(file, edit);
            replaced.insert(location);
        }
    }
    for (file, paths) in paths {
        let edits = rename::unused_imports(code.layout(file), &paths);
        editor.edits.extend(file, edits);
    }
    replaced
}
