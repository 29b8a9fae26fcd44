//! Puts the drop-ins of `shardable::nn` in the place of candle-nn's layers that hide their weights.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::edit::Code;
use crate::edit::Layout;
use crate::edit::{Edit, Edits};
use crate::program::{FileId, TypeId};
use crate::scan::Kind;
use crate::{ir, library};

/// Each layer, with the function that loads it.
const LEAVES: [[&str; 2]; 3] = [
    ["GroupNorm", "group_norm"],
    ["LSTM", "lstm"],
    ["GRU", "gru"],
];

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
            replace(code.layout(file), &names, &mut |edit| edits.add(file, edit));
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

fn replace(layout: &Layout, names: &BTreeSet<&str>, add: &mut dyn FnMut(Edit)) {
    let is_imported = |index: &usize| {
        Path::to(layout, *index)
            .is_some_and(|path| path.import.is_some() && path.first == "candle_nn")
    };
    let with_rename = |index: usize| {
        if layout.token(index + 1) == "as" {
            index + 2
        } else {
            index
        }
    };
    // What the file calls candle-nn and its modules.
    let modules = (0..layout.len()).filter(|index| {
        matches!(layout.token(*index), "candle_nn" | "self" | "rnn")
            && layout.token(index + 1) != ":"
    });
    let mut prefixes: Vec<_> = modules
        .filter(is_imported)
        .map(|index| layout.token(with_rename(index)))
        .collect();
    prefixes.push("candle_nn");
    let is_globbed =
        (0..layout.len()).any(|index| layout.token(index) == "*" && is_imported(&index));

    let mut grouped: BTreeMap<usize, Vec<Range<usize>>> = BTreeMap::new();
    for index in (0..layout.len()).filter(|index| names.contains(layout.token(*index))) {
        let name = layout.token(index);
        let is_function = name.starts_with(char::is_lowercase);
        let Some(path) =
            Path::to(layout, index).filter(|_| !is_function || layout.token(index + 1) != ":")
        else {
            continue;
        };
        match path.import {
            None if path.start == index => {
                let is_used = !is_function
                    || layout.token(index + 1) == "("
                        && !matches!(layout.before(index, 1), "." | "fn");
                let is_bound = (0..layout.len()).any(|other| {
                    layout.token(other) == name
                        && (matches!(layout.before(other, 1), "fn" | "struct" | "type")
                            || Path::to(layout, other).is_some_and(|path| path.import.is_some()))
                });
                // A name that is imported by itself hides the glob's.
                if is_globbed && is_used && !is_bound {
                    add(layout.import(&format!("use shardable::nn::{name};")));
                }
            }
            _ if !prefixes.contains(&path.first) => {}
            Some(import) if matches!(layout.before(path.start, 1), "{" | ",") => grouped
                .entry(import)
                .or_default()
                .push(path.start..with_rename(index) + 1),
            _ => add(Edit::replace(
                layout.span(path.start).start..layout.span(index).start,
                "shardable::nn::",
            )),
        }
    }
    for (import, elements) in grouped {
        regroup(layout, import, elements, add);
    }
}

/// Moves some elements of a `use` group to a statement of their own.
fn regroup(
    layout: &Layout,
    import: usize,
    mut elements: Vec<Range<usize>>,
    add: &mut dyn FnMut(Edit),
) {
    let text =
        |first: usize, last: usize| &layout.text[layout.span(first).start..layout.span(last).end];
    let name_of = |element: &Range<usize>| {
        element
            .clone()
            .rfind(|index| layout.token(*index) == ":")
            .map_or(element.start, |colon| colon + 1)
    };
    let names: Vec<_> = elements
        .iter()
        .map(|element| text(name_of(element), element.end - 1))
        .collect();
    let names = if names.len() == 1 {
        names.concat()
    } else {
        format!("{{{}}}", names.join(", "))
    };
    let is_visibility = |index: &usize| {
        layout.token(*index) == "pub"
            && (index + 1 == import || layout.partner(index + 1) + 1 == import)
    };
    let first = (import.saturating_sub(4)..import)
        .find(is_visibility)
        .unwrap_or(import);
    let end = layout
        .siblings(import)
        .find(|index| layout.token(*index) == ";")
        .unwrap_or(import);
    let (statement, line) = (
        layout.span(first).start..layout.span(end).end,
        format!("{} shardable::nn::{names};", text(first, import)),
    );
    // Neighbours share a comma, so they go as one.
    elements.dedup_by(|next, run| {
        (run.end + 1 == next.start)
            .then(|| run.end = next.end)
            .is_some()
    });
    let is_shell = |index: usize| {
        matches!(layout.token(index), "{" | "}" | "," | ":") || layout.token(index + 1) == ":"
    };
    if (import + 1..end)
        .all(|index| is_shell(index) || elements.iter().any(|element| element.contains(&index)))
    {
        return add(Edit::replace(statement, line));
    }
    elements
        .into_iter()
        .for_each(|element| add(layout.remove_element(element)));
    add(layout.below(statement, &line));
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
