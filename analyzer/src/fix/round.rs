//! One analysis of the texts as they stand, and the edits that follow from it.

use std::collections::{BTreeMap, BTreeSet};

use super::choice::Choice;
use super::leaves::Substitutions;
use super::notes::Note;
use super::options::FixOptions;
use super::outcomes::{self, FixedModel};
use super::{annotate, generics, gguf, linear};
use crate::contract::Obstacle;
use crate::edit::{Code, Editor, Edits, Extent};
use crate::library::Layer;
use crate::lints;
use crate::program::{Ty, TypeId};
use crate::report::{Level, Subject};

/// How many joins of one type get a note of their own.
const MAX_NAMED_JOINS: usize = 4;

/// What a round found. Edits add no type and no file, so a `TypeId` or a `FileId` stays valid from round to round.
#[derive(Default)]
pub(super) struct Found {
    pub edits: Edits,
    /// The split types with a join that cannot be bridged, each with a reason.
    pub stuck: BTreeMap<TypeId, String>,
    pub notes: Vec<Note>,
    pub models: Vec<FixedModel>,
    /// The types that are declared split.
    pub split: BTreeSet<TypeId>,
    /// The types that cross a routed call, and were not `Shardable`.
    pub passed: BTreeSet<TypeId>,
}

pub(super) struct Round<'r, 'a, 'p> {
    pub code: &'r Code<'a, 'p>,
    pub options: &'r FixOptions,
    /// The owners of stacks that an earlier attempt could not split.
    pub kept_whole: &'r BTreeMap<TypeId, String>,
    /// The types that their author declared split, which stay so.
    pub declared_split: &'r BTreeSet<TypeId>,
    /// The types that earlier rounds have seen to cross a routed call.
    pub passed: &'r BTreeSet<TypeId>,
}

impl Round<'_, '_, '_> {
    /// Whether a type that is not declared split should be.
    pub fn should_split(&self, id: TypeId) -> bool {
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

    pub fn run(&self) -> Found {
        let program = self.code.program;
        let split = program
            .types
            .indices()
            .filter(|id| program.types[*id].def.is_split())
            .collect();
        let mut found = Found {
            split,
            ..Found::default()
        };
        let mut editor = Editor::new(self.code);
        let mut choice = self.annotate(&mut editor, self.passed);
        if editor.edits.is_empty() {
            found.passed = self.passed_types();
            choice = self.annotate(&mut editor, &found.passed);
        }
        if editor.edits.is_empty() {
            self.expose_leaves(&choice, &mut editor.edits);
        }
        if editor.edits.is_empty() {
            gguf::adopt(self.code, &choice, &mut editor.edits);
        }
        if editor.edits.is_empty() && self.options.replaces_linear {
            found.notes = linear::substitute(self.code, &mut editor.edits);
        }
        if editor.edits.is_empty() {
            self.mend_findings(&choice, &mut editor, &mut found);
        }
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

    /// Makes the models `Shardable`, and the types that are `passed` between their parts.
    fn annotate(&self, editor: &mut Editor, passed: &BTreeSet<TypeId>) -> Choice {
        let program = self.code.program;
        let is_annotated = |id: &TypeId| {
            program.types[*id].def.derives || !program.types[*id].def.declarations.is_empty()
        };
        let models = self
            .code
            .structure
            .roots
            .iter()
            .copied()
            .chain(program.types.indices().filter(is_annotated));
        let mut wanted: Vec<_> = models
            .filter(|id| self.code.files[program.types[*id].file].is_reported)
            .collect();
        wanted.extend(passed);
        let choice = Choice::of(program, self.code.files, wanted);
        annotate::structure(editor, &choice, self.options, |id| self.should_split(id));
        choice
    }

    /// The types that cross a routed call or return to a caller, and are not `Shardable`.
    fn passed_types(&self) -> BTreeSet<TypeId> {
        let arguments = self
            .code
            .verdicts()
            .seen
            .iter()
            .flat_map(|seen| &seen.arguments.found);
        let lacking = arguments.filter_map(|argument| match argument.what {
            Obstacle::Lacks(id) => Some(id),
            _ => None,
        });
        let is_reported = |file: crate::program::FileId| {
            self.code.files[file].is_reported && !self.options.ignores("unmovable_result")
        };
        let returned = lints::returned_types(self.code.verdicts(), &is_reported);
        lacking.chain(returned).collect()
    }

    /// Swaps in drop-ins for layers that hide their weights, where a unit would otherwise have no visible tensor. A
    /// routed call needs such a tensor to find the unit's device.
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

    fn mend_findings(&self, choice: &Choice, editor: &mut Editor, found: &mut Found) {
        let files: BTreeSet<_> = choice
            .types
            .keys()
            .map(|id| self.code.program.types[*id].file)
            .collect();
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
                if found.split.contains(&id) && !self.declared_split.contains(&id) {
                    found.stuck.entry(id).or_insert(reason);
                }
            }
        }
        for &id in found
            .split
            .iter()
            .filter(|id| choice.types.contains_key(id) && !self.declared_split.contains(id))
        {
            if let Some(reason) = generics::unbounded_caller(self.code.program, id)
                .or_else(|| self.returned_argument(id))
            {
                found.stuck.entry(id).or_insert(reason);
            }
        }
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
