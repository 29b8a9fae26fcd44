//! One analysis of the texts as they stand, and the edits that follow from it.

use std::collections::{BTreeMap, BTreeSet};

use super::choice::Choice;
use super::leaves::Substitutions;
use super::models::{self, Root};
use super::notes::Note;
use super::options::FixOptions;
use super::{annotate, generics};
use crate::attrs::Declaration;
use crate::contract::Obstacle;
use crate::edit::{Code, Editor, Edits};
use crate::library::Layer;
use crate::lints;
use crate::program::{Ty, TypeId};
use crate::report::{Level, Subject};

/// What a round found. Edits add no type and no file, so their numbers hold from round to round.
#[derive(Default)]
pub(super) struct Outcome {
    pub edits: Edits,
    /// The split types with a join that cannot be bridged, each with a reason.
    pub stuck: BTreeMap<TypeId, String>,
    pub notes: Vec<Note>,
    /// The types that are declared split.
    pub split: BTreeSet<TypeId>,
}

pub(super) struct Round<'r, 'a, 'p> {
    pub code: &'r Code<'a, 'p>,
    pub options: &'r FixOptions,
    /// The owners of stacks that an earlier attempt could not split.
    pub kept_whole: &'r BTreeMap<TypeId, String>,
}

impl Round<'_, '_, '_> {
    /// Whether a type that is not declared split should be.
    pub fn should_split(&self, id: TypeId) -> bool {
        let (def, ty) = (
            self.code.program.types[id].def,
            &self.code.verdicts.types[id],
        );
        let mut allowed = def
            .allow
            .iter()
            .chain(def.fields.iter().flat_map(|field| &field.allow));
        let is_meant_whole = allowed.any(|(lint, _)| &**lint == "trapped_stack")
            || !def.declarations.is_empty() && self.options.ignores("trapped_stack");
        ty.inferred == [Declaration::Split]
            && !def.is_split()
            && !is_meant_whole
            && !self.kept_whole.contains_key(&id)
    }

    pub fn run(&self) -> Outcome {
        let program = self.code.program;
        let split = program
            .types
            .indices()
            .filter(|id| program.types[*id].def.is_split())
            .collect();
        let mut outcome = Outcome {
            split,
            ..Outcome::default()
        };
        let mut editor = Editor::new(self.code);
        let choice = self.choose();
        outcome.notes.extend(
            choice
                .obstacles
                .iter()
                .map(|(id, at)| Note::unplaceable(self.code, *id, *at)),
        );
        let is_left = |id: &&TypeId| {
            self.code.files[program.types[**id].file].is_reported
                && !choice.types.contains_key(id)
                && models::classify(program, **id) == Root::Gguf
        };
        outcome.notes.extend(
            self.code
                .verdicts
                .structure
                .roots
                .iter()
                .filter(is_left)
                .map(|id| Note::unloadable(self.code, *id)),
        );
        annotate::structure(&mut editor, &choice, self.options, |id| {
            self.should_split(id)
        });
        if editor.edits.is_empty() {
            self.expose_leaves(&choice, &mut editor.edits);
        }
        if editor.edits.is_empty() {
            self.mend_findings(&choice, &mut editor, &mut outcome);
        }
        outcome.edits = editor.finish();
        outcome
    }

    fn choose(&self) -> Choice {
        let program = self.code.program;
        let is_annotated = |id: &TypeId| {
            program.types[*id].def.derives || !program.types[*id].def.declarations.is_empty()
        };
        let models = self
            .code
            .verdicts
            .structure
            .roots
            .iter()
            .copied()
            .filter(|id| models::classify(program, *id) == Root::Model)
            .chain(program.types.indices().filter(is_annotated));
        let mut wanted: Vec<_> = models
            .filter(|id| self.code.files[program.types[*id].file].is_reported)
            .collect();
        let routing = program
            .types
            .indices()
            .filter(|id| program.types[*id].def.is_split());
        wanted.extend(
            routing
                .flat_map(|id| &self.code.verdicts.seen[id].arguments.found)
                .filter_map(|argument| {
                    if let Obstacle::Lacks(id) = argument.what {
                        Some(id)
                    } else {
                        None
                    }
                }),
        );
        Choice::of(program, self.code.files, wanted)
    }

    /// A unit tells a call its device by a tensor that it shows, so it needs one.
    fn expose_leaves(&self, choice: &Choice, edits: &mut Edits) {
        let program = self.code.program;
        let is_hidden = |ty: &Ty| *ty == Ty::Layer(Layer::Hidden);
        let shows = |ty: &Ty| !ty.any(&is_hidden) && program.facts(ty).tensors;
        let mut pending: Vec<_> = choice
            .types
            .keys()
            .copied()
            .filter(|id| program.types[*id].def.is_split())
            .collect();
        let mut seen: BTreeSet<_> = pending.iter().copied().collect();
        let mut substitutions = Substitutions::default();
        while let Some(id) = pending.pop() {
            let info = &program.types[id];
            if info.def.is_split()
                || !info.def.variants.is_empty()
                || !info.fields.iter().any(shows)
            {
                let hidden = (0..info.fields.len())
                    .filter(|at| !info.def.fields[*at].skip && info.fields[*at].any(&is_hidden));
                hidden.for_each(|at| substitutions.add(self.code, id, at));
                pending.extend(
                    program
                        .children(id)
                        .into_iter()
                        .map(|(child, _)| child)
                        .filter(|child| seen.insert(*child)),
                );
            }
        }
        substitutions.write(self.code, edits);
    }

    fn mend_findings(&self, choice: &Choice, editor: &mut Editor, outcome: &mut Outcome) {
        let files: BTreeSet<_> = choice
            .types
            .keys()
            .map(|id| self.code.program.types[*id].file)
            .collect();
        for finding in lints::run(&self.code.verdicts, &|file| files.contains(&file)) {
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
                outcome
                    .notes
                    .push(Note::new(self.code, finding.location, reason.clone()));
                outcome.stuck.entry(id).or_insert(reason);
            }
        }
        for &id in outcome
            .split
            .iter()
            .filter(|id| choice.types.contains_key(id))
        {
            if let Some(reason) = generics::unbounded_caller(self.code.program, id) {
                outcome.stuck.entry(id).or_insert(reason);
            }
        }
        for (id, reason) in self.kept_whole {
            outcome.notes.extend(self.why_whole(*id, reason));
        }
    }

    /// Names each join that has no bridge. `reason` stands in if that shows only once others are bridged.
    fn why_whole(&self, id: TypeId, reason: &str) -> Vec<Note> {
        let ty = &self.code.verdicts.types[id];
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
        let joins = self.code.verdicts.seen[id].joins.found.iter();
        let mut notes: Vec<_> = joins
            .filter_map(|join| {
                Some(note(
                    join.location,
                    &Editor::new(self.code).bridge(join).err()?,
                ))
            })
            .collect();
        if notes.is_empty() {
            notes.push(note(ty.location, reason));
        }
        notes
    }
}
