//! Rewrites a model's source so that it can be placed: `cargo shard-lint --fix`.
//!
//! Each round analyses the texts in memory and edits them, until a round has nothing to do. A split
//! type with an unbridged join does not compile, so when a join cannot be bridged the work starts
//! again with that type kept whole.

mod annotate;
mod apart;
mod choice;
mod fields;
mod fused;
mod gguf;
mod imports;
mod learnt;
mod leaves;
mod linear;
mod matrices;
mod notes;
mod obstacles;
mod outcomes;
mod rename;
mod round;

use std::collections::BTreeMap;
use std::path::PathBuf;

use self::learnt::Learnt;
pub use self::notes::Note;
pub use self::outcomes::{FixedModel, Outcome};
use self::round::Found;
use crate::edit::options::{FixOptions, Optional};
use crate::edit::{self, Code};
use crate::ids::FileId;
use crate::program::Program;
use crate::project::Project;
use crate::project::load::{self, Loaded};
use crate::project::threads::on_threads;
use crate::report::SourceFile;

/// How many rounds one attempt may take. Each level of joins nested in one expression takes one.
const MAX_ROUNDS: usize = 64;

/// What [`Project::fix`] would change, and what it could not.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Fix {
    /// The files that change, in order of path.
    pub changes: Vec<Change>,
    /// What was left for the author.
    pub notes: Vec<Note>,
    /// What becomes of each model, the split ones first.
    pub models: Vec<FixedModel>,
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
    /// The builds that have `shardable`. The others need stand-ins for the items of it that the new text names.
    pub optional: Option<Optional>,
}

/// The fix cannot do what was asked, or went wrong, so it changes nothing.
#[derive(Debug)]
pub struct FixError(String);

impl std::fmt::Display for FixError {
    fn fmt(&self, formatter: &mut std::fmt::Formatter) -> std::fmt::Result {
        formatter.write_str(&self.0)
    }
}

impl std::error::Error for FixError {}

impl Project {
    /// Works out the edits that make the models in reported files placeable. It writes nothing.
    ///
    /// The types that those models hold are edited too, in whichever file they are.
    pub fn fix(&self, options: &FixOptions) -> Result<Fix, FixError> {
        let mut loaded = load::load(&self.inputs);
        let (mut found, originals) = settle(&mut loaded, options)?;
        for (location, problem) in &loaded.problems {
            let (file, message) = (
                &loaded.files[location.file],
                format!("this was not fixed: {problem}"),
            );
            found
                .notes
                .extend(file.is_reported.then(|| Note::at(file, *location, message)));
        }
        found.notes.sort();
        found.notes.dedup();
        let change = |(file, before): (FileId, String)| {
            let SourceFile { path, text, .. } = &loaded.files[file];
            (*text != before).then(|| Change {
                path: path.clone(),
                before,
                after: text.clone(),
                optional: found.optional[file].clone(),
            })
        };
        let mut changes: Vec<_> = originals.into_iter().filter_map(change).collect();
        changes.sort_by(|one, other| one.path.cmp(&other.path));
        Ok(Fix {
            changes,
            notes: found.notes,
            models: found.models,
        })
    }
}

/// Edits the texts until a round has nothing to do. Gives what it found, and the first text of each edited file.
fn settle(
    loaded: &mut Loaded,
    options: &FixOptions,
) -> Result<(Found, BTreeMap<FileId, String>), FixError> {
    let (mut rounds, mut learnt, mut originals) = (0, Learnt::default(), BTreeMap::new());
    loop {
        let found = on_threads(1, || analyse(loaded, options, &learnt)).remove(0);
        let texts: Vec<_> = if found.learnt.kept_whole != learnt.kept_whole {
            rounds = 0;
            std::mem::take(&mut originals).into_iter().collect()
        } else if found.edits.is_empty() {
            return match found.refusal {
                Some(refusal) => Err(FixError(format!("{refusal}. Nothing was changed"))),
                None => Ok((found, originals)),
            };
        } else {
            let edited = |(file, edits): (FileId, _)| {
                let text = &loaded.files[file].text;
                originals.entry(file).or_insert_with(|| text.clone());
                (file, edit::apply(text, edits))
            };
            found.edits.into_files().map(edited).collect()
        };
        (rounds, learnt) = (rounds + 1, found.learnt);
        let replaced = match texts.first() {
            Some((file, _)) if rounds > MAX_ROUNDS => Err((*file, "they do not settle".into())),
            _ => loaded.replace(&texts),
        };
        replaced.map_err(|(file, problem)| {
            FixError(format!(
                "cannot fix {}, so nothing was changed: after its edits, {problem}. This is a bug in the fix: \
                 please report it, and name the other files as paths to fix those",
                loaded.files[file].path.display()
            ))
        })?;
    }
}

/// Looks at the split types, and at all others only once those need nothing more.
fn analyse(loaded: &Loaded, options: &FixOptions, learnt: &Learnt) -> Found {
    let program = Program::new(&loaded.lowered, &loaded.crates);
    let code = Code::new(&program, &loaded.files, options);
    let found = round::run(&code, learnt.clone());
    if found.edits.is_empty() && found.learnt.kept_whole == learnt.kept_whole {
        return round::run(&code.in_full(), learnt.clone());
    }
    found
}
