//! Writes derives, declarations and attributes.

use super::choice::{self, Choice};
use super::edit::{Edit, Edits};
use super::fields::Treatment;
use super::imports::Imports;
use super::round::Round;
use crate::attrs::Declaration;
use crate::ir::Receiver;
use crate::lints;
use crate::program::{ImplId, TraitId, TypeId};
use crate::report::{Finding, Subject};

/// Makes the chosen types `Shardable`, and splits the owners of stacks. All later analysis depends on these.
pub(super) fn structure(round: &Round, choice: &Choice, imports: &mut Imports, edits: &mut Edits) {
    let program = round.program;
    for (&id, treatments) in &choice.types {
        let info = &program.types[id];
        // A trait that is implemented by hand takes no attributes.
        if info.is_shardable && !info.def.derives {
            continue;
        }
        let layout = round.layout(info.file);
        if !info.def.derives {
            edits.add(
                info.file,
                layout.derive(
                    info.def.head.start as usize,
                    &imports.derive(round, info.scope),
                ),
            );
        }
        if round.should_split(id) {
            declare(round, id, &[Declaration::Split], edits);
        }
        for (at, (field, treatment)) in info.def.fields.iter().zip(treatments).enumerate() {
            let head = field.span.start as usize;
            match treatment {
                _ if choice::is_skipped_for_good(program, id, at) => {}
                Treatment::Skip if !field.follow => {
                    edits.add(info.file, layout.above(head, "#[shard(skip)]"))
                }
                Treatment::Visit(needs)
                    if needs
                        .types
                        .iter()
                        .all(|inner| choice.types.contains_key(inner)) =>
                {
                    if field.skip && !round.options.ignores("skipped_tensors") {
                        layout
                            .remove_word(head, "skip")
                            .into_iter()
                            .for_each(|edit| edits.add(info.file, edit));
                    }
                    needs
                        .traits
                        .iter()
                        .for_each(|needed| supertrait(round, *needed, imports, edits));
                }
                _ => {}
            }
        }
        if info.def.is_split() || round.should_split(id) {
            info.impls
                .iter()
                .filter(|block| has_methods(round, **block))
                .for_each(|block| route(round, *block, imports, edits));
        }
    }
}

/// Whether the impl has methods that may use a child. Those of std's traits only look at it.
fn has_methods(round: &Round, id: ImplId) -> bool {
    let def = round.program.impls[id].def;
    let only_looks = def.of_trait.as_ref().is_some_and(|path| {
        matches!(
            path.last(),
            "Debug" | "Display" | "Clone" | "Drop" | "PartialEq" | "Serialize"
        )
    });
    !only_looks
        && def
            .functions
            .iter()
            .any(|function| function.receiver != Receiver::None)
}

fn route(round: &Round, id: ImplId, imports: &mut Imports, edits: &mut Edits) {
    let info = &round.program.impls[id];
    if !info.def.shardable {
        let attribute = format!("#[{}]", imports.attribute(round, info.scope));
        edits.add(
            info.file,
            round
                .layout(info.file)
                .above(info.def.head.start as usize, &attribute),
        );
    }
}

fn supertrait(round: &Round, id: TraitId, imports: &mut Imports, edits: &mut Edits) {
    let info = &round.program.traits[id];
    let file = round.program.file_of(info.scope);
    let layout = round.layout(file);
    if let Some(edit) = layout.supertrait(layout.at(info.name_span.start as usize), || {
        imports.derive(round, info.scope)
    }) {
        edits.add(file, edit);
    }
}

/// Replaces a type's declarations. Each old one goes in a round of its own, since they may share an attribute.
fn declare(round: &Round, id: TypeId, declarations: &[Declaration], edits: &mut Edits) {
    let info = &round.program.types[id];
    let (layout, head) = (round.layout(info.file), info.def.head.start as usize);
    let edit = match (&info.def.declarations[..], declarations) {
        ([], _) => Some(layout.above(head, &lints::attribute(declarations))),
        ([(_, span)], [only]) => Some(Edit::replace(super::edit::range(*span), only.keyword())),
        ([.., (last, _)], _) => layout.remove_word(head, last.keyword()),
    };
    edit.into_iter().for_each(|edit| edits.add(info.file, edit));
}

/// Mends a finding that an attribute can mend.
pub(super) fn mend(round: &Round, finding: &Finding, imports: &mut Imports, edits: &mut Edits) {
    let program = round.program;
    match (finding.lint.name, finding.subject) {
        ("missing_declaration", Subject::Type(id)) => {
            match &round.verdicts.types[id].inferred[..] {
                [Declaration::Split] => declare(round, id, &[Declaration::NoSplit], edits),
                inferred => declare(round, id, inferred, edits),
            }
        }
        ("stale_declaration", Subject::Type(id)) => {
            let (info, word) = (
                &program.types[id],
                round.files[finding.location.file].at(finding.location),
            );
            let edit = round
                .layout(info.file)
                .remove_word(info.def.head.start as usize, word);
            edit.into_iter().for_each(|edit| {
                edits.claim(info.file, super::edit::range(info.def.head), vec![edit])
            });
        }
        ("missing_shardable", Subject::Impl(id, at)) => {
            route(round, program.types[id].impls[at], imports, edits)
        }
        ("shared_state", Subject::Field(id, at)) => {
            let (info, field) = (&program.types[id], &program.types[id].def.fields[at]);
            if info.def.derives && !field.skip && !field.follow {
                edits.add(
                    info.file,
                    round
                        .layout(info.file)
                        .above(field.span.start as usize, "#[shard(follow)]"),
                );
            }
        }
        _ => {}
    }
}
