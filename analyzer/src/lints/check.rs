//! What a lint is given to look at, and where its findings go.

use crate::flow::{self, Observer, Viewpoint};
use crate::ir::{Name, Span};
use crate::observers::Observations;
use crate::program::{FnId, Program, Ty, TypeId};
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
        self.program.types[self.id].def.is_split()
    }

    /// The functions that give a value of the type, wherever they are written.
    pub fn constructors(&self) -> impl Iterator<Item = FnId> {
        let functions = self.program.functions.indices();
        functions.filter(|function| self.program.builds(*function, self.id))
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
        let is_allowed = |id| self.program.is_of(id, |it| allows(&it.def.allow, &finding));
        let is_same = |known: &Finding| {
            known.location == finding.location && known.lint.name == finding.lint.name
        };
        if !function.is_some_and(is_allowed)
            && !self.findings.iter().any(|(known, _)| is_same(known))
        {
            self.report(finding, function, &[]);
        }
    }

    /// Reports a finding, unless the type, the impl of `function`, or one of `fields` allows it.
    pub fn report(&mut self, finding: Finding, function: Option<FnId>, fields: &[usize]) {
        let def = self.program.types[self.id].def;
        let mut fields = fields.iter().filter_map(|field| def.fields.get(*field));
        if !allows(&def.allow, &finding)
            && !fields.any(|field| allows(&field.allow, &finding))
            && !is_allowed_in(self.program, function, &finding)
        {
            self.findings.push((finding, function));
        }
    }
}

pub(super) fn allows(allowed: &[(Name, Span)], finding: &Finding) -> bool {
    allowed.iter().any(|(name, _)| **name == *finding.lint.name)
}

pub(super) fn is_allowed_in(program: &Program, function: Option<FnId>, finding: &Finding) -> bool {
    let owner = function.and_then(|function| program.functions[function].owner);
    owner.is_some_and(|owner| allows(&program.impls[owner].def.allow, finding))
}
