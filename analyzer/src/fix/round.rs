//! One analysis of the texts as they stand, and the edits that follow from it.

use std::cell::OnceCell;
use std::collections::{BTreeMap, BTreeSet};

use super::bridge::{self, Bridge, Obstacle};
use super::choice::Choice;
use super::edit::{Edit, Edits};
use super::imports::Imports;
use super::layout::Layout;
use super::leaves::Substitutions;
use super::models::{self, Root};
use super::{FixOptions, Note, annotate};
use crate::attrs::Declaration;
use crate::flow::At;
use crate::foreign::Layer;
use crate::lints;
use crate::program::{FileId, FnId, Program, Ty, TypeId};
use crate::project::SourceFile;
use crate::report::{Join, Location, Subject};
use crate::verdicts::Verdicts;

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

pub(super) struct Round<'a, 'p> {
    pub program: &'a Program<'p>,
    pub verdicts: Verdicts<'a, 'p>,
    pub files: &'a [SourceFile],
    pub options: &'a FixOptions,
    /// The owners of stacks that an earlier attempt could not split.
    kept_whole: &'a BTreeMap<TypeId, String>,
    layouts: Vec<OnceCell<Layout<'a>>>,
}

impl<'a, 'p> Round<'a, 'p> {
    pub fn new(
        program: &'a Program<'p>,
        files: &'a [SourceFile],
        options: &'a FixOptions,
        kept_whole: &'a BTreeMap<TypeId, String>,
    ) -> Self {
        let verdicts = Verdicts::of(
            program,
            |id| files[program.types[id].file].is_reported,
            true,
        );
        Self {
            program,
            verdicts,
            files,
            options,
            kept_whole,
            layouts: files.iter().map(|_| OnceCell::new()).collect(),
        }
    }

    pub fn layout(&self, file: FileId) -> &Layout<'a> {
        self.layouts[file].get_or_init(|| Layout::new(&self.files[file].text))
    }

    /// Whether a type that is not declared split should be.
    pub fn should_split(&self, id: TypeId) -> bool {
        let (def, ty) = (self.program.types[id].def, &self.verdicts.types[id]);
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
        let program = self.program;
        let split = (0..program.types.len())
            .filter(|id| program.types[*id].def.is_split())
            .collect();
        let mut outcome = Outcome {
            split,
            ..Outcome::default()
        };
        let mut imports = Imports::default();
        let choice = self.choose();
        outcome.notes.extend(
            choice
                .obstacles
                .iter()
                .map(|(id, at)| self.unplaceable(*id, *at)),
        );
        let is_left = |id: &&TypeId| {
            self.files[program.types[**id].file].is_reported
                && !choice.types.contains_key(id)
                && models::classify(program, **id) == Root::Gguf
        };
        outcome.notes.extend(
            self.verdicts
                .structure
                .roots
                .iter()
                .filter(is_left)
                .map(|id| self.unloadable(*id)),
        );
        annotate::structure(self, &choice, &mut imports, &mut outcome.edits);
        if outcome.edits.is_empty() {
            self.expose_leaves(&choice, &mut outcome.edits);
        }
        if outcome.edits.is_empty() {
            self.mend_findings(&choice, &mut imports, &mut outcome);
        }
        imports.write(self, &mut outcome.edits);
        outcome
    }

    fn choose(&self) -> Choice {
        let program = self.program;
        let is_annotated = |id: &TypeId| {
            program.types[*id].def.derives || !program.types[*id].def.declarations.is_empty()
        };
        let models = self
            .verdicts
            .structure
            .roots
            .iter()
            .copied()
            .filter(|id| models::classify(program, *id) == Root::Model)
            .chain((0..program.types.len()).filter(is_annotated));
        let mut wanted: Vec<_> = models
            .filter(|id| self.files[program.types[*id].file].is_reported)
            .collect();
        let routing = (0..program.types.len()).filter(|id| program.types[*id].def.is_split());
        wanted.extend(
            routing
                .flat_map(|id| &self.verdicts.seen[id].unshardable)
                .filter_map(|argument| argument.what),
        );
        Choice::of(program, self.files, wanted)
    }

    /// A unit tells a call its device by a tensor that it shows, so it needs one.
    fn expose_leaves(&self, choice: &Choice, edits: &mut Edits) {
        let program = self.program;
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
                hidden.for_each(|at| substitutions.add(self, id, at));
                pending.extend(
                    program
                        .children(id)
                        .into_iter()
                        .map(|(child, _)| child)
                        .filter(|child| seen.insert(*child)),
                );
            }
        }
        substitutions.write(self, edits);
    }

    fn mend_findings(&self, choice: &Choice, imports: &mut Imports, outcome: &mut Outcome) {
        let files: BTreeSet<_> = choice
            .types
            .keys()
            .map(|id| self.program.types[*id].file)
            .collect();
        let mut names = Vec::new();
        for finding in lints::run(&self.verdicts, &|file| files.contains(&file)) {
            if finding.lint.name == lints::unordered_bridge::LINT.name {
                self.order_bridge(finding.location, &mut outcome.edits);
            }
            let (Subject::Type(id)
            | Subject::Field(id, _)
            | Subject::Impl(id, _)
            | Subject::Join(id, _)) = finding.subject
            else {
                continue;
            };
            if !choice.types.contains_key(&id)
                || self.options.ignores(finding.lint.name)
                    && finding.lint.level != lints::Level::Deny
            {
                continue;
            }
            let Subject::Join(_, at) = finding.subject else {
                annotate::mend(self, &finding, imports, &mut outcome.edits);
                continue;
            };
            let join = &self.verdicts.seen[id].joins[at];
            match self.bridge(join, &mut names) {
                Ok(bridge) => outcome
                    .edits
                    .claim(join.location.file, bridge.extent, bridge.edits),
                Err(obstacle) => {
                    let reason = explain(&join.what, obstacle);
                    outcome.notes.push(self.note(join.location, reason.clone()));
                    outcome.stuck.entry(id).or_insert(reason);
                }
            }
        }
        for (id, reason) in self.kept_whole {
            outcome.notes.extend(self.why_whole(*id, reason));
        }
    }

    /// Turns `x.to_device(device)` into `shardable::transfer(&x, device)`.
    fn order_bridge(&self, call: Location, edits: &mut Edits) {
        let file = &self.files[call.file];
        let Some(at) = file
            .at(call)
            .rfind(".to_device(")
            .filter(|_| file.is_reported)
        else {
            return;
        };
        let extent = call.range();
        let receiver_end = extent.start + file.at(call)[..at].trim_end().len();
        let changes = vec![
            Edit::insert(extent.start, "shardable::transfer(&"),
            Edit::replace(receiver_end..extent.start + at + ".to_device(".len(), ", "),
        ];
        edits.claim(call.file, extent, changes);
    }

    fn bridge(&self, join: &At<Join>, names: &mut Vec<(FnId, String)>) -> Result<Bridge, Obstacle> {
        let function = join
            .function
            .filter(|_| !join.what.operands.is_empty())
            .ok_or("the code cannot be followed")?;
        bridge::write(
            self.program,
            self.layout(join.location.file),
            function,
            &join.what,
            names,
        )
    }

    /// Names each join that has no bridge. `reason` stands in if that shows only once others are bridged.
    fn why_whole(&self, id: TypeId, reason: &str) -> Vec<Note> {
        let ty = &self.verdicts.types[id];
        let note = |location, reason: &str| {
            self.note(location, format!("`{}` stays whole, with all its layers on one device, until this is mended: {reason}", ty.name))
        };
        let of_join = |join: &At<Join>| {
            Some(note(
                join.location,
                &explain(&join.what, self.bridge(join, &mut Vec::new()).err()?),
            ))
        };
        let mut notes: Vec<_> = self.verdicts.seen[id]
            .joins
            .iter()
            .filter_map(of_join)
            .collect();
        if notes.is_empty() {
            notes.push(note(ty.location, reason));
        }
        notes
    }

    fn unloadable(&self, id: TypeId) -> Note {
        let ty = &self.verdicts.types[id];
        let message = format!(
            "`{}` was left as it is: it loads from GGUF, and the loader reads only safetensors",
            ty.name
        );
        Note {
            needs_action: false,
            ..self.note(ty.location, message)
        }
    }

    fn unplaceable(&self, id: TypeId, at: usize) -> Note {
        let ty = &self.verdicts.types[id];
        let (field, location) = (&ty.fields[at].name, ty.fields[at].type_location);
        let written = self.files[location.file]
            .at(location)
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ");
        let message = format!(
            "`{name}` and the types that hold it were left as they are: its field `{field}` may hold tensors, and `{written}` cannot be made `Shardable` from here. \
             If another crate defines it, copy its module into this one. Otherwise derive `Shardable` for `{name}` yourself, with `#[shard(skip)]` on the field if it holds no tensor. \
             Then fix again",
            name = ty.name,
        );
        self.note(location, message)
    }

    fn note(&self, location: Location, message: String) -> Note {
        let file = &self.files[location.file];
        Note {
            path: file.path.clone(),
            line: file.position(location.start).0,
            message,
            needs_action: true,
        }
    }
}

fn explain(join: &Join, obstacle: Obstacle) -> String {
    let method = if join.method.is_empty() {
        String::new()
    } else {
        format!("in `{}`, ", join.method)
    };
    format!(
        "{method}{}. No bridge can be written: {obstacle}",
        join.reason()
    )
}
