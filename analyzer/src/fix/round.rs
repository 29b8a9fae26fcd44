//! One analysis of the texts as they stand, and the edits that follow from it.

use std::collections::BTreeSet;

use index_vec::IndexVec;

use super::choice::Choice;
use super::learnt::Learnt;
use super::notes::Note;
use super::outcomes::{self, FixedModel};
use super::{annotate, apart, fused, gguf, leaves, linear, obstacles};
use crate::contract::Obstacle;
use crate::edit::options::Optional;
use crate::edit::{Code, Editor, Edits, Extent};
use crate::ids::{FileId, TypeId};
use crate::lints;
use crate::report::{Level, Subject};

/// What a round found.
#[derive(Default)]
pub(super) struct Found {
    pub edits: Edits,
    pub notes: Vec<Note>,
    pub models: Vec<FixedModel>,
    pub learnt: Learnt,
    /// Why a field that was asked for cannot be declared `apart`.
    pub refusal: Option<String>,
    pub optional: IndexVec<FileId, Option<Optional>>,
}

/// Takes the steps in order, and stops at the first that edits anything, since each builds on those before it.
pub(super) fn run(code: &Code, mut learnt: Learnt) -> Found {
    let (mut editor, mut notes, mut models) = (Editor::new(code), Vec::new(), Vec::new());
    let mut choice = annotate::models(&mut editor, &mut learnt);
    if editor.edits.is_empty() {
        learnt.passed.extend(passed_types(code));
        choice = annotate::models(&mut editor, &mut learnt);
    }
    if editor.edits.is_empty() {
        leaves::expose(code, &choice, &mut editor.edits);
    }
    if editor.edits.is_empty() {
        gguf::adopt(&mut editor, &choice);
    }
    if editor.edits.is_empty() && code.options.replaces_linear {
        notes = linear::substitute(code, &mut editor.edits);
    }
    let kept_whole = learnt.kept_whole.clone();
    let mut refusal = None;
    if editor.edits.is_empty() {
        notes.extend(mend_findings(&mut editor, &choice, &mut learnt));
        // These depend on no finding's fix, so they need no round of their own.
        if code.extent == Extent::All {
            let replaced = fused::replace(&mut editor, &choice);
            refusal = apart::declare(&mut editor, &choice, &replaced).err();
        }
    }
    if editor.edits.is_empty() && code.extent == Extent::All {
        notes.extend(on_held_back(code, &editor.held_back));
        notes.extend(Note::on_opaque_fields(code, choice.types.keys().copied()));
        for (id, reason) in &kept_whole {
            notes.extend(obstacles::notes(code, *id, reason));
        }
        models = outcomes::of_models(code, &kept_whole);
    }
    editor.imports.write(code, &mut editor.edits);
    Found {
        edits: editor.edits,
        notes,
        models,
        learnt,
        refusal,
        optional: code.optional.clone(),
    }
}

/// The types that cross a routed call or return to a caller, and are not `Shardable`.
fn passed_types(code: &Code) -> Vec<TypeId> {
    let seen = code.verdicts().seen.iter();
    let arguments = seen.flat_map(|seen| &seen.arguments.found);
    let lacking = arguments.filter_map(|argument| match argument.what {
        Obstacle::Lacks(id) => Some(id),
        _ => None,
    });
    let is_reported =
        |file: FileId| code.files[file].is_reported && !code.options.ignores("unmovable_result");
    let returned = lints::returned_types(code.verdicts(), &is_reported);
    lacking.chain(returned).collect()
}

/// Gives a note for each finding that cannot be mended.
fn mend_findings(editor: &mut Editor, choice: &Choice, learnt: &mut Learnt) -> Vec<Note> {
    let (code, types, mut notes) = (editor.code, &editor.code.program.types, Vec::new());
    let files: BTreeSet<_> = choice.types.keys().map(|id| types[*id].file).collect();
    let mut split = learnt.split.clone();
    split.retain(|id| types[*id].def.is_split());
    for finding in lints::mendable(code, &|file| files.contains(&file)) {
        let owner = match finding.subject {
            Subject::Type(id)
            | Subject::Field(id, _)
            | Subject::Impl(id, _)
            | Subject::Join(id, _) => Some(TypeId::new(id)),
            Subject::Code => None,
        };
        let is_ignored =
            code.options.ignores(finding.lint.name) && finding.lint.level != Level::Deny;
        if is_ignored || owner.is_some_and(|id| !choice.types.contains_key(&id)) {
            continue;
        }
        if let (Err(reason), Some(id)) = (lints::fix(&finding, editor), owner) {
            notes.push(Note::new(code, finding.location, reason.clone()));
            if split.contains(&id) {
                learnt.kept_whole.entry(id).or_insert(reason);
            }
        }
    }
    for id in split {
        if let Some(reason) = obstacles::beside_joins(code, id) {
            learnt.kept_whole.entry(id).or_insert(reason);
        }
    }
    notes
}

fn on_held_back(code: &Code, types: &[TypeId]) -> Option<Note> {
    let first = &code.verdicts().types[*types.first()?];
    let others = match types.len() {
        1 => String::new(),
        count => format!(" and {} more", count - 1),
    };
    let message = format!(
        "an unsafe fix was held back: `#[shard(random)]` on `{}`{others}. It lets a seed reach every GPU, but a \
         seeded run then draws other numbers than it does now. Pass `--unsafe-fixes` to write it",
        first.name
    );
    Some(Note {
        needs_action: false,
        ..Note::new(code, first.location, message)
    })
}
