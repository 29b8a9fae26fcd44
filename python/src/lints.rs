//! The lints for PyTorch models, and the comments that allow them.

use std::collections::BTreeSet;

use foldhash::HashSet;
use shardable_analyzer::front_end::lint;
use shardable_analyzer::lints::{self, Level, Lint};
use shardable_analyzer::report::{Finding, Location};

use crate::headline::{self, fitting};
use crate::lists::LIST;
use crate::models::{Model, Survey};
use crate::program::Program;
use crate::program::classes::Class;
use crate::run::Found;
use crate::syntax::brief;

/// Every lint of this front end. It also reports `unanalysed_code` and `unknown_lint`.
pub static ALL: [&Lint; 5] = [
    &EXPOSED_JOIN,
    &MISSING_LIST,
    &OFFLOADED_WEIGHT,
    &UNMATCHED_NAME,
    &UNSEEN_CHILD,
];

/// The lint of this name, in either language. Hyphens may stand for underscores.
pub fn named(name: &str) -> Option<&'static Lint> {
    lints::named(name).or_else(|| {
        ALL.into_iter()
            .find(|lint| lint.name == name.replace('-', "_"))
    })
}

pub(crate) static EXPOSED_JOIN: Lint = lint(
    "exposed_join",
    Level::Deny,
    "In PyTorch: tensors from different devices can meet under the model's `_no_split_modules`.",
    r#"accelerate cuts every module whose class is not listed, and moves only the arguments of an uncut module's
`forward`. So in a module that is cut, an operation on the results of two children, or on an argument and a parameter,
fails under any device map that parts them.

List the class. If it holds the model's layers, or if it is called through a method other than `forward`, move a tensor:

```python
hidden = embedded + self.positions(ids).to(embedded.device)
```
"#,
);

static MISSING_LIST: Lint = lint(
    "missing_list",
    Level::Warn,
    "In PyTorch: a model that needs `_no_split_modules` has none.",
    r#"transformers takes a missing list for an empty one. The model then loads under `device_map="auto"`, is cut
anywhere, and fails in `forward`. `infer` gives the list, and `--fix` writes it.

A plain `nn.Module` needs the same list, which accelerate takes as `no_split_module_classes`. One that has joins and no
stack of layers gets only this warning, since it may be a layer of a model that was not given.
"#,
);

static OFFLOADED_WEIGHT: Lint = lint(
    "offloaded_weight",
    Level::Warn,
    "In PyTorch: a parameter is used outside its module's `forward`, where offload leaves it empty.",
    r#"With `"cpu"` or `"disk"` in a device map, a module's parameters are meta tensors except while its own `forward`
runs. That holds inside a listed class too. A parent that computes with `self.head.weight` then fails, or gets garbage.

Call the child, or bring its weights in with accelerate's `align_module_device`:

```python
with align_module_device(self.head):
    logits = F.linear(hidden.to(self.head.weight.device), self.head.weight)
```
"#,
);

static UNMATCHED_NAME: Lint = lint(
    "unmatched_name",
    Level::Warn,
    "In PyTorch: a name in `_no_split_modules` is not that of any class in the model.",
    r#"accelerate compares exact class names, and passes over one that matches nothing. The name may be misspelt, be
left from a copied model, or be that of a base class: a subclass does not match.
"#,
);

static UNSEEN_CHILD: Lint = lint(
    "unseen_child",
    Level::Warn,
    "In PyTorch: a child, a base class or a call cannot be seen, so the model is not proven safe.",
    r#"The class of a child such as `AutoModel.from_config(..)` is known only at run time, and an import may lead to
code that was not found. What such a child returns is taken to be on any device, but its own joins are not looked for.

The same goes for anything else that was not resolved and could touch the model's tensors or modules: a function, a
hook, a child that is replaced from outside, or the list itself. Inside a listed class nothing is reported, since it is
never cut.

Lint the model that it stands for by itself. To follow imports of transformers and diffusers, run in their environment.
"#,
);

const MARKER: &str = "# shard-lint: allow(";

fn shared(name: &str) -> &'static Lint {
    lints::named(name).expect("the analyzer has this lint")
}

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
fn is_allowed(program: &Program, lint: &Lint, location: Location) -> bool {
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
    let name = brief(&program.module(at.file).file.text[at.start..at.end]);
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

fn unknown_lints(program: &Program) -> Vec<Finding> {
    let mut findings = Vec::new();
    for module in program
        .modules()
        .into_iter()
        .filter(|module| module.is_reported)
    {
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

/// The files that could not be read, and the classes that could not be followed to their end.
pub(crate) fn unanalysed(survey: &Survey) -> Vec<Finding> {
    let program = survey.program;
    let lint = shared("unanalysed_code");
    let file = |module: &crate::program::Module| {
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
