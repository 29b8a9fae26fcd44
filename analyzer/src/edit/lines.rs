//! Adds and removes attributes, imports and statements, with the file's own indentation and line ends.

use std::ops::Range;

use super::changes::Edit;
use super::layout::{BOM, Layout};

impl<'t> Layout<'t> {
    /// The line end in use around a byte.
    fn newline(&self, offset: usize) -> &'static str {
        let end = self.text[offset..]
            .find('\n')
            .map(|ahead| offset + ahead)
            .or_else(|| self.text.rfind('\n'));
        if end.is_some_and(|end| self.text[..end].ends_with('\r')) {
            "\r\n"
        } else {
            "\n"
        }
    }

    /// The indentation before a byte, if nothing else is before it on its line.
    fn indentation(&self, offset: usize) -> Option<&'t str> {
        let line = self.text[..offset].rsplit(['\n', BOM]).next();
        line.filter(|before| before.trim().is_empty())
    }

    /// The white space to put between a new line of code and the code at this byte.
    pub fn separator(&self, offset: usize) -> String {
        self.indentation(offset).map_or_else(
            || " ".into(),
            |indentation| format!("{}{indentation}", self.newline(offset)),
        )
    }

    /// Puts a line before the code at this byte.
    pub fn above(&self, offset: usize, line: &str) -> Edit {
        Edit::insert(offset, format!("{line}{}", self.separator(offset)))
    }

    /// Puts a line after a statement, and after any comment that ends its line.
    pub fn below(&self, statement: Range<usize>, line: &str) -> Edit {
        let rest = self.text[statement.end..]
            .lines()
            .next()
            .unwrap_or_default();
        match self.indentation(statement.start) {
            Some(indentation) if rest.trim().is_empty() || rest.trim_start().starts_with("//") => {
                Edit::insert(
                    statement.end + rest.len(),
                    format!("{}{indentation}{line}", self.newline(statement.end)),
                )
            }
            _ => Edit::insert(statement.end, format!(" {line}")),
        }
    }

    /// Adds a derive to the type that starts at this byte.
    pub fn derive(&self, head: usize, name: &str) -> Edit {
        let list = self
            .attributes(self.at(head))
            .find(|(hash, _)| self.token(hash + 2) == "derive" && self.token(hash + 3) == "(");
        let Some((_, close)) = list else {
            return self.above(head, &format!("#[derive({name})]"));
        };
        let last = close - 2;
        let text = match self.token(last) {
            "(" => name.to_owned(),
            "," => format!("{}{name},", self.separator(self.span(last - 1).start)),
            _ => format!(", {name}"),
        };
        Edit::insert(self.span(last).end, text)
    }

    /// Removes a word from a `shard(..)` before this byte, and then each list around it that has no other use.
    pub fn remove_word(&self, head: usize, word: &str) -> Option<Edit> {
        self.attributes(self.at(head)).find_map(|(hash, close)| {
            let mut lists = (hash..close).filter(|at| self.run(*at) == ["shard", "("]);
            let found =
                lists.find_map(|at| self.siblings(at + 2).find(|at| self.token(*at) == word))?;
            let mut tokens = found..found + 1;
            for open in (hash + 2..found).rev() {
                if self.token(open) != "(" || self.partner(open) < found {
                    continue;
                }
                let elements = self
                    .siblings(open + 1)
                    .filter(|at| matches!(self.before(*at, 1), "(" | ","));
                if elements.count() > 1 + usize::from(self.before(open, 1) == "cfg_attr") {
                    return Some(self.remove_element(tokens));
                }
                tokens = open - 1..self.partner(open) + 1;
            }
            let next = self.text.len() - self.text[self.span(close).end..].trim_start().len();
            Some(Edit::replace(self.span(hash).start..next, ""))
        })
    }

    /// Removes some tokens from a list, with one of the commas beside them.
    pub fn remove_element(&self, tokens: Range<usize>) -> Edit {
        let (start, end) = (self.span(tokens.start).start, self.span(tokens.end - 1).end);
        let range = match self.span(tokens.start - 1) {
            comma if self.text[comma.start..start].trim_end() == "," => comma.start..end,
            _ if self.token(tokens.end) == "," => {
                let rest = self.text[self.span(tokens.end).end..].trim_start_matches(' ');
                start..self.text.len() - rest.len()
            }
            _ => start..end,
        };
        Edit::replace(range, "")
    }

    /// Removes a statement, with its line if it has that to itself.
    pub fn remove_statement(&self, bytes: Range<usize>) -> Edit {
        let rest = self.text[bytes.end..].trim_start_matches([' ', '\t']);
        let next_line = rest.strip_prefix("\r\n").or(rest.strip_prefix('\n'));
        match self.indentation(bytes.start).zip(next_line) {
            Some((before, after)) => Edit::replace(
                bytes.start - before.len()..self.text.len() - after.len(),
                "",
            ),
            None => Edit::replace(bytes.start..self.text.len() - rest.len(), ""),
        }
    }

    /// Adds a `use` of the crate `shardable` to the top level, where rustfmt would sort it.
    pub fn import(&self, line: &str) -> Edit {
        let is_plain_use = |index: &usize| {
            self.token(*index) == "use"
                && matches!(self.before(*index, 1), "" | ";" | "}" | "]")
                && self.attributes(*index).next().is_none()
        };
        let Some(first) = self.siblings(0).find(is_plain_use) else {
            return self.first_import(line);
        };
        let run: Vec<_> = std::iter::successors(Some(first), |index| {
            Some(self.semicolon(*index) + 1).filter(is_plain_use)
        })
        .collect();
        let sorts_before = |index: &&usize| {
            matches!(self.token(**index + 1), "self" | "super" | "crate")
                || self.token(**index + 1) < "shardable"
        };
        let Some(last) = run.iter().rfind(sorts_before) else {
            return self.above(self.span(first).start, line);
        };
        self.below(
            self.span(*last).start..self.span(self.semicolon(*last)).end,
            line,
        )
    }

    /// Puts a line after the file's own attributes and documentation, and before its first item's.
    fn first_import(&self, line: &str) -> Edit {
        let mut first = 0;
        while self.run(first) == ["#", "!", "["] {
            first = self.partner(first + 2) + 1;
        }
        let start = self.text.len() - self.text.trim_start_matches(BOM).len();
        let mut offset = first
            .checked_sub(1)
            .map_or(start, |last| self.span(last).end);
        // The item's comments are its documentation, and the plain ones that touch it.
        let (item, mut own) = (self.span(first).start, None);
        for text in self.text[offset..item].split_inclusive('\n') {
            let comment = text.trim_start();
            own = match own {
                _ if comment.starts_with("//!") => None,
                Some((at, true)) => Some((at, true)),
                _ if comment.starts_with("//") || comment.starts_with("/**") => {
                    let is_doc = comment.starts_with("///") || comment.starts_with("/**");
                    Some((own.map_or(offset, |(at, _)| at), is_doc))
                }
                _ => None,
            };
            offset += text.len();
        }
        let at = own.map_or(item, |(at, _)| at);
        Edit::insert(at, format!("{line}{0}{0}", self.newline(at)))
    }

    /// Makes `bound` a supertrait of the trait whose name is this token.
    pub fn supertrait(&self, name: usize, bound: impl FnOnce() -> String) -> Option<Edit> {
        let end = self
            .siblings(name)
            .find(|index| matches!(self.token(*index), "{" | "where"))?;
        let mut depth = 0;
        let has_bounds = self
            .siblings(name)
            .take_while(|index| *index < end)
            .any(|index| {
                depth += i32::from(self.token(index) == "<")
                    - i32::from(self.token(index) == ">" && self.before(index, 1) != "-");
                depth == 0 && self.token(index) == ":"
            });
        let joint = match self.before(end, 1) {
            ":" | "+" => "",
            _ if has_bounds => " +",
            _ => ":",
        };
        let is_there = (name..end).any(|index| self.token(index) == "Shardable");
        (!is_there).then(|| Edit::insert(self.span(end - 1).end, format!("{joint} {}", bound())))
    }
}
