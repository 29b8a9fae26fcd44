//! A file's tokens, and how to get from one to another. `lines.rs` makes edits with them.

use std::ops::Range;

use crate::scan::{Kind, Tokens};

/// A file's text and its tokens.
pub(crate) struct Layout<'t> {
    pub text: &'t str,
    tokens: Vec<(Kind, Range<usize>)>,
}

pub(super) const BOM: char = '\u{feff}';

impl<'t> Layout<'t> {
    pub fn new(text: &'t str) -> Self {
        let body = text.strip_prefix(BOM).unwrap_or(text);
        let shift = text.len() - body.len();
        let tokens =
            Tokens::new(body).map(|(kind, range)| (kind, range.start + shift..range.end + shift));
        let tokens = tokens.collect();
        let mut layout = Self { text, tokens };
        // A `mod shardable` stands in for the crate in builds without it. It must go on naming candle's items, so its
        // tokens are hidden from the fix.
        for at in (0..layout.len()).rev() {
            if layout.run(at) == ["]", "mod", "shardable", "{"] {
                let end = layout.partner(at + 3).max(at + 4);
                layout.tokens.drain(at + 4..end);
            }
        }
        layout
    }

    pub fn len(&self) -> usize {
        self.tokens.len()
    }

    /// The text of a token, which is empty past the end.
    pub fn token(&self, index: usize) -> &'t str {
        self.text.get(self.span(index)).unwrap_or_default()
    }

    pub fn span(&self, index: usize) -> Range<usize> {
        self.tokens
            .get(index)
            .map_or(self.text.len()..self.text.len(), |(_, range)| range.clone())
    }

    pub fn kind(&self, index: usize) -> Option<Kind> {
        self.tokens.get(index).map(|(kind, _)| *kind)
    }

    /// The text of the token `steps` before another, which is empty before the start.
    pub fn before(&self, index: usize, steps: usize) -> &'t str {
        index
            .checked_sub(steps)
            .map_or("", |index| self.token(index))
    }

    /// The texts of some tokens in a row.
    pub fn run<const N: usize>(&self, first: usize) -> [&'t str; N] {
        std::array::from_fn(|ahead| self.token(first + ahead))
    }

    /// The end of the statement that starts at a token.
    pub fn semicolon(&self, first: usize) -> usize {
        let mut tokens = self.siblings(first);
        tokens.find(|at| self.token(*at) == ";").unwrap_or(first)
    }

    /// The first token that starts at or after a byte.
    pub fn at(&self, offset: usize) -> usize {
        self.tokens
            .partition_point(|(_, range)| range.start < offset)
    }

    /// The tokens in a range of bytes.
    pub fn within(&self, range: Range<usize>) -> Range<usize> {
        self.at(range.start)..self.at(range.end)
    }

    /// The bracket that matches this one.
    pub fn partner(&self, bracket: usize) -> usize {
        let mut depth = 0;
        let mut closes = |index: &usize| {
            depth += i32::from(self.kind(*index) == Some(Kind::Open))
                - i32::from(self.kind(*index) == Some(Kind::Close));
            depth == 0
        };
        match self.kind(bracket) {
            Some(Kind::Open) => (bracket..self.len()).find(&mut closes),
            _ => (0..=bracket).rev().find(&mut closes),
        }
        .unwrap_or(bracket)
    }

    /// The tokens from `first` to the end of its brackets, with each inner group as its opening bracket.
    pub fn siblings(&self, first: usize) -> impl Iterator<Item = usize> {
        let next = |index: &usize| match self.kind(*index) {
            Some(Kind::Open) => Some(self.partner(*index) + 1),
            _ => Some(index + 1),
        };
        std::iter::successors(Some(first), next)
            .take_while(|index| self.kind(*index).is_some_and(|kind| kind != Kind::Close))
    }

    /// The outer attributes that end just before a token, nearest first, as the indices of their `#` and `]`.
    pub fn attributes(&self, head: usize) -> impl Iterator<Item = (usize, usize)> {
        let ending_before = |next: usize| {
            let close = next
                .checked_sub(1)
                .filter(|close| self.token(*close) == "]")?;
            self.partner(close)
                .checked_sub(1)
                .filter(|hash| self.token(*hash) == "#")
                .map(|hash| (hash, close))
        };
        std::iter::successors(ending_before(head), move |(hash, _)| ending_before(*hash))
    }
}
