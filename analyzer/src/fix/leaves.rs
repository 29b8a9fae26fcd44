//! Puts the drop-ins of `shardable::nn` in the place of candle-nn's layers that hide their weights.

use std::collections::BTreeSet;

use super::edit::{Edit, Edits};
use super::layout::Layout;
use super::round::Round;
use crate::ir;
use crate::program::{FileId, TypeId};
use crate::scan::Kind;

/// Each layer, with the function that loads it.
const LEAVES: [[&str; 2]; 3] = [
    ["GroupNorm", "group_norm"],
    ["LSTM", "lstm"],
    ["GRU", "gru"],
];

/// Replaces the layers in one field. The type changes, so every mention that its values can reach changes too.
pub(super) fn substitute(round: &Round, id: TypeId, at: usize, edits: &mut Edits) {
    let program = round.program;
    let info = &program.types[id];
    let in_field: Vec<_> = LEAVES
        .iter()
        .filter(|[leaf, _]| names(&info.def.fields[at].ty, leaf))
        .collect();
    // Behind an alias or a rename, it is not known which layer is meant, or how far it goes.
    let is_hidden = in_field.is_empty();
    for leaf in if is_hidden {
        LEAVES.iter().collect()
    } else {
        in_field
    } {
        let signature = |def: &ir::Function| {
            def.parameters
                .iter()
                .map(|parameter| &parameter.ty)
                .chain([&def.output])
                .any(|ty| names(ty, leaf[0]))
        };
        let is_public = |file: FileId, field: &ir::Field| {
            round.files[file].text[field.span.start as usize..].starts_with("pub")
        };
        let is_exposed = program.types.iter().any(|info| {
            info.def.fields.iter().any(|field| {
                names(&field.ty, leaf[0])
                    && (is_public(info.file, field) || !info.def.variants.is_empty())
            })
        });
        let mut files = BTreeSet::from([info.file]);
        let is_reexported = program.files[info.file]
            .module
            .imports
            .iter()
            .any(|import| {
                import
                    .name
                    .as_deref()
                    .is_some_and(|name| leaf.contains(&name))
                    && &*import.path[0] != "candle_nn"
            });
        if is_hidden
            || is_exposed
            || is_reexported
            || program
                .functions
                .iter()
                .any(|function| !function.def.is_private && signature(function.def))
        {
            let root = program.root_of(info.file);
            files.extend(
                (0..round.files.len()).filter(|file| {
                    program.root_of(*file) == root || round.files[*file].is_reported
                }),
            );
        }
        for file in files.into_iter().filter(|file| {
            leaf.iter()
                .any(|name| round.files[*file].text.contains(name))
        }) {
            replace(round.layout(file), leaf, &mut |edit| edits.add(file, edit));
        }
    }
}

fn names(ty: &ir::Type, name: &str) -> bool {
    ty.any(&|ty| matches!(ty, ir::Type::Path(path) if path.last() == name))
}

fn replace(layout: &Layout, leaf: &[&str; 2], add: &mut dyn FnMut(Edit)) {
    // What the file calls candle-nn and its modules.
    let mut prefixes = vec!["candle_nn"];
    for index in (0..layout.len()).filter(|index| {
        Path::to(layout, *index)
            .is_some_and(|path| path.import.is_some() && path.first == "candle_nn")
    }) {
        if matches!(layout.token(index), "candle_nn" | "self" | "rnn")
            && layout.token(index + 1) != ":"
        {
            prefixes.push(if layout.token(index + 1) == "as" {
                layout.token(index + 2)
            } else {
                layout.token(index)
            });
        }
    }
    let is_globbed = (0..layout.len()).any(|index| {
        layout.token(index) == "*"
            && Path::to(layout, index)
                .is_some_and(|path| path.import.is_some() && path.first == "candle_nn")
    });
    let is_module = |index: usize| layout.token(index) == leaf[1] && layout.token(index + 1) == ":";
    for index in
        (0..layout.len()).filter(|index| leaf.contains(&layout.token(*index)) && !is_module(*index))
    {
        let Some(path) = Path::to(layout, index) else {
            continue;
        };
        let name = layout.token(index);
        let written = layout.span(path.start).start..layout.span(index).start;
        match path.import {
            _ if path.first == name => {
                let is_used = name == leaf[0]
                    || layout.token(index + 1) == "("
                        && !matches!(layout.before(index, 1), "." | "fn");
                // A name that is imported by itself hides the glob's.
                let line = format!("use shardable::nn::{name};");
                if is_globbed && is_used && !layout.text.contains(&line) {
                    add(layout.import(&line));
                }
            }
            _ if !prefixes.contains(&path.first) => {}
            Some(import) if matches!(layout.before(path.start, 1), "{" | ",") => {
                let last = if layout.token(index + 1) == "as" {
                    index + 2
                } else {
                    index
                };
                let end = layout
                    .siblings(import)
                    .find(|index| layout.token(*index) == ";")
                    .unwrap_or(import);
                let visibility = (import.saturating_sub(4)..import)
                    .find(|index| {
                        layout.token(*index) == "pub"
                            && (index + 1 == import || layout.partner(index + 1) + 1 == import)
                    })
                    .unwrap_or(import);
                let head = &layout.text[layout.span(visibility).start..layout.span(import).end];
                let line = format!(
                    "{head} shardable::nn::{};",
                    &layout.text[layout.span(index).start..layout.span(last).end]
                );
                add(layout.remove_element(path.start..last + 1));
                add(layout.below(layout.span(visibility).start..layout.span(end).end, &line));
            }
            _ => add(Edit::replace(written, "shardable::nn::")),
        }
    }
}

/// The path that ends at a token.
struct Path<'t> {
    /// Its first token, not counting a prefix outside braces.
    start: usize,
    /// Its first segment, counting such a prefix.
    first: &'t str,
    /// The `use` that it is in.
    import: Option<usize>,
}

impl<'t> Path<'t> {
    fn to(layout: &Layout<'t>, last: usize) -> Option<Self> {
        if layout.kind(last) != Some(Kind::Word) && layout.token(last) != "*" {
            return None;
        }
        let follows_colons = |index: usize| {
            layout.before(index, 1) == ":"
                && layout.before(index, 2) == ":"
                && layout.span(index - 2).end == layout.span(index - 1).start
        };
        let mut start = last;
        while start >= 3
            && follows_colons(start)
            && layout.kind(start - 3) == Some(Kind::Word)
            && layout.token(start - 3) != "use"
        {
            start -= 3;
        }
        let in_tree = |index: &usize| {
            layout.token(*index) != "use"
                && (layout.kind(*index) == Some(Kind::Word)
                    || matches!(layout.token(*index), ":" | "{" | "}" | "," | "*"))
        };
        let import = (0..start)
            .rev()
            .find(|index| !in_tree(index))
            .filter(|index| layout.token(*index) == "use");
        let first = import
            .and_then(|import| {
                (import + 1..=last).find(|index| layout.kind(*index) == Some(Kind::Word))
            })
            .unwrap_or(start);
        Some(Self {
            start,
            first: layout.token(first),
            import,
        })
    }
}
