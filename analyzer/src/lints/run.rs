//! Runs the lints: all of them for the command, and some of them for the fix and the macros.

use super::check::Check;
use super::rules::{RULES, Rule};
use super::{
    child_weight_read, global_tensor, gpu_only_kernel, missing_declaration, missing_shardable,
    unadopted_model, unanalysed_code, unbridged_join, unmovable_result, unordered_bridge,
    unrouted_call, unsafe_apart,
};
use crate::edit::{Code, Editor, Extent, Mended};
use crate::ids::{FileId, FnId, TypeId};
use crate::report::{Finding, Subject};
use crate::verdicts::Verdicts;

/// Runs every lint on the files that `is_reported` accepts.
pub(crate) fn run(verdicts: &Verdicts, is_reported: &dyn Fn(FileId) -> bool) -> Vec<Finding> {
    let program = verdicts.program;
    let reported: Vec<_> = (program.types.indices())
        .filter(|id| is_reported(program.types[*id].file))
        .collect();
    let mut findings = check_all(verdicts, |_| true, &reported);
    // Code with no annotation at all is told what its models lack.
    if !reported.iter().any(|id| program.types[*id].is_annotated()) {
        let models = program.inside(verdicts.structure.roots.clone());
        for id in reported.iter().filter(|id| models.contains(id)) {
            findings.extend(Check::run(verdicts, *id, missing_declaration::check));
        }
    }
    let hidden = reported.iter().flat_map(|id| &program.types[*id].hidden);
    for id in program.inside(hidden.copied()) {
        if !program.types[id].is_annotated() && is_reported(program.types[id].file) {
            findings.extend(Check::run(verdicts, id, global_tensor::check));
        }
    }
    findings.extend(unadopted_model::among(verdicts, &reported));
    findings.extend(unsafe_apart::in_callers(verdicts, is_reported));
    check_callers(verdicts, is_reported, &mut findings);
    findings
}

/// The findings that have a fix, in the types that have been analysed.
pub(crate) fn mendable(code: &Code, is_reported: &dyn Fn(FileId) -> bool) -> Vec<Finding> {
    let (verdicts, types) = (code.verdicts(), &code.program.types);
    let mut reported: Vec<_> = (types.indices())
        .filter(|id| is_reported(types[*id].file))
        .collect();
    if code.extent == Extent::Split {
        let on_joins = [
            &unbridged_join::LINT,
            &unrouted_call::LINT,
            &child_weight_read::LINT,
            &unanalysed_code::LINT,
        ];
        reported.retain(|id| types[*id].def.is_split());
        let is_on_joins = |rule: &Rule| on_joins.iter().any(|lint| lint.name == rule.lint.name);
        return check_all(verdicts, is_on_joins, &reported);
    }
    let mut findings = check_all(verdicts, |rule| !rule.fix.is_empty(), &reported);
    check_callers(verdicts, is_reported, &mut findings);
    findings
}

/// The types that split ones return to their callers, and that are not `Shardable`.
pub(crate) fn returned_types(
    verdicts: &Verdicts,
    is_reported: &dyn Fn(FileId) -> bool,
) -> Vec<TypeId> {
    let types = &verdicts.program.types;
    let reported =
        (types.indices()).filter(|id| is_reported(types[*id].file) && types[*id].def.is_split());
    let findings = reported.flat_map(|id| Check::run(verdicts, id, unmovable_result::check));
    let lacking = findings.filter_map(|finding| match finding.subject {
        Subject::Type(id) => Some(id.into()),
        _ => None,
    });
    lacking.collect()
}

/// The calls of candle's fused products in one type that are not allowed.
pub(crate) fn gpu_only_calls(verdicts: &Verdicts, id: TypeId) -> Vec<Finding> {
    Check::run(verdicts, id, gpu_only_kernel::check)
}

/// What the macros check of one type, each finding with the function that it is in.
pub(crate) fn on_declarations_and_joins(
    verdicts: &Verdicts,
    id: TypeId,
) -> Vec<(Finding, Option<FnId>)> {
    let mut findings = Vec::new();
    let check = &mut Check::new(verdicts, id, &mut findings);
    missing_declaration::check(check);
    missing_shardable::check(check);
    unsafe_apart::check(check);
    if check.is_split() {
        unbridged_join::check(check);
        child_weight_read::check(check);
    }
    findings
}

/// What every lint finds in one type.
pub(crate) fn of_type(verdicts: &Verdicts, id: TypeId) -> Vec<Finding> {
    check_all(verdicts, |_| true, &[id])
}

fn check_all(verdicts: &Verdicts, runs: impl Fn(&Rule) -> bool, types: &[TypeId]) -> Vec<Finding> {
    let is_annotated = |id: &&TypeId| verdicts.program.types[**id].def.has_attributes();
    let mut findings = Vec::new();
    for &id in types.iter().filter(is_annotated) {
        for rule in RULES.iter().filter(|rule| runs(rule)) {
            (rule.check)(&mut Check::new(verdicts, id, &mut findings));
        }
    }
    findings.into_iter().map(|(finding, _)| finding).collect()
}

fn check_callers(
    verdicts: &Verdicts,
    is_reported: &dyn Fn(FileId) -> bool,
    findings: &mut Vec<Finding>,
) {
    let callers = verdicts.callers(is_reported);
    findings.extend(unrouted_call::in_callers(verdicts.program, &callers));
    let bridges = unordered_bridge::in_callers(verdicts.program, &callers, findings);
    findings.extend(bridges);
}

/// Mends a finding, if its lint has a fix.
pub(crate) fn fix(finding: &Finding, editor: &mut Editor) -> Mended {
    let rules = (RULES.iter()).filter(|rule| rule.lint.name == finding.lint.name);
    (rules.flat_map(|rule| rule.fix)).try_for_each(|fix| fix(finding, editor))
}
