//! Makes the paths and imports of a file lead to our drop-ins, where they led to candle's items of the same names.

use super::imports::{Imported, imports, path_start, reimport};
use crate::edit::{Edit, Layout};

/// Where some items are, and where their drop-ins are.
pub(super) struct Move {
    /// What their crate may be called.
    pub crates: &'static [&'static str],
    pub module: &'static str,
    /// Whether the crate also exports them from its root.
    pub is_at_root: bool,
    pub to: &'static str,
}

impl Move {
    /// The edits that move these of its items.
    pub fn edits(&self, layout: &Layout, names: &[&str]) -> Vec<Edit> {
        let (all, to) = (imports(layout), self.to);
        let candles = || all.iter().filter(|it| self.crates.contains(&it.path[0]));
        // What the file calls the crate and the module.
        let modules =
            candles().filter(|it| it.path.len() == 1 || it.path.ends_with(&[self.module]));
        let mut prefixes = Vec::from(self.crates);
        prefixes.extend(modules.map(|it| it.name(layout)));
        let globs = candles().filter(|it| {
            it.path.ends_with(&[self.module, "*"]) || self.is_at_root && it.path.ends_with(&["*"])
        });
        let glob = globs.max_by_key(|it| layout.siblings(0).any(|at| at == it.statement));
        let is_bound = |name: &str| {
            let mut mentions = (0..layout.len()).filter(|at| layout.token(*at) == name);
            all.iter().any(|it| it.name(layout) == name)
                || mentions.any(|at| matches!(layout.before(at, 1), "fn" | "struct" | "type"))
        };

        let mut edits = Vec::new();
        let is_moved = |it: &&Imported| {
            prefixes.contains(&it.path[0]) && names.contains(&layout.token(it.last))
        };
        for statement in all.chunk_by(|one, next| one.statement == next.statement) {
            let moved: Vec<_> = statement.iter().filter(is_moved).collect();
            if !moved.is_empty() {
                edits.extend(reimport(layout, &moved, moved.len() == statement.len(), to));
            }
        }
        for at in (0..layout.len()).filter(|at| names.contains(&layout.token(*at))) {
            let (name, start) = (layout.token(at), path_start(layout, at));
            let is_function = name.starts_with(char::is_lowercase);
            if all.iter().any(|it| it.tokens.contains(&at))
                || is_function && layout.token(at + 1) == ":"
            {
                continue;
            }
            let is_call = layout.token(at + 1) == "(" && layout.before(at, 1) != ".";
            if start < at && prefixes.contains(&layout.token(start)) {
                let before = &layout.text[..layout.span(start).start];
                let prefix =
                    before.strip_suffix("::").unwrap_or(before).len()..layout.span(at).start;
                edits.push(Edit::replace(prefix, format!("{to}::")));
            } else if let Some(glob) =
                glob.filter(|_| start == at && (is_call || !is_function) && !is_bound(name))
            {
                // A name that is imported by itself hides the glob's.
                let (statement, opening) = glob.statement(layout);
                edits.push(layout.below(statement, &format!("{opening} {to}::{name};")));
            }
        }
        edits
    }
}
