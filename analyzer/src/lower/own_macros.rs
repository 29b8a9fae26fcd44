//! The crate's own `macro_rules!`: which are in scope, and lowering what they expand to.

use super::{Lower, attributes, name};
use crate::ir::{Name, Span};
use crate::library::{self, Macro};
use proc_macro2::TokenStream;
use syn::parse::{ParseStream, Parser};

/// A `macro_rules!`.
pub(super) struct Definition {
    pub name: Name,
    rules: TokenStream,
    /// How many of the function's variables its rules can name.
    pub visible: usize,
    is_conditional: bool,
}

/// Whether a path that starts so stays in its crate.
pub(super) fn is_relative(first: &str) -> bool {
    matches!(first, "crate" | "self" | "super")
}

pub(super) fn called(call: &syn::Macro) -> Name {
    (call.path.segments.last()).map_or_else(Name::default, |last| name(&last.ident))
}

impl Lower<'_> {
    pub(super) fn define_macro(&mut self, name: Name, item: &syn::ItemMacro) {
        let (rules, visible) = (item.mac.tokens.clone(), self.body.scope.len());
        if visible == 0 {
            self.source.share(&name, &rules);
        }
        let is_conditional = attributes::is_conditional(&item.attrs);
        self.macros.push(Definition {
            name,
            rules,
            visible,
            is_conditional,
        });
    }

    /// The rules of each of the crate's macros that a call may mean, and how many variables they can name.
    pub(super) fn definitions(&mut self, call: &syn::Macro) -> Vec<(TokenStream, usize)> {
        let (called, mut found) = (called(call), Vec::new());
        let is_bare = call.path.segments.len() == 1;
        let in_scope = self.macros.iter().rev();
        for definition in in_scope.filter(|known| is_bare && known.name == called) {
            found.push((definition.rules.clone(), definition.visible));
            if !definition.is_conditional {
                return found;
            }
        }
        let may_be_shared = match is_bare {
            true => found.is_empty() && !self.imported.contains(&called),
            false => is_relative(&name(&call.path.segments[0].ident)),
        };
        if may_be_shared {
            let shared = self.source.shared(&called);
            found.extend(shared.into_iter().map(|rules| (rules, 0)));
        }
        found
    }

    /// Lowers each expansion that a call may have. It fails if there is none, or if one cannot be read.
    pub(super) fn expansions<P, T>(
        &mut self,
        call: &syn::Macro,
        span: Span,
        parse: fn(ParseStream) -> syn::Result<P>,
        mut lower: impl FnMut(&mut Self, P) -> T,
    ) -> Option<Vec<T>> {
        let (definitions, mut all) = (self.definitions(call), Vec::new());
        let outer = self.body.is_conditional;
        for (rules, visible) in &definitions {
            // Of several namesakes, one whose rules refuse the input is not the one that is meant.
            let Some(tokens) = self.source.expand(rules, &call.tokens, span) else {
                continue;
            };
            self.expanding.push(*visible);
            self.body.is_conditional = outer || definitions.len() > 1;
            all.push(parse.parse2(tokens).ok().map(|parsed| lower(self, parsed)));
            self.body.is_conditional = outer;
            // The variables that it declared can no longer be named.
            let writer = self.expanding.len();
            for variable in self.body.scope.iter_mut().filter(|it| it.writer == writer) {
                variable.name = Name::default();
            }
            self.expanding.pop();
            self.source.leave();
        }
        if !all.is_empty() && self.expanding.is_empty() {
            self.file.expansions.push(span);
        }
        all.into_iter()
            .collect::<Option<Vec<T>>>()
            .filter(|all| !all.is_empty())
    }

    /// What the macro does, if its name is that of a known one and the crate has none of its own.
    pub(super) fn familiar(&mut self, call: &syn::Macro) -> Option<Macro> {
        library::macro_named(&called(call)).filter(|_| self.definitions(call).is_empty())
    }
}
