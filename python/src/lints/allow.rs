//! The comments that allow lints.

use shardable_analyzer::lints::Lint;
use shardable_analyzer::report::{Finding, Location};

use super::definitions::{EXPOSED_JOIN, named, shared};
use crate::program::Program;
use crate::run::Found;

const MARKER: &str = "# shard-lint: allow(";

/// The names in a line's comment that allows lints.
fn allowed_in(line: &str) -> impl Iterator<Item = &str> {
    let names = line
        .split_once(MARKER)
        .and_then(|(_, rest)| rest.split_once(')'));
    names
        .into_iter()
        .flat_map(|(names, _)| names.split(','))
        .map(str::trim)
}

/// Whether a comment allows a lint, on a line of the code at `location` or alone on the line above it.
pub(super) fn is_allowed(program: &Program, lint: &Lint, location: Location) -> bool {
    let text = &program.module(location.file).file.text;
    let start = text[..location.start].rfind('\n').map_or(0, |at| at + 1);
    let end = text[location.end..]
        .find('\n')
        .map_or(text.len(), |at| location.end + at);
    let above = text[..start]
        .lines()
        .next_back()
        .filter(|line| line.trim_start().starts_with('#'));
    text[start..end]
        .lines()
        .chain(above)
        .flat_map(allowed_in)
        .any(|name| name.replace('-', "_") == lint.name)
}

pub(crate) fn is_join_allowed(program: &Program, found: &Found) -> bool {
    [found.join.location, found.place(), found.class.location()]
        .into_iter()
        .any(|at| is_allowed(program, &EXPOSED_JOIN, at))
}

pub(super) fn unknown_lints(program: &Program) -> Vec<Finding> {
    let mut findings = Vec::new();
    for module in program.reported() {
        for (start, _) in module.file.text.match_indices(MARKER) {
            let line = module.file.text[start..].lines().next().unwrap_or_default();
            for name in allowed_in(line).filter(|name| named(name).is_none()) {
                let location = Location {
                    file: module.index,
                    start,
                    end: start + line.len(),
                };
                findings.push(
                    shared("unknown_lint")
                        .finding(location, format!("there is no lint named `{name}`")),
                );
            }
        }
    }
    findings
}
