//! Turns a survey into the report that the command prints.

use std::collections::BTreeSet;

use foldhash::HashSet;
use shardable_analyzer::report::{Finding, Join, ListCheck};
use shardable_analyzer::{Analysis, front_end};

use super::survey::{Model, Survey};
use crate::program::{Attribute, Class, Module};
use crate::run::{Found, Outcome};

impl Survey<'_> {
    pub fn report(mut self, mut findings: Vec<Finding>) -> Analysis {
        let program = self.program;
        let mut unknowns = BTreeSet::new();
        // A join in a child's method was found by following its parent.
        for at in 0..self.classes.len() {
            let (class, outcome) = &mut self.classes[at];
            let class = *class;
            let others = Outcome {
                joins: outcome
                    .joins
                    .extract_if(.., |it| it.class != class)
                    .collect(),
                ..Outcome::default()
            };
            self.note(&others);
        }
        unknowns.extend(
            self.outcomes()
                .flat_map(|(_, outcome)| &outcome.unknowns)
                .map(|it| (it.location, it.name.clone())),
        );
        unknowns.extend(
            self.models
                .iter()
                .flat_map(|model| model.unseen.iter().cloned()),
        );
        findings.sort_by_key(|finding| (finding.location, finding.lint.name));
        findings.dedup_by_key(|finding| (finding.location, finding.lint.name));

        let placed = |joins: &[Found]| -> Vec<(usize, Join)> {
            let mut joins: Vec<_> = joins
                .iter()
                .map(|it| (self.positions[it.class], it.join.clone()))
                .collect();
            joins.sort_by_key(|(class, join)| (join.location, *class));
            joins.dedup_by_key(|(class, join)| (join.location, *class));
            joins
        };
        // torch's own classes have no source here, so each stands at a model that needs it.
        let of_torch = self.models.iter().flat_map(|it| {
            it.inferred_layers
                .iter()
                .map(|name| (*name, it.class.location()))
        });
        let mut of_torch: Vec<_> = of_torch.collect();
        of_torch.sort();
        of_torch.dedup_by_key(|(name, _)| *name);
        let root = |model: &Model| {
            let names = model
                .declared
                .names
                .iter()
                .map(|(name, _)| (*name).to_owned());
            let declared = (!model.declared.is_missing).then(|| names.collect());
            let own = model.inferred.iter().map(|it| self.positions[it]);
            let of_torch = model
                .inferred_layers
                .iter()
                .filter_map(|name| of_torch.iter().position(|it| it.0 == *name));
            let list = ListCheck {
                declared,
                exposed: placed(&model.exposed.joins),
                bridges: placed(&model.bridges),
            };
            front_end::root(
                self.positions[model.class],
                own.chain(of_torch.map(|at| self.classes.len() + at))
                    .collect(),
                list,
            )
        };
        let roots = self.models.iter().map(root).collect();
        let mut layers: HashSet<&Class> = HashSet::default();
        for (class, _) in &self.classes {
            for member in class.members(program) {
                member.each(false, &mut |member, is_listed| {
                    layers.extend(member.class().filter(|_| is_listed).map(Class::written));
                });
            }
        }
        layers.extend(
            self.models
                .iter()
                .flat_map(|model| model.inferred.iter().copied()),
        );
        let class = |(class, outcome): (&'static Class, Outcome)| {
            let holds_layers =
                |it: &&Attribute| it.members.iter().any(|member| member.has_stack(program));
            let stack = class
                .attributes(program)
                .iter()
                .find(holds_layers)
                .filter(|_| !layers.contains(class));
            let joins = outcome.joins.into_iter().map(|found| found.join).collect();
            front_end::class(
                class.name(),
                class.location(),
                joins,
                stack.map(|it| it.name),
            )
        };
        let of_torch = of_torch
            .into_iter()
            .map(|(name, at)| front_end::class(name, at, Vec::new(), None));
        let types = self
            .classes
            .into_iter()
            .map(class)
            .chain(of_torch)
            .collect();
        let file = |module: &Module| {
            front_end::file(
                module.file.path.clone(),
                module.file.text.clone(),
                module.is_reported,
            )
        };
        let files = program.modules().into_iter().map(file).collect();
        let unknowns = unknowns
            .into_iter()
            .map(|(location, name)| (location, name.to_string()));
        front_end::analysis(files, types, roots, findings, unknowns)
    }
}
