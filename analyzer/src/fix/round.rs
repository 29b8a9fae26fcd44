//! One analysis of the texts as they stand, and the edits that follow from it.

use std::collections::{BTreeMap, BTreeSet};

use index_vec::IndexVec;

use super::choice::Choice;
use super::notes::Note;
use super::options::FixOptions;
use super::outcomes::{self, FixedModel};
use super::{annotate, generics, gguf, leaves, linear};
use crate::contract::Obstacle;
use crate::edit::{Code, Editor, Edits, Extent, Optional};
use crate::lints;
use crate::program::{FileId, TypeId};
use crate::report::{Level, Subject};

/// How many joins of one type get a note of their own.
const MAX_NAMED_JOINS: usize = 4;

/// What rounds pass on. Edits add no type and no file, so a `TypeId` or a `FileId` stays valid from round to round.
#[derive(Clone, Default)]
pub(super) struct Learnt {
    /// The types that the fix has split. Those that their author split stay so.
    split: BTreeSet<TypeId>,
    /// Those of them with a join that cannot be bridged, each with a reason.
    pub kept_whole: BTreeMap<TypeId, String>,
    /// The types that cross a routed call, and were not `Shardable`.
    passed: BTreeSet<TypeId>,
}

/// What a round found.
#[derive(Default)]
pub(super) struct Found {
    pub edits: Edits,
    pub notes: Vec<Note>,
    pub models: Vec<FixedModel>,
    pub learnt: Learnt,
    pub optional: IndexVec<FileId, Option<Optional>>,
}

pub(super) struct Round<'r, 'a, 'p> {
    pub code: &'r Code<'a, 'p>,
    pub options: &'r FixOptions,
    pub kept_whole: &'r BTreeMap<TypeId, String>,
}

impl Round<'_, '_, '_> {
    /// Whether a type that is not declared split should be.
    fn should_split(&self, id: TypeId) -> bool {
        let def = self.code.program.types[id].def;
        let mut allowed = def
            .allow
            .iter()
            .chain(def.fields.iter().flat_map(|field| &field.allow));
        let is_meant_whole = def.is_manual
            || allowed.any(|(lint, _)| &**lint == "trapped_stack")
            || !def.declarations.is_empty() && self.options.ignores("trapped_stack");
        self.code.structure.stack[id].is_some()
            && !def.is_split()
            && !is_meant_whole
            && !self.kept_whole.contains_key(&id)
    }

    pub fn run(&self, learnt: Learnt) -> Found {
        let mut found = Found {
            learnt,
            optional: self.code.optional.clone(),
            ..Found::default()
        };
        let mut editor = Editor::new(self.code);
        editor.allows_unsafe = self.options.allows_unsafe;
        let mut choice = self.annotate(&mut editor, &mut found.learnt);
        if editor.edits.is_empty() {
            found.learnt.passed.extend(self.passed_types());
            choice = self.annotate(&mut editor, &mut found.learnt);
        }
        if editor.edits.is_empty() {
            leaves::expose(self.code, &choice, &mut editor.edits);
        }
        if editor.edits.is_empty() {
            gguf::adopt(&mut editor, &choice);
        }
        if editor.edits.is_empty() && self.options.replaces_linear {
            found.notes = linear::substitute(self.code, &mut editor.edits);
        }
        if editor.edits.is_empty() {
            self.mend_findings(&choice, &mut editor, &mut found);
        }
        found.notes.extend(self.on_held_back(&editor.held_back));
        found.edits = editor.finish();
        if found.edits.is_empty() && self.code.extent == Extent::All {
            found.notes.extend(Note::on_opaque_fields(
                self.code,
                choice.types.keys().copied(),
            ));
            found.notes.extend(
                self.kept_whole
                    .iter()
                    .flat_map(|(id, reason)| self.why_whole(*id, reason)),
            );
            found.models = outcomes::of_models(self.code, self.options, self.kept_whole);
        }
        found
    }

    /// Makes the models `Shardable`, and the types that are passed between their parts.
    fn annotate(&self, editor: &mut Editor, learnt: &mut Learnt) -> Choice {
        let (program, types) = (self.code.program, &self.code.program.types);
        let is_annotated =
            |id: &TypeId| types[*id].def.derives || !types[*id].def.declarations.is_empty();
        let mut wanted = self.code.structure.roots.clone();
        wanted.extend(types.indices().filter(is_annotated));
        wanted.retain(|id| self.code.files[types[*id].file].is_reported);
        wanted.extend(&learnt.passed);
        let choice = Choice::of(program, self.code.files, wanted);
        learnt
            .split
            .extend(choice.types.keys().filter(|id| self.should_split(**id)));
        annotate::structure(editor, &choice, self.options, |id| self.should_split(id));
        choice
    }

    /// The types that cross a routed call or return to a caller, and are not `Shardable`.
    fn passed_types(&self) -> BTreeSet<TypeId> {
        let seen = self.code.verdicts().seen.iter();
        let arguments = seen.flat_map(|seen| &seen.arguments.found);
        let lacking = arguments.filter_map(|argument| match argument.what {
            Obstacle::Lacks(id) => Some(id),
            _ => None,
        });
        let is_reported = |file: FileId| {
            self.code.files[file].is_reported && !self.options.ignores("unmovable_result")
        };
        let returned = lints::returned_types(self.code.verdicts(), &is_reported);
        lacking.chain(returned).collect()
    }

    fn mend_findings(&self, choice: &Choice, editor: &mut Editor, found: &mut Found) {
        let types = &self.code.program.types;
        let files: BTreeSet<_> = choice.types.keys().map(|id| types[*id].file).collect();
        let mut split = found.learnt.split.clone();
        split.retain(|id| types[*id].def.is_split());
        for finding in lints::mendable(self.code, &|file| files.contains(&file)) {
            let owner = match finding.subject {
                Subject::Type(id)
                | Subject::Field(id, _)
                | Subject::Impl(id, _)
                | Subject::Join(id, _) => Some(TypeId::new(id)),
                Subject::Code => None,
            };
            let is_ignored =
                self.options.ignores(finding.lint.name) && finding.lint.level != Level::Deny;
            if is_ignored || owner.is_some_and(|id| !choice.types.contains_key(&id)) {
                continue;
            }
            if let (Err(reason), Some(id)) = (lints::fix(&finding, editor), owner) {
                found
                    .notes
                    .push(Note::new(self.code, finding.location, reason.clone()));
                if split.contains(&id) {
                    found.learnt.kept_whole.entry(id).or_insert(reason);
                }
            }
        }
        for id in split {
            if let Some(reason) = generics::unbounded_caller(self.code.program, id)
                .or_else(|| self.returned_argument(id))
            {
                found.learnt.kept_whole.entry(id).or_insert(reason);
            }
        }
    }

    fn on_held_back(&self, types: &[TypeId]) -> Option<Note> {
        let first = &self.code.verdicts().types[*types.first()?];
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
            ..Note::new(self.code, first.location, message)
        })
    }

    /// Why the type would not compile as a split one, if a child's result borrows from an argument.
    fn returned_argument(&self, id: TypeId) -> Option<String> {
        let mut arguments = self.code.verdicts().seen[id].arguments.found.iter();
        let location = arguments
            .find(|argument| argument.what == Obstacle::Returned)?
            .location;
        let argument = self.code.files[location.file].at(location);
        Some(format!(
            "the result of a child's method borrows from its argument `{argument}`; return that by value"
        ))
    }

    /// Names the joins that have no bridge. `reason` stands in if that shows only once others are bridged.
    fn why_whole(&self, id: TypeId, reason: &str) -> Vec<Note> {
        let ty = &self.code.verdicts().types[id];
        let note = |location, reason: &str| {
            Note::new(
                self.code,
                location,
                format!(
                    "`{}` stays whole, with all its layers on one device, until this is mended: {reason}",
                    ty.name
                ),
            )
        };
        let joins = self.code.verdicts().seen[id].joins.found.iter();
        let mut stuck = joins
            .filter_map(|join| Some((join.location, Editor::new(self.code).bridge(join).err()?)));
        let mut notes: Vec<_> = (stuck.by_ref().take(MAX_NAMED_JOINS))
            .map(|(location, reason)| note(location, &reason))
            .collect();
        if let Some((location, _)) = stuck.next() {
            let rest = format!(
                "joins with no bridge, from this one on: {}. `cargo shard-lint infer --type {}` lists all",
                stuck.count() + 1,
                ty.name
            );
            notes.push(note(location, &rest));
        }
        if notes.is_empty() {
            notes.push(note(ty.location, reason));
        }
        notes
    }
}
