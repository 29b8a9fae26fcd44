//! The `macro_rules!` that files share, and the expansions in progress in one file.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use proc_macro2::TokenStream;

use super::expand::expand;
use super::offsets::Offsets;
use crate::ir::{Name, Span};
use crate::lower::Source;
use crate::scan::{self, Depth};

/// The rules of each macro as text, since tokens cannot leave their thread.
pub(crate) type Shared = BTreeMap<Name, BTreeSet<String>>;

/// How many expansions may be inside each other. It is rustc's limit.
const MAX_DEPTH: usize = 128;
/// How many tokens all the expansions in a file may have.
const MAX_TOKENS: usize = 500_000;
/// How deeply one expansion may nest. The limit is low, so that `MAX_DEPTH` expansions together fit on the stack.
const LIMIT: Depth = Depth {
    brackets: 32,
    tokens: 512,
};

/// The macros that a file defines for other files, and those that it needs from them.
#[derive(Default)]
pub(super) struct Exchange {
    defined: Vec<(Name, String)>,
    /// The names that it called without defining them, each with how many definitions were known.
    wanted: HashMap<Name, usize>,
}

impl Exchange {
    pub fn share(&self, shared: &mut Shared) {
        for (name, rules) in self.defined.iter().cloned() {
            shared.entry(name).or_default().insert(rules);
        }
    }

    /// Whether the file calls a macro that has been defined since it was read.
    pub fn is_stale(&self, shared: &Shared) -> bool {
        let known = |name| shared.get(name).map_or(0, BTreeSet::len);
        (self.wanted.iter()).any(|(name, count)| known(name) != *count)
    }
}

/// A file as the command lowers it: with spans in bytes, and its macros expanded.
pub(super) struct Expander<'s> {
    offsets: Offsets<'s>,
    shared: &'s Shared,
    pub exchange: Exchange,
    /// For each expansion in progress: the span of the tokens that it wrote, and that of its call.
    open: Vec<(proc_macro2::Span, Span)>,
    budget: usize,
}

impl<'s> Expander<'s> {
    pub fn new(offsets: Offsets<'s>, shared: &'s Shared) -> Self {
        Self {
            offsets,
            shared,
            exchange: Exchange::default(),
            open: Vec::new(),
            budget: MAX_TOKENS,
        }
    }
}

impl Source for Expander<'_> {
    fn of(&mut self, span: proc_macro2::Span) -> Span {
        (self.open.first()).map_or_else(|| self.offsets.of(span), |(_, call)| *call)
    }

    fn share(&mut self, name: &str, rules: &TokenStream) {
        self.exchange.defined.push((name.into(), rules.to_string()));
    }

    fn shared(&mut self, name: &str) -> Vec<TokenStream> {
        let texts = Vec::from_iter(self.shared.get(name).into_iter().flatten());
        self.exchange.wanted.insert(name.into(), texts.len());
        texts.iter().flat_map(|rules| rules.parse()).collect()
    }

    fn expand(
        &mut self,
        rules: &TokenStream,
        input: &TokenStream,
        call: Span,
    ) -> Option<TokenStream> {
        // Each parsed text is a file of its own, so this span joins with no other.
        let mark = syn::parse_str::<syn::Ident>("mark").ok()?.span();
        let tokens = expand(rules, input, mark, &mut self.budget)?;
        if self.open.len() >= MAX_DEPTH || scan::too_deep(&tokens.to_string(), LIMIT).is_some() {
            return None;
        }
        self.open.push((mark, call));
        Some(tokens)
    }

    fn leave(&mut self) {
        self.open.pop();
    }

    fn writer(&self, token: proc_macro2::Span) -> usize {
        let mut marks = self.open.iter().map(|(mark, _)| mark);
        (marks.position(|mark| mark.join(token).is_some())).map_or(0, |at| at + 1)
    }
}
