//! Rewrites a model's source so that it can be placed: `cargo shard-lint --fix`.
//!
//! Each round analyses the texts in memory and edits them, until a round has nothing to do. A split
//! type with an unbridged join does not compile, so when a join cannot be bridged the work starts
//! again with that type kept whole.

mod annotate;
mod bridge;
mod choice;
mod edit;
mod fields;
mod imports;
mod layout;
mod leaves;
mod round;

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use self::round::{Outcome, Round};
use crate::Project;
use crate::program::{Mode, Program, TypeId};
use crate::project::{load, on_threads};

/// How many rounds one attempt may take. Each level of joins nested in one expression takes one.
const MAX_ROUNDS: usize = 64;

/// Settings for [`Project::fix`].
#[derive(Clone, Debug, Default)]
pub struct FixOptions {
    ignored: Vec<String>,
    sorts_capitals_first: bool,
}

impl FixOptions {
    /// Leaves the findings of a lint alone, unless the code needs their fix to compile.
    pub fn ignore(mut self, lint: &str) -> Self {
        self.ignored.push(lint.into());
        self
    }

    /// Sorts imported names as rustfmt does for the edition of this year.
    pub fn edition(mut self, year: u16) -> Self {
        self.sorts_capitals_first = year >= 2024;
        self
    }

    fn ignores(&self, lint: &str) -> bool {
        self.ignored.iter().any(|ignored| ignored == lint)
    }
}

/// What [`Project::fix`] would change, and what it could not.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Fix {
    /// The files that change, in order of path.
    pub changes: Vec<Change>,
    /// What was left for the author.
    pub notes: Vec<Note>,
}

/// The new text of one file.
#[derive(Debug)]
#[non_exhaustive]
pub struct Change {
    /// The file, as [`SourceFile::path`](crate::SourceFile::path) names it.
    pub path: PathBuf,
    /// The text that was read.
    pub before: String,
    /// The text to write.
    pub after: String,
}

/// Why a type was not made placeable, or was kept whole.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub struct Note {
    /// The file with the cause.
    pub path: PathBuf,
    /// Its line in that file once that is fixed, from 1.
    pub line: usize,
    /// What was done about it, and what the author can do.
    pub message: String,
}

/// The fix went wrong, so it changes nothing.
#[derive(Debug)]
pub struct FixError(PathBuf, String);

impl std::fmt::Display for FixError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(
            formatter,
            "cannot fix {}, so nothing was changed: {}. This is a bug in the fix: please report it, and name the other files as paths to fix those",
            self.0.display(),
            self.1
        )
    }
}

impl std::error::Error for FixError {}

impl Project {
    /// Works out the edits that make the models in reported files placeable. It writes nothing.
    ///
    /// The types that those models hold are edited too, in whichever file they are.
    pub fn fix(&self, options: &FixOptions) -> Result<Fix, FixError> {
        let mut kept_whole = BTreeSet::new();
        loop {
            match attempt(self.clone(), options, &kept_whole)? {
                Attempt::Settled(fix) => return Ok(fix),
                Attempt::Stuck(types) => kept_whole.extend(types),
            }
        }
    }
}

enum Attempt {
    Settled(Fix),
    /// It split these types, and then could not bridge them.
    Stuck(Vec<TypeId>),
}

fn attempt(
    mut project: Project,
    options: &FixOptions,
    kept_whole: &BTreeSet<TypeId>,
) -> Result<Attempt, FixError> {
    let mut changes: BTreeMap<PathBuf, Change> = BTreeMap::new();
    let mut declared_split = None;
    let mut last = PathBuf::new();
    for _ in 0..MAX_ROUNDS {
        let loaded = load::load(&project);
        let broken = loaded.problems.iter().find(|(location, problem)| {
            changes.contains_key(&loaded.files[location.file].path) && problem.contains("parse")
        });
        if let Some((location, problem)) = broken {
            return Err(FixError(
                loaded.files[location.file].path.clone(),
                format!("after its edits, {problem}"),
            ));
        }
        let mut outcomes = on_threads(1, || {
            let program = Program::new(&loaded.lowered, &loaded.libraries, Mode::Suspect);
            Round::new(&program, &loaded.files, options, kept_whole).run()
        });
        let Outcome {
            edits,
            stuck,
            mut notes,
            split,
        } = outcomes.remove(0);
        let declared_split = declared_split.get_or_insert(split);
        let stuck: Vec<_> = stuck.difference(declared_split).copied().collect();
        if !stuck.is_empty() {
            return Ok(Attempt::Stuck(stuck));
        }
        if edits.is_empty() {
            notes.sort();
            notes.dedup();
            let changes = changes
                .into_values()
                .filter(|change| change.before != change.after)
                .collect();
            return Ok(Attempt::Settled(Fix { changes, notes }));
        }
        for (file, edits) in edits.into_files() {
            let file = &loaded.files[file];
            let after = edit::apply(&file.text, edits);
            project = project.text(&file.path, after.clone());
            changes
                .entry(file.path.clone())
                .or_insert_with(|| Change {
                    path: file.path.clone(),
                    before: file.text.clone(),
                    after: String::new(),
                })
                .after = after;
            last.clone_from(&file.path);
        }
    }
    Err(FixError(last, "its edits do not settle".into()))
}
