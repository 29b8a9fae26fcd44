//! Reads a file's `use` statements, and takes names out of them.

use std::ops::Range;

use crate::edit::{Edit, Layout, group};
use crate::scan::Kind;

/// One name, or a glob, that a `use` brings in.
pub(super) struct Imported<'t> {
    /// The token `use`.
    pub statement: usize,
    /// Its tokens in the statement or in its group, with any `as`.
    pub tokens: Range<usize>,
    /// The token of its last segment.
    pub last: usize,
    /// Its whole path, without a last `self`.
    pub path: Vec<&'t str>,
}

impl<'t> Imported<'t> {
    /// The bytes of its statement, and the text up to `use`. A new import repeats that, since it may have a `#[cfg]`.
    pub fn statement(&self, layout: &Layout<'t>) -> (Range<usize>, &'t str) {
        let import = self.statement;
        let is_visibility = |at: &usize| {
            layout.token(*at) == "pub" && (at + 1 == import || layout.partner(at + 1) + 1 == import)
        };
        let head = (import.saturating_sub(4)..import)
            .find(is_visibility)
            .unwrap_or(import);
        let start = layout
            .span(
                layout
                    .attributes(head)
                    .last()
                    .map_or(head, |(hash, _)| hash),
            )
            .start;
        let end = layout.span(layout.semicolon(import)).end;
        (start..end, &layout.text[start..layout.span(import).end])
    }

    /// What the file calls it.
    pub fn name(&self, layout: &Layout<'t>) -> &'t str {
        match layout.token(self.tokens.end - 1) {
            "self" => self.path[self.path.len() - 1],
            name => name,
        }
    }
}

/// All that the file imports. They are read from its tokens, since its tests and its macros must change too.
pub(super) fn imports<'t>(layout: &Layout<'t>) -> Vec<Imported<'t>> {
    let mut found = Vec::new();
    let is_import = |at: &usize| layout.token(*at) == "use" && layout.token(at + 1) != "<";
    for statement in (0..layout.len()).filter(is_import) {
        let (mut path, mut groups, mut start) = (Vec::new(), Vec::new(), statement + 1);
        for at in (start..layout.len()).take_while(|at| layout.token(*at) != ";") {
            match layout.token(at) {
                "{" => groups.push(path.len()),
                "}" => drop(groups.pop()),
                "," => path.truncate(groups.last().copied().unwrap_or(0)),
                ":" | "as" => {}
                _ if layout.before(at, 1) == "as" => {}
                word => {
                    path.extend((word != "self" || path.is_empty()).then_some(word));
                    let length = if layout.token(at + 1) == "as" { 3 } else { 1 };
                    found.extend((layout.token(at + 1) != ":").then(|| Imported {
                        statement,
                        tokens: start..at + length,
                        last: at,
                        path: path.clone(),
                    }));
                }
            }
            if matches!(layout.token(at), "{" | ",") {
                start = at + 1;
            }
        }
    }
    found
}

/// Removes the imports from `candle_nn::moe` that only the `replaced` tokens use.
pub(super) fn unused_imports(layout: &Layout, replaced: &[Range<usize>]) -> Vec<Edit> {
    let all = imports(layout);
    let begins_path = |at: usize, name: &str| {
        layout.token(at) == name && layout.before(at, 1) != "." && path_start(layout, at) == at
    };
    let is_unused = |import: &&Imported| {
        let names = match import.path[..] {
            [.., "moe", "*"] => vec!["moe_gemm", "moe_gemm_gguf"],
            [.., "moe" | "moe_gemm" | "moe_gemm_gguf"] | ["candle_nn"] => vec![import.name(layout)],
            _ => return false,
        };
        // A variable may have the name of the module.
        let is_module =
            !import.path.ends_with(&["*"]) && !layout.token(import.last).contains("gemm");
        let is_use = |at: &usize| {
            names.iter().any(|name| begins_path(*at, name))
                && (!is_module || layout.run(at + 1) == [":", ":"])
                && !(import.statement..layout.semicolon(import.statement)).contains(at)
        };
        let uses = Vec::from_iter((0..layout.len()).filter(is_use));
        let is_replaced = |at: &usize| replaced.iter().any(|path| path.contains(at));
        !import.statement(layout).1.contains("pub")
            && !uses.is_empty()
            && uses.iter().all(is_replaced)
    };
    let mut edits = Vec::new();
    for statement in all.chunk_by(|one, next| one.statement == next.statement) {
        let unused = Vec::from_iter(statement.iter().filter(is_unused));
        if unused.len() == statement.len() {
            edits.push(layout.remove_statement(statement[0].statement(layout).0));
        } else {
            edits.extend(remove_from_groups(layout, &unused));
        }
    }
    edits
}

/// Removes some names of a statement that keeps others. An inner group that is left with none goes too.
fn remove_from_groups(layout: &Layout, removed: &[&Imported]) -> Vec<Edit> {
    // Neighbours share a comma, so they go as one.
    let runs = removed.chunk_by(|one, next| one.tokens.end + 1 == next.tokens.start);
    let remove = |run: &[&Imported]| {
        let mut tokens = run[0].tokens.start..run[run.len() - 1].tokens.end;
        let after = tokens.end + usize::from(layout.token(tokens.end) == ",");
        if layout.before(tokens.start, 1) == "{"
            && layout.token(after) == "}"
            && layout.before(tokens.start, 2) == ":"
        {
            tokens = path_start(layout, tokens.start - 4)..after + 1;
        }
        layout.remove_element(tokens)
    };
    runs.map(remove).collect()
}

/// Imports some names of one statement from `to`: in its place if they are all that it has, and otherwise below it.
pub(super) fn reimport(layout: &Layout, moved: &[&Imported], is_all: bool, to: &str) -> Vec<Edit> {
    let text = |it: &&Imported| {
        &layout.text[layout.span(it.last).start..layout.span(it.tokens.end - 1).end]
    };
    let (statement, opening) = moved[0].statement(layout);
    let line = format!(
        "{opening} {to}::{};",
        group(&Vec::from_iter(moved.iter().map(text)))
    );
    if is_all {
        return vec![Edit::replace(statement, line)];
    }
    let mut edits = remove_from_groups(layout, moved);
    edits.push(layout.below(statement, &line));
    edits
}

/// The first token of the path that ends at this one.
pub(super) fn path_start(layout: &Layout, mut at: usize) -> usize {
    while at >= 3
        && layout.kind(at - 3) == Some(Kind::Word)
        && layout.text[layout.span(at - 2).start..].starts_with("::")
    {
        at -= 3;
    }
    at
}
