//! Positions that two parses of one method agree on.
//!
//! A file that a macro reads from disk has no compiler spans. So the tokens that lowering asks about are numbered, and
//! a finding in the file's copy of a method is reported at the same numbers in the compiler's copy.

use std::hash::{DefaultHasher, Hash, Hasher};

use proc_macro2::{Ident, TokenStream};

use crate::ir::Span;
use crate::lower::Source;

#[derive(Default)]
pub(super) struct Ordinals {
    next: u32,
    /// The counts of the functions around the current one.
    outer: Vec<u32>,
    spans: Option<Vec<proc_macro2::Span>>,
}

impl Ordinals {
    /// Also keeps the spans of the outermost function.
    pub fn recording() -> Self {
        Self {
            spans: Some(Vec::new()),
            ..Self::default()
        }
    }

    /// Two tokens that an error can span.
    pub fn tokens(&self, ends: [usize; 2]) -> Option<TokenStream> {
        let token = |at: usize| {
            Some(proc_macro2::TokenTree::from(Ident::new(
                "_",
                *self.spans.as_ref()?.get(at)?,
            )))
        };
        ends.into_iter().map(token).collect()
    }
}

impl Source for Ordinals {
    fn of(&mut self, span: proc_macro2::Span) -> Span {
        if let (Some(spans), 1) = (&mut self.spans, self.outer.len()) {
            spans.push(span);
        }
        self.next += 1;
        Span {
            start: self.next - 1,
            end: self.next - 1,
            focus: self.next - 1,
        }
    }

    fn begin(&mut self) {
        self.outer.push(std::mem::take(&mut self.next));
    }

    fn finish(&mut self, name: &str) -> u64 {
        let mut hasher = DefaultHasher::new();
        (
            name,
            std::mem::replace(&mut self.next, self.outer.pop().unwrap_or(0)),
        )
            .hash(&mut hasher);
        hasher.finish()
    }
}
