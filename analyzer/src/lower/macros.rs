//! Macro calls. None is expanded: a few are understood, and the rest use all that they mention.

use proc_macro2::{TokenStream, TokenTree};
use syn::Token;
use syn::parse::ParseStream;
use syn::punctuated::Punctuated;

use super::{Lower, name};
use crate::ir::{Arm, Expr, ExprKind, Name, Span};

/// Macros inside macros are parsed once for each level, so the levels are limited.
const MAX_DEPTH: usize = 8;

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
        let called = call
            .path
            .segments
            .last()
            .map(|last| name(&last.ident))
            .unwrap_or_default();
        let routes = self.body.routes.clone();
        if let Some(elements) = routes.elements(call) {
            return ExprKind::List(self.exprs(elements));
        }
        let rules = self.rules.get(&called).cloned();
        let known = if rules.is_none() && self.body.macro_depth <= MAX_DEPTH {
            &*called
        } else {
            ""
        };
        match known {
            "vec" => {
                if let Some(elements) = self.arguments(call) {
                    return ExprKind::List(elements);
                }
                if let Ok(element) = call.parse_body_with(repeated) {
                    return ExprKind::List(vec![self.expr(&element)]);
                }
            }
            "dbg" => match self.arguments(call) {
                Some(mut values) if values.len() == 1 => return values.remove(0).kind,
                Some(values) => return ExprKind::Tuple(values),
                None => {}
            },
            "matches" => {
                if let Ok((subject, pattern, guard)) = call.parse_body_with(matches) {
                    let subject = Box::new(self.expr(&subject));
                    let arm = self.scoped(|lower| Arm {
                        pattern: lower.pattern(&pattern, false),
                        guard: guard.map(|guard| lower.expr(&guard)),
                        body: super::block::unit(span),
                    });
                    return ExprKind::Match(subject, vec![arm]);
                }
            }
            "panic" | "unreachable" | "todo" | "unimplemented" | "bail" => {
                return ExprKind::Fail(self.formatted(call));
            }
            "format" | "format_args" | "print" | "println" | "eprint" | "eprintln" | "write"
            | "writeln" | "assert" | "assert_eq" | "assert_ne" | "debug_assert"
            | "debug_assert_eq" | "debug_assert_ne" | "ensure" | "anyhow" | "trace" | "debug"
            | "info" | "warn" | "error" | "event" | "span" | "trace_span" | "debug_span"
            | "info_span" => return ExprKind::Plain(self.formatted(call)),
            "cfg" | "concat" | "stringify" | "env" | "option_env" | "line" | "file"
            | "include_str" | "include_bytes" => return ExprKind::Plain(Vec::new()),
            _ => {}
        }
        let mut mentioned = self.mentions(call.tokens.clone(), span);
        if let Some(rules) = rules {
            mentioned.extend(self.mentions(rules, span));
        }
        ExprKind::Unknown(format!("`{called}!`").into(), mentioned)
    }

    fn arguments(&mut self, call: &syn::Macro) -> Option<Vec<Expr>> {
        let parsed = call
            .parse_body_with(Punctuated::<syn::Expr, Token![,]>::parse_terminated)
            .ok()?;
        Some(self.exprs(&parsed))
    }

    /// The values that a formatting macro prints, skipping the names and sigils of logging macros.
    fn formatted(&mut self, call: &syn::Macro) -> Vec<Expr> {
        let values = |input: ParseStream| {
            let mut values = Vec::new();
            while !input.is_empty() {
                if input.peek(Token![?])
                    || input.peek(Token![%])
                    || input.peek(Token![,])
                    || input.peek(syn::LitStr)
                {
                    input.parse::<TokenTree>()?;
                } else if input.peek(syn::Ident)
                    && (input.peek2(Token![=]) && !input.peek2(Token![==])
                        || input.peek2(Token![:]) && !input.peek2(Token![::]))
                {
                    input.parse::<TokenTree>()?;
                    input.parse::<TokenTree>()?;
                } else {
                    values.push(input.parse::<syn::Expr>()?);
                }
            }
            Ok(values)
        };
        let parsed: Vec<syn::Expr> = call.parse_body_with(values).unwrap_or_default();
        self.exprs(&parsed)
    }

    /// Every variable among the tokens, with the fields that follow it, borrowed mutably.
    pub(super) fn mentions(&mut self, tokens: TokenStream, span: Span) -> Vec<Expr> {
        let is = |token: Option<&TokenTree>, character| matches!(token, Some(TokenTree::Punct(punct)) if punct.as_char() == character);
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
                    let Some(local) = self.local(&name(ident)) else {
                        continue;
                    };
                    let mut place = Expr {
                        kind: ExprKind::Local(local),
                        span,
                    };
                    if let (true, Some(TokenTree::Ident(field))) = (
                        ident == "self" && is(tokens.get(at + 1), '.'),
                        tokens.get(at + 2),
                    ) && !matches!(tokens.get(at + 3), Some(TokenTree::Group(call)) if call.delimiter() == proc_macro2::Delimiter::Parenthesis)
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

/// The types for which a macro among the items may write methods: those in its own arguments, and
/// those named by an `impl` in its rules.
pub(super) fn implemented_types(tokens: TokenStream) -> Vec<Name> {
    fn walk(tokens: TokenStream, mut named: bool, outermost: bool, found: &mut Vec<Name>) {
        for token in tokens {
            match token {
                TokenTree::Ident(ident) if ident == "impl" => named = true,
                TokenTree::Ident(ident) if named => found.push(name(&ident)),
                TokenTree::Group(group) => {
                    named &= outermost;
                    walk(group.stream(), false, false, found);
                }
                _ => {}
            }
        }
    }
    let mut found = Vec::new();
    walk(tokens, true, true, &mut found);
    found.retain(|name| name.starts_with(char::is_uppercase));
    found
}
