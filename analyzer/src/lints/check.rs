//! What a lint is given to look at, and where its findings go.

use crate::flow::{self, Observer, Viewpoint};
use crate::ids::{FnId, TypeId};
use crate::observers::Observations;
use crate::program::{Program, Ty};
use crate::report::{self, Finding};
use crate::verdicts::Verdicts;

/// One type under one lint.
pub(super) struct Check<'a, 'p> {
    pub program: &'a Program<'p>,
    pub verdicts: &'a Verdicts<'a, 'p>,
    pub id: TypeId,
    pub ty: &'a report::Type,
    pub seen: &'a Observations,
    /// Each finding, with the function that it is in.
    pub findings: &'a mut Vec<(Finding, Option<FnId>)>,
}

impl<'a, 'p> Check<'a, 'p> {
    pub fn new(
        verdicts: &'a Verdicts<'a, 'p>,
        id: TypeId,
        findings: &'a mut Vec<(Finding, Option<FnId>)>,
    ) -> Self {
        Self {
            program: verdicts.program,
            verdicts,
            id,
            ty: &verdicts.types[id],
            seen: &verdicts.seen[id],
            findings,
        }
    }

    /// What one lint finds in one type.
    pub fn run(verdicts: &Verdicts, id: TypeId, lint: fn(&mut Check)) -> Vec<Finding> {
        let mut findings = Vec::new();
        lint(&mut Check::new(verdicts, id, &mut findings));
        findings.into_iter().map(|(finding, _)| finding).collect()
    }

    pub fn is_split(&self) -> bool {
        self.program.is_split(self.id)
    }

    /// Whether the type, or one under it, has a field that may hold code which the runtime cannot see into.
    pub fn hides_code(&self) -> bool {
        self.program.has_inside(vec![self.id], Ty::hides_code)
    }

    /// Evaluates functions from another viewpoint than that of the type's methods.
    pub fn observe(
        &self,
        viewpoint: Viewpoint,
        functions: impl IntoIterator<Item = FnId>,
        seen: &mut dyn Observer,
    ) {
        for function in functions {
            flow::run(self.verdicts.task(viewpoint), function, seen);
        }
    }

    /// The methods that other code may call, its own and those of the types in its opaque fields.
    pub fn entries(&self) -> Vec<FnId> {
        let types = self.program.types[self.id].hidden.iter().chain([&self.id]);
        types
            .flat_map(|id| self.verdicts.seen[*id].coverage.entries.clone())
            .collect()
    }

    /// Reports a finding in code that several types may reach. The type that the code belongs to may allow it too.
    pub fn report_once(&mut self, finding: Finding, function: Option<FnId>) {
        let is_allowed = |id| {
            self.program
                .is_of(id, |it| it.def.allows(finding.lint.name, []))
        };
        if !function.is_some_and(is_allowed) && !self.has_reported(&finding) {
            self.report(finding, function, &[]);
        }
    }

    /// Whether the same lint has a finding at the same place already.
    pub fn has_reported(&self, finding: &Finding) -> bool {
        let mut known = self.findings.iter().map(|(known, _)| known);
        known.any(|it| it.location == finding.location && it.lint.name == finding.lint.name)
    }

    /// Reports a finding, unless the type, the impl of `function`, or one of `fields` allows it.
    pub fn report(&mut self, finding: Finding, function: Option<FnId>, fields: &[usize]) {
        let (def, lint) = (self.program.types[self.id].def, finding.lint.name);
        if !def.allows(lint, fields.iter().copied()) && !self.program.impl_allows(function, lint) {
            self.findings.push((finding, function));
        }
    }
}
