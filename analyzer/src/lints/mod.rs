//! The lints. Each file holds one: its name, its explanation and its detection.

mod captured_device;
mod child_weight_read;
mod device_kind_branch;
mod joins;
mod missing_declaration;
mod missing_shardable;
mod not_shardable;
mod shared_state;
mod skipped_tensors;
mod stale_declaration;
mod stored_device_kind;
mod trapped_stack;
mod unanalysed_code;
mod unbridged_join;
mod unknown_lint;
pub(crate) mod unordered_bridge;
mod unrouted_call;

use std::collections::HashSet;

pub(crate) use unanalysed_code::unreadable;

use crate::attrs::Declaration;
use crate::flow::Observations;
use crate::ir::{Name, Span};
use crate::program::{FileId, FnId, Program, TypeId, reachable};
use crate::report::{self, Finding, Location, Subject};
use crate::verdicts::Verdicts;

/// Every lint, in the order of the manual.
pub static ALL: [&Lint; 15] = [
    &missing_declaration::LINT,
    &unbridged_join::LINT,
    &missing_shardable::LINT,
    &unrouted_call::LINT,
    &child_weight_read::LINT,
    &skipped_tensors::LINT,
    &not_shardable::LINT,
    &shared_state::LINT,
    &device_kind_branch::LINT,
    &unordered_bridge::LINT,
    &unanalysed_code::LINT,
    &stale_declaration::LINT,
    &stored_device_kind::LINT,
    &trapped_stack::LINT,
    &unknown_lint::LINT,
];

/// The lint of this name, which may be a retired one. Hyphens may stand for underscores.
pub fn named(name: &str) -> Option<&'static Lint> {
    ALL.into_iter()
        .chain([&captured_device::LINT])
        .find(|lint| lint.name == name.replace('-', "_"))
}

/// One rule.
#[derive(Debug)]
#[non_exhaustive]
pub struct Lint {
    /// Its stable name.
    pub name: &'static str,
    /// Its level unless configured otherwise. Those that guard the promise deny.
    pub level: Level,
    /// What it finds, in one line.
    pub summary: &'static str,
    /// Why that matters and how to mend it, in Markdown.
    pub explanation: &'static str,
    check: fn(&mut Check),
}

/// What a finding does to a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// It is not shown.
    Allow,
    /// It is shown.
    Warn,
    /// It is shown, and the run fails.
    Deny,
}

impl Level {
    /// The word for it in Cargo.toml.
    pub fn name(self) -> &'static str {
        match self {
            Self::Allow => "allow",
            Self::Warn => "warn",
            Self::Deny => "deny",
        }
    }
}

impl Lint {
    fn finding(&'static self, location: Location, subject: Subject, message: String) -> Finding {
        Finding {
            lint: self,
            message,
            location,
            label: String::new(),
            related: Vec::new(),
            cut: None,
            help: String::new(),
            subject,
        }
    }
}

/// One type under one lint.
struct Check<'a, 'p> {
    program: &'a Program<'p>,
    verdicts: &'a Verdicts<'a, 'p>,
    id: TypeId,
    ty: &'a report::Type,
    seen: &'a Observations,
    /// Each finding, with the function that it is in.
    findings: &'a mut Vec<(Finding, Option<FnId>)>,
}

impl Check<'_, '_> {
    fn is_split(&self) -> bool {
        self.program.types[self.id].def.is_split()
    }

    /// Reports a finding, unless the type, the impl of `function`, or one of `fields` allows it.
    fn report(&mut self, finding: Finding, function: Option<FnId>, fields: &[usize]) {
        let def = self.program.types[self.id].def;
        let on_fields = fields
            .iter()
            .filter_map(|field| def.fields.get(*field))
            .map(|field| &field.allow);
        if !on_fields
            .chain([&def.allow])
            .any(|allowed| allows(allowed, &finding))
            && !is_allowed_in(self.program, function, &finding)
        {
            self.findings.push((finding, function));
        }
    }
}

fn allows(allowed: &[(Name, Span)], finding: &Finding) -> bool {
    allowed.iter().any(|(name, _)| **name == *finding.lint.name)
}

fn is_allowed_in(program: &Program, function: Option<FnId>, finding: &Finding) -> bool {
    let owner = function.and_then(|function| program.functions[function].owner);
    owner.is_some_and(|owner| allows(&program.impls[owner].def.allow, finding))
}

/// `#[shard(..)]` with these declarations.
pub(crate) fn attribute(declarations: &[Declaration]) -> String {
    let words: Vec<_> = declarations
        .iter()
        .map(|declaration| declaration.keyword())
        .collect();
    format!("#[shard({})]", words.join(", "))
}

fn check(
    verdicts: &Verdicts,
    id: TypeId,
    lints: &[&Lint],
    findings: &mut Vec<(Finding, Option<FnId>)>,
) {
    let mut check = Check {
        program: verdicts.program,
        verdicts,
        id,
        ty: &verdicts.types[id],
        seen: &verdicts.seen[id],
        findings,
    };
    lints.iter().for_each(|lint| (lint.check)(&mut check));
}

/// Runs every lint on the files that `is_reported` accepts.
pub(crate) fn run(verdicts: &Verdicts, is_reported: &dyn Fn(FileId) -> bool) -> Vec<Finding> {
    let program = verdicts.program;
    let reported = || (0..program.types.len()).filter(|id| is_reported(program.types[*id].file));
    let is_annotated = |id: &TypeId| {
        program.types[*id].def.derives || !program.types[*id].def.declarations.is_empty()
    };
    let mut findings = Vec::new();
    reported()
        .filter(is_annotated)
        .for_each(|id| check(verdicts, id, &ALL, &mut findings));
    // Code with no annotation at all is told what its models lack. Elsewhere, a model without them has not opted in.
    if !reported().any(|id| program.types[id].is_shardable || is_annotated(&id)) {
        let models: HashSet<_> = reachable(program, verdicts.structure.roots.clone(), |_, _| true);
        reported()
            .filter(|id| models.contains(id))
            .for_each(|id| check(verdicts, id, &[&missing_declaration::LINT], &mut findings));
    }
    let mut findings: Vec<_> = findings.into_iter().map(|(finding, _)| finding).collect();
    let callers = verdicts.callers(is_reported);
    findings.extend(unrouted_call::in_callers(program, &callers));
    findings.extend(unordered_bridge::in_callers(program, &callers, &findings));
    findings
}

/// Runs the lints that the macros share on one type.
pub(crate) fn run_provable(verdicts: &Verdicts, id: TypeId) -> Vec<(Finding, Option<FnId>)> {
    let mut findings = Vec::new();
    check(
        verdicts,
        id,
        &[
            &missing_declaration::LINT,
            &missing_shardable::LINT,
            &unbridged_join::LINT,
            &child_weight_read::LINT,
        ],
        &mut findings,
    );
    // A weight that meets nothing may be bridged by code that is out of sight.
    findings.retain(|(finding, _)| finding.subject != Subject::Code);
    findings
}
