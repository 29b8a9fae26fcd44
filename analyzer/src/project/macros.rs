//! The `macro_rules!` that files share, and the expansions in progress in one file.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use proc_macro2::{TokenStream, TokenTree};

use super::expand::expand;
use crate::ir::{Name, Span};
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
    pub defined: Vec<(Name, String)>,
    /// The names that it called without defining them, each with how many definitions were known.
    wanted: HashMap<Name, usize>,
}

impl Exchange {
    pub fn share(&self, shared: &mut Shared) {
        for (name, rules) in &self.defined {
            shared
                .entry(name.clone())
                .or_default()
                .insert(rules.clone());
        }
    }

    /// Whether the file calls a macro that has been defined since it was read.
    pub fn is_stale(&self, shared: &Shared) -> bool {
        let known = |name| shared.get(name).map_or(0, BTreeSet::len);
        self.wanted
            .iter()
            .any(|(name, count)| known(name) != *count)
    }
}

pub(super) struct Expander<'s> {
    shared: &'s Shared,
    pub exchange: Exchange,
    /// For each expansion in progress: the span of the tokens that it wrote, and that of its call.
    open: Vec<(proc_macro2::Span, Span)>,
    budget: usize,
}

impl<'s> Expander<'s> {
    pub fn new(shared: &'s Shared) -> Self {
        Self {
            shared,
            exchange: Exchange::default(),
            open: Vec::new(),
            budget: MAX_TOKENS,
        }
    }

    pub fn shared(&mut self, name: &str) -> Vec<TokenStream> {
        if !self.exchange.wanted.contains_key(name) {
            let known = self.shared.get(name).map_or(0, BTreeSet::len);
            self.exchange.wanted.insert(name.into(), known);
        }
        let texts = self.shared.get(name).into_iter().flatten();
        texts.filter_map(|rules| rules.parse().ok()).collect()
    }

    pub fn enter(
        &mut self,
        rules: &TokenStream,
        input: &TokenStream,
        call: Span,
    ) -> Option<TokenStream> {
        // Each parsed text is a file of its own, so this span joins with no other.
        let mark = "mark"
            .parse::<TokenStream>()
            .ok()?
            .into_iter()
            .next()
            .as_ref()
            .map(TokenTree::span)?;
        let tokens =
            expand(rules, input, mark, &mut self.budget).filter(|_| self.open.len() < MAX_DEPTH)?;
        if scan::too_deep(&tokens.to_string(), LIMIT).is_some() {
            return None;
        }
        self.open.push((mark, call));
        Some(tokens)
    }

    pub fn leave(&mut self) {
        self.open.pop();
    }

    /// The call in the file that the expansions in progress come from.
    pub fn call(&self) -> Option<Span> {
        self.open.first().map(|(_, call)| *call)
    }

    pub fn writer(&self, token: proc_macro2::Span) -> usize {
        (self
            .open
            .iter()
            .position(|(mark, _)| mark.join(token).is_some()))
        .map_or(0, |at| at + 1)
    }
}
