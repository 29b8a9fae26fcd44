//! Puts the drop-ins of `shardable::nn` in the place of candle-nn's layers that hide their weights.

use std::collections::{BTreeMap, BTreeSet};

use super::rename::{self, Move};
use crate::edit::{Code, Edits};
use crate::program::{FileId, TypeId};
use crate::{ir, library};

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

/// The names to replace in each file.
#[derive(Default)]
pub(super) struct Substitutions(BTreeMap<FileId, BTreeSet<&'static str>>);

impl Substitutions {
    /// Adds the layers in one field. Their type changes, so every mention that their values can reach changes too.
    pub fn add(&mut self, code: &Code, id: TypeId, at: usize) {
        let program = code.program;
        let info = &program.types[id];
        let is_named = |leaf: &[&str; 2]| info.def.fields[at].ty.names(leaf[0]);
        // Behind an alias or a rename, it is not known which layer is meant, or how far it goes.
        let is_renamed = !LEAVES.iter().any(is_named);
        for leaf in LEAVES.iter().filter(|leaf| is_renamed || is_named(leaf)) {
            let is_shared = is_renamed || crosses_files(code, leaf);
            let is_affected = |file: &FileId| {
                *file == info.file
                    || is_shared
                        && (program.root_of(file.scope()) == program.root_of(info.file.scope())
                            || code.files[*file].is_reported)
            };
            for file in code.files.indices().filter(is_affected) {
                let mentioned = leaf
                    .iter()
                    .filter(|name| code.files[file].text.contains(**name));
                self.0.entry(file).or_default().extend(mentioned);
            }
        }
    }

    pub fn write(self, code: &Code, edits: &mut Edits) {
        for (file, names) in self.0.into_iter().filter(|(_, names)| !names.is_empty()) {
            rename::replace(code.layout(file), &LAYERS, &names, &mut |edit| {
                edits.add(file, edit)
            });
        }
    }
}

/// Whether one file may make such a layer, or name it, for another.
fn crosses_files(code: &Code, leaf: &[&str; 2]) -> bool {
    let program = code.program;
    let in_signature = |def: &ir::Function| {
        def.parameters
            .iter()
            .map(|parameter| &parameter.ty)
            .chain([&def.output])
            .any(|ty| ty.names(leaf[0]))
    };
    let is_public = |file: FileId, field: &ir::Field| {
        code.files[file].text[field.span.start as usize..].starts_with("pub")
    };
    let is_passed_on = |import: &ir::Import| {
        import
            .path
            .last()
            .is_some_and(|name| leaf.contains(&&**name))
            && !library::is_candle(&import.path[0])
    };
    program
        .functions
        .iter()
        .any(|function| !function.def.is_private && in_signature(function.def))
        || program.types.iter().any(|info| {
            info.def.fields.iter().any(|field| {
                field.ty.names(leaf[0])
                    && (is_public(info.file, field) || !info.def.variants.is_empty())
            })
        })
        || program
            .files
            .iter()
            .any(|file| file.module.imports.iter().any(is_passed_on))
}
