//! Macro calls in a body. The crate's own are expanded, a few others are understood, and the rest use all that they
//! mention.

use proc_macro2::{TokenStream, TokenTree};
use syn::Token;
use syn::parse::ParseStream;
use syn::punctuated::Punctuated;

use super::block::unit;
use super::own_macros::called;
use super::{Lower, name, types};
use crate::ir::{Arm, Expr, ExprKind, Span};
use crate::library::{self, Macro};

/// Macros inside macros are parsed once for each level, so the levels are limited.
const MAX_DEPTH: usize = 32;

impl Lower<'_> {
    pub(super) fn macro_span(&mut self, call: &syn::Macro) -> Span {
        self.path_span(&call.path)
            .to(self.at(call.delimiter.span().close()))
    }

    pub(super) fn macro_call(&mut self, call: &syn::Macro) -> Expr {
        let span = self.macro_span(call);
        self.body.macro_depth += 1;
        let kind = self.macro_kind(call, span);
        self.body.macro_depth -= 1;
        kind.at(span)
    }

    fn macro_kind(&mut self, call: &syn::Macro, span: Span) -> ExprKind {
        let called = called(call);
        let known = self
            .familiar(call)
            .filter(|_| self.body.macro_depth <= MAX_DEPTH);
        if let Some(kind) = known.and_then(|known| self.understood(known, call, span)) {
            let is_prelude = call.path.segments.len() == 1
                && library::macro_of("", &called)
                && !self.imported.contains(&called);
            return match is_prelude || known == Some(Macro::Configures) {
                true => kind,
                false => ExprKind::Familiar(Box::new((types::path(&call.path), kind.at(span)))),
            };
        }
        let statements = |lower: &mut Self, all: Vec<_>| lower.statements(&all, span).at(span);
        if let Some(choices) = self.expansions(call, span, syn::Block::parse_within, statements) {
            return ExprKind::Either(choices);
        }
        let mut mentioned = self.mentions(call.tokens.clone(), span);
        // A macro that is defined in the function, or an included file, may name any variable.
        let defined = self.macros.iter().filter(|known| known.name == called);
        let visible = match known {
            Some(Macro::Includes) => self.body.scope.len(),
            _ => defined.map(|known| known.visible).max().unwrap_or(0),
        };
        for variable in self.body.scope.iter().take(visible) {
            let place = ExprKind::Local(variable.local).at(span);
            mentioned.push(ExprKind::BorrowMut(Box::new(place)).at(span));
        }
        ExprKind::Unknown(format!("`{called}!`").into(), mentioned)
    }

    fn understood(&mut self, known: Macro, call: &syn::Macro, span: Span) -> Option<ExprKind> {
        let routes = self.body.routes.clone();
        Some(match known {
            Macro::List if let Some(elements) = routes.elements(call) => {
                ExprKind::List(self.exprs(elements))
            }
            Macro::List => ExprKind::List(match call.parse_body_with(repeated) {
                Ok(element) => vec![self.expr(&element)],
                Err(_) => self.arguments(call)?,
            }),
            Macro::Debugs => match self.arguments(call)? {
                mut values if values.len() == 1 => values.remove(0).kind,
                values => ExprKind::Tuple(values),
            },
            Macro::Matches => {
                let (subject, pattern, guard) = call.parse_body_with(matches).ok()?;
                let subject = Box::new(self.expr(&subject));
                let arm = self.scoped(|lower| Arm {
                    pattern: lower.pattern(&pattern, false),
                    guard: guard.map(|guard| lower.expr(&guard)),
                    body: unit(span),
                });
                ExprKind::Match(subject, vec![arm])
            }
            Macro::Fails => {
                ExprKind::Fail(vec![ExprKind::Prints(self.formatted(call, span)?).at(span)])
            }
            Macro::Prints => ExprKind::Prints(self.formatted(call, span)?),
            Macro::Compares => {
                let mut values = self.formatted(call, span)?.into_iter();
                let mut next = || values.next().unwrap_or_else(|| unit(span));
                let compared = ExprKind::Compare("eq", Box::new([next(), next()])).at(span);
                ExprKind::Prints([compared].into_iter().chain(values).collect())
            }
            Macro::Constant => ExprKind::Plain(Vec::new()),
            Macro::Configures => {
                let blocks = super::item_macros::configured(call, syn::Block::parse_within)?;
                let outer = std::mem::replace(&mut self.body.is_conditional, true);
                let mut choices: Vec<_> = blocks
                    .iter()
                    .map(|block| self.statements(block, span).at(span))
                    .collect();
                self.body.is_conditional = outer;
                choices.push(unit(span));
                ExprKind::Either(choices)
            }
            Macro::Statics | Macro::Includes => return None,
        })
    }

    fn arguments(&mut self, call: &syn::Macro) -> Option<Vec<Expr>> {
        let parsed = call
            .parse_body_with(Punctuated::<syn::Expr, Token![,]>::parse_terminated)
            .ok()?;
        Some(self.exprs(&parsed))
    }

    /// The values that a formatting macro prints, skipping the names and sigils of logging macros.
    fn formatted(&mut self, call: &syn::Macro, span: Span) -> Option<Vec<Expr>> {
        let values = |input: ParseStream| {
            let (mut values, mut texts) = (Vec::new(), Vec::new());
            while !input.is_empty() {
                let is_named = input.peek(syn::Ident)
                    && (input.peek2(Token![=]) && !input.peek2(Token![==])
                        || input.peek2(Token![:]) && !input.peek2(Token![::]));
                if input.peek(syn::LitStr) && !input.peek2(Token![.]) {
                    texts.push(input.parse::<syn::LitStr>()?);
                } else if is_named
                    || input.peek(Token![?])
                    || input.peek(Token![%])
                    || input.peek(Token![,])
                    || input.peek(Token![=])
                {
                    input.parse::<TokenTree>()?;
                    input.parse::<Option<Token![:]>>()?;
                } else {
                    values.push(input.parse::<syn::Expr>()?);
                }
            }
            Ok((values, texts))
        };
        let (values, texts) = call.parse_body_with(values).ok()?;
        let mut values = self.exprs(&values);
        for text in texts {
            for inside in text.value().split('{').skip(1) {
                let name = inside.split([':', '}']).next().filter(|it| !it.is_empty());
                let local = name.and_then(|name| self.local(name, text.span()));
                values.extend(local.map(|local| ExprKind::Local(local).at(span)));
            }
        }
        Some(values)
    }

    /// Every variable among the tokens, with the fields that follow it, borrowed mutably.
    pub(super) fn mentions(&mut self, tokens: TokenStream, span: Span) -> Vec<Expr> {
        let is = |token: Option<&TokenTree>, character| {
            matches!(token, Some(TokenTree::Punct(punct))
                if punct.as_char() == character)
        };
        let tokens: Vec<TokenTree> = tokens.into_iter().collect();
        let mut found = Vec::new();
        for (at, token) in tokens.iter().enumerate() {
            let before = |steps: usize| at.checked_sub(steps).and_then(|at| tokens.get(at));
            match token {
                TokenTree::Group(group) => found.extend(self.mentions(group.stream(), span)),
                TokenTree::Ident(ident) if is(before(1), '.') && !is(before(2), '.') => {
                    self.note_call(&name(ident))
                }
                TokenTree::Ident(ident) if !is(before(1), '$') => {
                    let Some(local) = self.local(&name(ident), ident.span()) else {
                        continue;
                    };
                    let mut place = ExprKind::Local(local).at(span);
                    let is_call = matches!(tokens.get(at + 3), Some(TokenTree::Group(call))
                        if call.delimiter() == proc_macro2::Delimiter::Parenthesis);
                    if ident == "self"
                        && is(tokens.get(at + 1), '.')
                        && !is_call
                        && let Some(TokenTree::Ident(field)) = tokens.get(at + 2)
                    {
                        place = ExprKind::Field(Box::new(place), name(field)).at(span);
                    }
                    found.push(ExprKind::BorrowMut(Box::new(place)).at(span));
                }
                _ => {}
            }
        }
        found
    }
}

/// The element of `vec![element; length]`.
fn repeated(input: ParseStream) -> syn::Result<syn::Expr> {
    let element = input.parse()?;
    input.parse::<Token![;]>()?;
    input.parse::<syn::Expr>()?;
    Ok(element)
}

fn matches(input: ParseStream) -> syn::Result<(syn::Expr, syn::Pat, Option<syn::Expr>)> {
    let subject = input.parse()?;
    input.parse::<Token![,]>()?;
    let pattern = syn::Pat::parse_multi_with_leading_vert(input)?;
    let guard = input
        .parse::<Option<Token![if]>>()?
        .map(|_| input.parse())
        .transpose()?;
    input.parse::<Option<Token![,]>>()?;
    Ok((subject, pattern, guard))
}
