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
        Expr { kind, span }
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
                false => {
                    ExprKind::Familiar(Box::new((types::path(&call.path), Expr { kind, span })))
                }
            };
        }
        let statements = |lower: &mut Self, statements: Vec<syn::Stmt>| Expr {
            kind: lower.statements(&statements, span),
            span,
        };
        if let Some(choices) = self.expansions(call, span, syn::Block::parse_within, statements) {
            return ExprKind::Either(choices);
        }
        let mut mentioned = self.mentions(call.tokens.clone(), span);
        // A macro that is defined in the function, or an included file, may name any variable.
        let defined = self
            .macros
            .iter()
            .filter(|known| known.name == called)
            .map(|known| known.visible);
        let visible = if known == Some(Macro::Includes) {
            self.body.scope.len()
        } else {
            defined.max().unwrap_or(0)
        };
        for variable in self.body.scope.iter().take(visible) {
            let kind = ExprKind::BorrowMut(Box::new(Expr {
                kind: ExprKind::Local(variable.local),
                span,
            }));
            mentioned.push(Expr { kind, span });
        }
        ExprKind::Unknown(format!("`{called}!`").into(), mentioned)
    }

    fn understood(&mut self, known: Macro, call: &syn::Macro, span: Span) -> Option<ExprKind> {
        let routes = self.body.routes.clone();
        let spanned = |kind| Expr { kind, span };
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
                ExprKind::Fail(vec![spanned(ExprKind::Prints(self.formatted(call, span)?))])
            }
            Macro::Prints => ExprKind::Prints(self.formatted(call, span)?),
            Macro::Compares => {
                let mut values = self.formatted(call, span)?.into_iter();
                let mut next = || values.next().unwrap_or_else(|| unit(span));
                let compared = spanned(ExprKind::Compare("eq", Box::new([next(), next()])));
                ExprKind::Prints([compared].into_iter().chain(values).collect())
            }
            Macro::Constant => ExprKind::Plain(Vec::new()),
            Macro::Configures => {
                let blocks = super::item_macros::configured(call, syn::Block::parse_within)?;
                let outer = std::mem::replace(&mut self.body.is_conditional, true);
                let mut choices: Vec<_> = blocks
                    .iter()
                    .map(|block| spanned(self.statements(block, span)))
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
                let local = self.local(
                    inside.split([':', '}']).next().unwrap_or_default(),
                    text.span(),
                );
                values.extend(
                    local
                        .filter(|_| !inside.starts_with([':', '}']))
                        .map(|local| Expr {
                            kind: ExprKind::Local(local),
                            span,
                        }),
                );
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
                    let mut place = Expr {
                        kind: ExprKind::Local(local),
                        span,
                    };
                    if let (true, Some(TokenTree::Ident(field))) = (
                        ident == "self" && is(tokens.get(at + 1), '.'),
                        tokens.get(at + 2),
                    ) && !matches!(tokens.get(at + 3), Some(TokenTree::Group(call))
                        if call.delimiter() == proc_macro2::Delimiter::Parenthesis)
                    {
                        place = Expr {
                            kind: ExprKind::Field(Box::new(place), name(field)),
                            span,
                        };
                    }
                    found.push(Expr {
                        kind: ExprKind::BorrowMut(Box::new(place)),
                        span,
                    });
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
