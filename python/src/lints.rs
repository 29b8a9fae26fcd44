//! The lints for PyTorch models, and the comments that allow them.

use foldhash::HashSet;
use shardable_analyzer::front_end::lint;
use shardable_analyzer::lints::{self, Level, Lint};
use shardable_analyzer::report::{Finding, Location};

use crate::models::{LIST, Model, Survey, declared};
use crate::program::Program;
use crate::program::classes::Class;
use crate::run::Found;

/// Every lint of this front end. It also reports `unanalysed_code` and `unknown_lint`.
pub static ALL: [&Lint; 4] = [&EXPOSED_JOIN, &MISSING_LIST, &UNMATCHED_NAME, &UNSEEN_CHILD];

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
    "In PyTorch: a child or a base class cannot be seen, so the model is not proven safe.",
    r#"The class of a child such as `AutoModel.from_config(..)` is known only at run time, and an import may lead to
code that was not found. What such a child returns is taken to be on any device, but its own joins are not looked for.

Lint the model that it stands for by itself. To let imports of transformers be followed, run in its virtual environment.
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
        findings.extend(
            model
                .exposed
                .joins
                .iter()
                .filter(is_new)
                .map(|found| exposed_join(model, found)),
        );
        if model.effective.is_empty()
            && declared(model.class).is_none()
            && !model.inferred.is_empty()
        {
            let names: Vec<_> = model
                .inferred
                .iter()
                .map(|class| format!("\"{}\"", class.name()))
                .collect();
            let mut missing = MISSING_LIST.finding(
                model.class.location(),
                format!("`{}` has no `{LIST}`", model.class.name()),
            );
            missing.help = format!("add `{LIST} = [{}]`", names.join(", "));
            findings.push(missing);
        }
        for (location, name) in &model.unseen {
            let is_here = program.module(location.file).is_reported;
            let location = if is_here {
                *location
            } else {
                model.class.location()
            };
            let mut unseen =
                UNSEEN_CHILD.finding(location, format!("what `{name}` gives was not analysed"));
            unseen.help = "lint that model by itself, and then allow this".into();
            findings.push(unseen);
        }
    }
    findings.extend(unmatched_names(survey));
    findings.extend(unknown_lints(program));
    findings.retain(|finding| !is_allowed(program, finding.lint, finding.location));
    findings
}

fn exposed_join(
    model: &Model,
    Found {
        class,
        join,
        is_cut,
        ..
    }: &Found,
) -> Finding {
    let (name, root) = (class.name(), model.class.name());
    let mut exposed = EXPOSED_JOIN.finding(
        join.location,
        format!("{} join in `{name}`: {}", join.kind.name(), join.reason()),
    );
    exposed.label = "these may be on different devices".into();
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
    let lacking = model
        .inferred
        .iter()
        .filter(|class| !model.effective.contains(class.name()));
    let lacking: Vec<_> = lacking
        .map(|class| format!("\"{}\"", class.name()))
        .collect();
    exposed.help = match needs_bridge || lacking.is_empty() {
        true => "move one to the other's device, with `a.to(b.device)`".into(),
        false => format!("add {} to `{LIST}`", lacking.join(", ")),
    };
    exposed
}

/// A list serves every model that inherits it, so a name is stale only if none of them has such a class.
fn unmatched_names(survey: &Survey) -> Vec<Finding> {
    let mut lists: Vec<(&'static Class, Vec<&Model>)> = Vec::new();
    for model in &survey.models {
        let Some((_, owner)) = model
            .class
            .constant(LIST)
            .filter(|(_, owner)| owner.module.is_reported)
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
        .filter(|(_, models)| models.iter().all(|it| it.unseen.is_empty()))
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
        for (name, expr) in declared(owner)
            .into_iter()
            .flatten()
            .filter(|(name, _)| !is_known(name))
        {
            let message = format!(
                "`{}` has no module of the class `{name}`",
                models[0].class.name()
            );
            let mut unmatched = UNMATCHED_NAME.finding(owner.module.location(expr), message);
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
