//! The list of lints, and running them.

use std::collections::HashSet;

use super::check::Check;
use super::{
    captured_device, child_weight_read, device_kind_branch, global_tensor, lost_write,
    missing_declaration, missing_shardable, not_shardable, shared_state, skipped_tensors,
    stale_declaration, stored_device_kind, trapped_stack, unanalysed_code, unbridged_join,
    unknown_lint, unordered_bridge, unrouted_call,
};
use crate::edit::{Editor, Mended};
use crate::program::{FileId, TypeId, reachable};
use crate::report::{Finding, Lint};
use crate::verdicts::Verdicts;

struct Rule {
    lint: &'static Lint,
    check: fn(&mut Check),
    fix: &'static [fn(&Finding, &mut Editor) -> Mended],
}

macro_rules! rules {
    ($($file:ident $(with $fix:ident)?,)*) => {
        /// Every lint, in the order of the manual.
        pub static ALL: [&Lint; RULES.len()] = [$(&$file::LINT),*];

        const RULES: &[Rule] = &[$(Rule { lint: &$file::LINT, check: $file::check, fix: &[$($file::$fix)?] }),*];
    };
}

rules! {
    missing_declaration with fix,
    unbridged_join with fix,
    missing_shardable with fix,
    unrouted_call with fix,
    child_weight_read with fix,
    skipped_tensors,
    global_tensor,
    not_shardable,
    shared_state with fix,
    lost_write,
    device_kind_branch,
    unordered_bridge with fix,
    unanalysed_code with fix,
    stale_declaration with fix,
    stored_device_kind,
    trapped_stack,
    unknown_lint,
}

/// The lint of this name, which may be a retired one. Hyphens may stand for underscores.
pub fn named(name: &str) -> Option<&'static Lint> {
    (ALL.into_iter().chain([&captured_device::LINT]))
        .find(|lint| lint.name == name.replace('-', "_"))
}

/// Runs every lint on the files that `is_reported` accepts.
pub(crate) fn run(verdicts: &Verdicts, is_reported: &dyn Fn(FileId) -> bool) -> Vec<Finding> {
    let program = verdicts.program;
    let reported = || {
        program
            .types
            .indices()
            .filter(|id| is_reported(program.types[*id].file))
    };
    let is_annotated = |id: &TypeId| {
        program.types[*id].def.derives || !program.types[*id].def.declarations.is_empty()
    };
    let mut findings = Vec::new();
    for id in reported().filter(is_annotated) {
        RULES.iter().for_each(|rule| {
            (rule.check)(&mut Check {
                lints: &ALL,
                ..Check::new(verdicts, id, &mut findings)
            })
        });
    }
    // Code with no annotation at all is told what its models lack. Elsewhere, a model without them has not opted in.
    if !reported().any(|id| program.types[id].is_shardable || is_annotated(&id)) {
        let models: HashSet<_> = reachable(program, verdicts.structure.roots.clone(), |_, _| true);
        for id in reported().filter(|id| models.contains(id)) {
            missing_declaration::check(&mut Check::new(verdicts, id, &mut findings));
        }
    }
    let mut findings: Vec<_> = findings.into_iter().map(|(finding, _)| finding).collect();
    let callers = verdicts.callers(is_reported);
    findings.extend(unrouted_call::in_callers(program, &callers));
    findings.extend(unordered_bridge::in_callers(program, &callers, &findings));
    findings
}

/// Mends a finding, if its lint has a fix.
pub(crate) fn fix(finding: &Finding, editor: &mut Editor) -> Mended {
    let rules = RULES
        .iter()
        .filter(|rule| std::ptr::eq(rule.lint, finding.lint));
    rules
        .flat_map(|rule| rule.fix)
        .try_for_each(|fix| fix(finding, editor))
}
