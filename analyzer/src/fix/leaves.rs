//! Puts the drop-ins of `shardable::nn` in the place of candle-nn's layers that hide their weights.

use std::collections::{BTreeMap, BTreeSet};

use super::choice::Choice;
use super::linear::is_in_interface;
use super::rename::Move;
use crate::edit::{Code, Edits};
use crate::ids::{FileId, TypeId};
use crate::library::Layer;
use crate::program::{Program, Ty};

/// Each layer, with the function that loads it.
const LEAVES: [[&str; 2]; 3] = [
    ["GroupNorm", "group_norm"],
    ["LSTM", "lstm"],
    ["GRU", "gru"],
];

const LAYERS: Move = Move {
    crates: &["candle_nn"],
    module: "rnn",
    is_at_root: true,
    to: "shardable::nn",
};

/// Replaces such layers where a unit would otherwise have no visible tensor, which a routed call needs to find the
/// unit's device. Their type changes, so every mention that their values can reach changes too.
pub(super) fn expose(code: &Code, choice: &Choice, edits: &mut Edits) {
    let program = code.program;
    let mut names = BTreeMap::<FileId, Vec<&str>>::new();
    for (id, at) in hiding_fields(program, choice) {
        let info = &program.types[id];
        let is_named = |leaf: &[&str; 2]| info.def.fields[at].ty.names(leaf[0]);
        // Behind an alias or a rename, it is not known which layer is meant, or how far it goes.
        let is_renamed = !LEAVES.iter().any(is_named);
        for leaf in LEAVES.iter().filter(|leaf| is_renamed || is_named(leaf)) {
            let mentions = |file: &FileId| {
                leaf.iter()
                    .any(|name| code.files[*file].text.contains(name))
            };
            let files = || code.files.indices().filter(mentions);
            let is_shared = is_renamed
                || files().map(|file| code.layout(file)).any(|layout| {
                    (0..layout.len())
                        .any(|at| leaf.contains(&layout.token(at)) && is_in_interface(layout, at))
                });
            let is_near = |file| {
                program.crate_of(file) == program.crate_of(info.file)
                    || code.files[file].is_reported
            };
            for file in files().filter(|file| *file == info.file || is_shared && is_near(*file)) {
                names.entry(file).or_default().extend(leaf);
            }
        }
    }
    for (file, names) in names {
        edits.extend(file, LAYERS.edits(code.layout(file), &names));
    }
}

/// The fields with such layers, in the split types and in the units that show no other tensor.
fn hiding_fields(program: &Program, choice: &Choice) -> Vec<(TypeId, usize)> {
    let is_hidden = |ty: &Ty| *ty == Ty::Layer(Layer::Hidden);
    let shows = |ty: &Ty| !ty.any(&is_hidden) && program.facts(ty).tensors;
    let mut pending = Vec::from_iter(choice.types.keys().copied());
    pending.retain(|id| program.is_split(*id));
    let (mut seen, mut found) = (BTreeSet::from_iter(pending.clone()), Vec::new());
    while let Some(id) = pending.pop() {
        let info = &program.types[id];
        if info.def.is_split() || !info.def.variants.is_empty() || !info.fields.iter().any(shows) {
            let hides = |at: &usize| !info.def.fields[*at].skip && info.fields[*at].any(&is_hidden);
            found.extend((0..info.fields.len()).filter(hides).map(|at| (id, at)));
            let children = program.children(id).into_iter().map(|(child, _)| child);
            pending.extend(children.filter(|child| seen.insert(*child)));
        }
    }
    found
}
