//! Makes the paths and imports of a file lead to our drop-ins, where they led to candle's items of the same names.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use crate::edit::{Edit, Layout};
use crate::scan::Kind;

/// Where some items are, and where their drop-ins are.
pub(super) struct Move {
    /// What their crate may be called.
    pub crates: &'static [&'static str],
    pub module: &'static str,
    /// Whether the crate also exports them from its root.
    pub is_at_root: bool,
    pub to: &'static str,
}

pub(super) fn replace(
    layout: &Layout,
    items: &Move,
    names: &BTreeSet<&str>,
    add: &mut dyn FnMut(Edit),
) {
    let Move {
        crates, module, to, ..
    } = *items;
    let is_imported = |index: &usize| {
        Path::to(layout, *index)
            .is_some_and(|path| path.import.is_some() && crates.contains(&path.first))
    };
    let with_rename = |index: usize| {
        if layout.token(index + 1) == "as" {
            index + 2
        } else {
            index
        }
    };
    // What the file calls the crate and its modules.
    let modules = (0..layout.len()).filter(|index| {
        let word = layout.token(*index);
        (crates.contains(&word) || word == "self" || word == module)
            && layout.token(index + 1) != ":"
    });
    let mut prefixes: Vec<_> = modules
        .filter(is_imported)
        .map(|index| match layout.token(with_rename(index)) {
            // As in `quantized::{self, ..}`.
            "self" => module,
            name => name,
        })
        .collect();
    prefixes.extend(crates);
    let is_globbed = (0..layout.len()).any(|index| {
        layout.token(index) == "*"
            && is_imported(&index)
            && (items.is_at_root || layout.before(index, 3) == module)
    });

    let mut grouped: BTreeMap<usize, Vec<Range<usize>>> = BTreeMap::new();
    // What follows `as` is the file's own name for something.
    let is_item =
        |index: &usize| names.contains(layout.token(*index)) && layout.before(*index, 1) != "as";
    for index in (0..layout.len()).filter(is_item) {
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
                    add(layout.import(&format!("use {to}::{name};")));
                }
            }
            _ if !prefixes.contains(&path.first) => {}
            Some(import) if matches!(layout.before(path.start, 1), "{" | ",") => grouped
                .entry(import)
                .or_default()
                .push(path.start..with_rename(index) + 1),
            _ => add(Edit::replace(
                layout.span(path.start).start..layout.span(index).start,
                format!("{to}::"),
            )),
        }
    }
    for (import, elements) in grouped {
        regroup(layout, import, elements, to, add);
    }
}

/// Moves some elements of a `use` group to a statement of their own.
fn regroup(
    layout: &Layout,
    import: usize,
    mut elements: Vec<Range<usize>>,
    to: &str,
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
        format!("{} {to}::{names};", text(first, import)),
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
