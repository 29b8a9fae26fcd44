//! Turns a survey into findings.

use std::collections::BTreeSet;

use foldhash::HashSet;
use shardable_analyzer::report::{Finding, Location};

use super::allow::{is_allowed, is_join_allowed, unknown_lints};
use super::definitions::{
    EXPOSED_JOIN, MISSING_LIST, OFFLOADED_WEIGHT, UNMATCHED_NAME, UNSEEN_CHILD, shared,
};
use super::headline::{self, fitting};
use crate::lists::LIST;
use crate::models::{Model, Survey};
use crate::program::{Class, Module, Program};
use crate::run::Found;
use crate::syntax::brief;

pub(crate) fn run(survey: &Survey) -> Vec<Finding> {
    let program = survey.program;
    let (mut findings, mut seen) = (Vec::new(), HashSet::default());
    for model in &survey.models {
        let is_new = |found: &&Found| {
            seen.insert((found.class, found.join.location)) && !is_join_allowed(program, found)
        };
        let joins = model
            .exposed
            .joins
            .iter()
            .filter(|_| !model.may_be_part)
            .filter(is_new);
        findings.extend(joins.map(|found| exposed_join(program, model, found)));
        findings.extend(missing_list(program, model));
        findings.extend(
            model
                .unseen
                .iter()
                .map(|(location, name)| unseen_child(program, model, *location, name)),
        );
        findings.extend(model.declared.unread.map(|location| {
            let mut unread =
                UNSEEN_CHILD.finding(location, format!("the names in `{LIST}` could not be read"));
            unread.help = "write them out; until then they are taken to be enough".into();
            unread
        }));
    }
    // One mistake is one finding.
    let joins: Vec<_> = survey
        .models
        .iter()
        .flat_map(|it| &it.exposed.joins)
        .map(Found::place)
        .collect();
    let is_in_join = |at: &Location| {
        joins
            .iter()
            .any(|it| it.file == at.file && it.start <= at.start && at.end <= it.end)
    };
    let reads: BTreeSet<Location> = survey
        .models
        .iter()
        .flat_map(|it| it.offloaded.iter().copied())
        .collect();
    findings.extend(
        reads
            .into_iter()
            .filter(|at| !is_in_join(at))
            .map(|at| offloaded_weight(program, at)),
    );
    findings.extend(unmatched_names(survey));
    findings.extend(unknown_lints(program));
    findings.retain(|finding| !is_allowed(program, finding.lint, finding.location));
    findings
}

fn quoted<'a>(names: impl Iterator<Item = &'a str>) -> String {
    Vec::from_iter(names.map(|name| format!("\"{name}\""))).join(", ")
}

fn missing_list(program: &Program, model: &Model) -> Option<Finding> {
    let (name, lacking) = (model.class.name(), quoted(model.lacking()));
    let (message, help) = if model.may_be_part {
        let join = model
            .exposed
            .joins
            .iter()
            .find(|it| !is_join_allowed(program, it))?;
        let names = if model.bridges.is_empty() {
            lacking
        } else {
            format!("\"{name}\"")
        };
        let help = format!(
            "{}; lint it with the model that holds it, or list {names}",
            join.join.reason()
        );
        ("has joins, and is in no list".to_owned(), help)
    } else if model.effective.is_empty() && model.declared.is_missing && !lacking.is_empty() {
        let help = match model.class.is_model() {
            true => format!("add `{LIST} = [{lacking}]`"),
            false => format!(
                "add `{LIST} = [{lacking}]`, and pass it to accelerate as `no_split_module_classes`"
            ),
        };
        (format!("has no `{LIST}`"), help)
    } else {
        return None;
    };

    let message = fitting([
        format!("`{name}` {message}"),
        format!("this model {message}"),
    ]);
    let mut missing = MISSING_LIST.finding(model.class.location(), message);
    missing.help = help;
    Some(missing)
}

fn unseen_child(program: &Program, model: &Model, location: Location, name: &str) -> Finding {
    let is_here = program.module(location.file).is_reported;
    let place = if is_here {
        location
    } else {
        model.class.location()
    };
    let mut unseen = UNSEEN_CHILD.finding(place, format!("`{}` was not analysed", brief(name)));
    unseen
        .related
        .extend((!is_here).then(|| (location, "it is here".into())));
    unseen.help = "check it by itself and allow this, or list the layer that it is in".into();
    unseen
}

fn offloaded_weight(program: &Program, at: Location) -> Finding {
    let name = brief(program.text(at));
    let mut read = OFFLOADED_WEIGHT.finding(at, format!("`{name}` is a meta tensor under offload"));
    read.cut = Some("a device map that puts its module on \"cpu\" or \"disk\"".into());
    read.help = "call its module, or use it under accelerate's `align_module_device`".into();
    read
}

fn exposed_join(program: &Program, model: &Model, found: &Found) -> Finding {
    let Found {
        class,
        join,
        is_cut,
        ..
    } = found;
    let (name, root) = (class.name(), model.class.name());
    let mut exposed = EXPOSED_JOIN.finding(join.location, headline::of_join(program, found));
    exposed.label = join.reason();
    exposed.related = join
        .inner
        .map(|inner| (inner, "they meet here".into()))
        .into_iter()
        .collect();
    exposed.cut = Some(match is_cut {
        true => format!("a device map for `{root}` that cuts `{name}`"),
        false => format!("a device map for `{root}`, since only `forward` has its arguments moved"),
    });
    let needs_bridge = model
        .bridges
        .iter()
        .any(|it| it.join.location == join.location);
    let lacking = quoted(model.lacking());
    exposed.help = match needs_bridge || lacking.is_empty() {
        true => "move one to the other's device, with `a.to(b.device)`".into(),
        false => format!("add {lacking} to `{LIST}`"),
    };
    exposed
}

/// A list serves every model that inherits it, so a name is stale only if none of them has such a class.
fn unmatched_names(survey: &Survey) -> Vec<Finding> {
    let mut lists: Vec<(&'static Class, Vec<&Model>)> = Vec::new();
    for model in &survey.models {
        let is_own = model.class.is_model() || survey.lists.is_set_on(model.class);
        let Some((_, owner)) = model
            .declared
            .setting
            .filter(|(it, _)| it.module.is_reported && is_own)
        else {
            continue;
        };
        match lists.iter_mut().rev().find(|(known, _)| *known == owner) {
            Some((_, models)) => models.push(model),
            None => lists.push((owner, vec![model])),
        }
    }
    let mut findings = Vec::new();
    for (owner, models) in lists
        .into_iter()
        .filter(|(_, models)| models.iter().all(|it| !it.has_unknown_class))
    {
        let is_known = |name: &str| {
            let mut classes = models
                .iter()
                .flat_map(|model| model.classes.iter().copied());
            classes.any(|class| class.name() == name)
                || models.iter().any(|model| model.layers.contains(name))
                || survey
                    .program
                    .classes(owner.module)
                    .iter()
                    .any(|it| it.name() == name && it.is_module() && !is_base(it, &models))
        };
        let names = survey.lists.declared(owner).names.into_iter();
        for (name, location) in
            names.filter(|(name, at)| !is_known(name) && survey.program.module(at.file).is_reported)
        {
            let long = format!(
                "`{}` has no module of the class `{name}`",
                models[0].class.name()
            );
            let mut unmatched = UNMATCHED_NAME.finding(
                location,
                fitting([long, format!("no module is a `{name}`")]),
            );
            unmatched.help = "write the exact name of a class, or remove it".into();
            findings.push(unmatched);
        }
    }
    findings
}

/// Whether `class` is one of the models' classes, or a base of one.
fn is_base(class: &'static Class, models: &[&Model]) -> bool {
    models
        .iter()
        .flat_map(|model| &model.classes)
        .any(|other| other.lineage().any(|base| base == class))
}

/// The files that could not be read, and the classes that could not be followed to their end.
pub(crate) fn unanalysed(survey: &Survey) -> Vec<Finding> {
    let program = survey.program;
    let lint = shared("unanalysed_code");
    let file = |module: &Module| {
        let (range, problem) = module.file.problem.as_ref()?;
        Some(lint.finding(
            module.location(range),
            format!("this file was not analysed: {problem}"),
        ))
    };
    let class = |class: &Class| {
        lint.finding(
            class.location(),
            format!("`{}.forward` is too large to follow", class.name()),
        )
    };
    let classes = survey
        .outcomes()
        .filter_map(|(class, outcome)| outcome.is_incomplete.then_some(class))
        .map(class)
        .filter(|it| !is_allowed(program, lint, it.location));
    program
        .modules()
        .into_iter()
        .filter_map(file)
        .chain(classes)
        .collect()
}
