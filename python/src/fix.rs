//! Completes each model's list and writes the simple bridges. It only inserts text, so the formatting stays.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use foldhash::HashSet;
use ruff_python_ast::{Expr, Stmt};
use ruff_text_size::Ranged;
use shardable_analyzer::report::Location;
use shardable_analyzer::{Fix, front_end};

use crate::lints::is_join_allowed;
use crate::lists::{Declared, LIST};
use crate::models::{Model, Survey};
use crate::program::{Class, Module, Program};
use crate::run::Found;
use crate::syntax::{self, File, elements_of, text_of};

/// A bridge moves a tensor, which can show a further join.
const MAX_ROUNDS: usize = 6;

/// For each file, what replaces some of its bytes.
type Edits = BTreeMap<usize, Vec<(std::ops::Range<usize>, String)>>;

pub(crate) fn run(files: &[PathBuf], libraries: &[PathBuf]) -> Fix {
    let originals = syntax::read_all(files);
    let (mut files, mut notes) = (originals.clone(), BTreeSet::new());
    for round in 1..=MAX_ROUNDS {
        let program = Program::new(files.clone(), libraries);
        let survey = Survey::of(&program);
        // The joins that are left depend on the lists.
        let edits = Some(lists(&survey))
            .filter(|edits| !edits.is_empty())
            .unwrap_or_else(|| bridges(&survey));
        if edits.is_empty() || round == MAX_ROUNDS {
            let left = models(&survey)
                .flat_map(|model| &model.exposed.joins)
                .filter(|it| !is_join_allowed(&program, it));
            for found in left {
                let is_own = program.module(found.place().file).is_reported;
                let place = if is_own {
                    found.place()
                } else {
                    found.join.location
                };
                let (file, line) = program.line(place);
                let message = format!(
                    "`{}` needs a `.to(...)` that is not simple: {}",
                    found.class.name(),
                    found.join.reason()
                );
                notes.insert((file, line, message, true));
            }
            break;
        }
        for (index, edits) in edits {
            let edited = syntax::parse(&files[index].path, apply(&files[index].text, edits));
            // What does not parse is dropped, and its joins are then reported as left.
            if edited.problem.is_none() {
                files[index] = edited;
            }
        }
    }
    let changed = || {
        originals
            .iter()
            .zip(&files)
            .filter(|(before, after)| before.text != after.text)
    };
    for (file, source) in changed().filter_map(|(file, _)| Some((file, generated_from(file)?))) {
        let message = format!(
            "this file is generated, so make the same change in {source}, or it will be lost"
        );
        notes.insert((file.path.clone(), 1, message, true));
    }
    let changes = changed()
        .map(|(before, after)| (before.path.clone(), before.text.clone(), after.text.clone()));
    front_end::fix(changes, notes.into_iter())
}

fn models<'s>(survey: &'s Survey) -> impl Iterator<Item = &'s Model> {
    survey.models.iter().filter(|model| !model.may_be_part)
}

/// The modular file that transformers made this one from.
fn generated_from(file: &File) -> Option<&str> {
    let mut comments = file
        .text
        .lines()
        .take_while(|line| line.trim_start_matches('\u{feff}').starts_with('#'));
    comments.find_map(|line| {
        Some(
            line.split_once("automatically generated from ")?
                .1
                .trim()
                .trim_end_matches('.'),
        )
    })
}

fn apply(text: &str, mut edits: Vec<(std::ops::Range<usize>, String)>) -> String {
    edits.sort_by_key(|(range, _)| range.start);
    let (mut result, mut done) = (String::new(), 0);
    for (range, new) in edits {
        result += &text[done..range.start];
        result += &new;
        done = range.end;
    }
    result + &text[done..]
}

/// The class whose body should have a model's list: the one that has it, or the base that its file's models share.
fn owner_of(
    Model {
        class, declared, ..
    }: &Model,
) -> &'static Class {
    let is_near = |other: &&Class| std::ptr::eq(other.module, class.module);
    let declaring = declared.setting.map(|(_, owner)| owner);
    match declaring {
        Some(owner) if is_near(&owner) => owner,
        // A list that is nearer in the order of inheritance would hide one on a base.
        Some(_) => class,
        None => class
            .lineage()
            .filter(is_near)
            .filter(|base| base.is_model())
            .last()
            .unwrap_or(class),
    }
}

fn lists(survey: &Survey) -> Edits {
    let mut wanted: Vec<(&'static Class, BTreeSet<&str>)> = Vec::new();
    for model in models(survey) {
        let joins = model
            .exposed
            .joins
            .iter()
            .filter(|it| !is_join_allowed(survey.program, it));
        let is_mended_by_list =
            |found: &Found| model.bridges.iter().all(|it| it.place() != found.place());
        if !joins.into_iter().any(is_mended_by_list) {
            continue;
        }
        let (lacking, owner) = (model.lacking(), owner_of(model));
        match wanted.iter_mut().rev().find(|(known, _)| *known == owner) {
            Some((_, names)) => names.extend(lacking),
            None => wanted.push((owner, lacking.collect())),
        }
    }
    let mut edits = Edits::new();
    for (owner, names) in wanted.into_iter().filter(|(_, names)| !names.is_empty()) {
        let declared = survey.lists.declared(owner);
        let own = declared
            .setting
            .filter(|(it, class)| *class == owner && it.module.is_reported);
        let module = own.map_or(owner.module, |(it, _)| it.module);
        let edit = add_names(
            owner,
            (module, own.map(|(it, _)| it.value)),
            &declared,
            names,
        );
        let file = edits.entry(module.index).or_default();
        // Two plain models may have one list. The next round completes it.
        file.extend(edit.filter(|(range, _)| file.iter().all(|(known, _)| known != range)));
    }
    edits
}

/// `own` is the expression that sets the class's own list, in `module`.
fn add_names(
    owner: &'static Class,
    (module, own): (&Module, Option<&'static Expr>),
    declared: &Declared,
    mut names: BTreeSet<&str>,
) -> Option<(std::ops::Range<usize>, String)> {
    let text = &module.file.text;
    let newline = if text.contains("\r\n") { "\r\n" } else { "\n" };
    let line_before = |at: usize| &text[text[..at].rfind('\n').map_or(0, |start| start + 1)..at];
    let written = |names: &BTreeSet<&str>, quote: char, separator: &str| {
        names
            .iter()
            .map(|name| format!("{quote}{name}{quote}"))
            .collect::<Vec<_>>()
            .join(separator)
    };
    match own.map(|list| (list, elements_of(list))) {
        Some((_, Some([.., last]))) => {
            let quote = if text_of(last).is_some() && module.text(last).starts_with('\'') {
                '\''
            } else {
                '"'
            };
            let indent = line_before(last.start().into());
            let separator = if indent.trim().is_empty() {
                format!(",{newline}{indent}")
            } else {
                ", ".into()
            };
            Some((
                last.end().into()..last.end().into(),
                format!("{separator}{}", written(&names, quote, &separator)),
            ))
        }
        Some((list, elements)) if elements.is_some() || list.is_none_literal_expr() => Some((
            list.range().into(),
            format!("[{}]", written(&names, '"', ", ")),
        )),
        Some((list, _)) => Some((
            list.range().into(),
            format!("[*{}, {}]", module.text(list), written(&names, '"', ", ")),
        )),
        None => {
            names.extend(declared.names.iter().map(|(name, _)| name));
            let line = format!("{LIST} = [{}]", written(&names, '"', ", "));
            // It goes after the docstring and the other variables.
            let is_heading = |stmt: &&Stmt| {
                stmt.is_assign_stmt()
                    || stmt.is_ann_assign_stmt()
                    || stmt
                        .as_expr_stmt()
                        .is_some_and(|it| matches!(*it.value, Expr::StringLiteral(_)))
            };
            let first = owner.def.body.first()?;
            let (start, before) = (
                usize::from(first.start()),
                line_before(first.start().into()),
            );
            match owner.def.body.iter().take_while(is_heading).last() {
                _ if !before.trim().is_empty() => Some((start..start, format!("{line}; "))),
                Some(last) => {
                    let end = usize::from(last.end());
                    let end = text[end..]
                        .find(['\r', '\n'])
                        .map_or(text.len(), |rest| end + rest);
                    Some((end..end, format!("{newline}{before}{line}")))
                }
                None => Some((start..start, format!("{line}{newline}{newline}{before}"))),
            }
        }
    }
}

fn bridges(survey: &Survey) -> Edits {
    let outcomes = || models(survey).map(|model| &model.exposed);
    let numbers: HashSet<Location> = outcomes()
        .flat_map(|outcome| outcome.numbers.iter().copied())
        .collect();
    let (mut edits, mut done) = (Edits::new(), HashSet::default());
    for found in outcomes().flat_map(|outcome| &outcome.joins) {
        let Some(bridge) = &found.bridge else {
            continue;
        };
        let mut places = bridge
            .wraps
            .iter()
            .map(|(place, ..)| place)
            .chain([&bridge.anchor]);
        if !survey.program.module(found.place().file).is_reported
            || places.any(|place| numbers.contains(place))
            || is_join_allowed(survey.program, found)
            || !done.insert(found.place())
        {
            continue;
        }
        let file = edits.entry(found.place().file).or_default();
        for (Location { start, end, .. }, before, after) in &bridge.wraps {
            // An inner operand was bridged first, so this opens before it and closes after it.
            file.insert(0, (*start..*start, before.clone()));
            file.push((*end..*end, after.clone()));
        }
    }
    edits
}
