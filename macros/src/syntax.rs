//! Small questions about syntax that several parts of the macros ask.

use proc_macro2::{TokenStream, TokenTree};
use quote::ToTokens;
use syn::visit::{self, Visit};
use syn::{
    Expr, GenericArgument, Ident, Pat, PatIdent, PathArguments, PathSegment, Receiver, Type,
};

/// The `T` of a segment such as `Option<T>`.
pub(crate) fn only_argument(segment: &PathSegment) -> Option<&Type> {
    let PathArguments::AngleBracketed(arguments) = &segment.arguments else {
        return None;
    };
    match Vec::from_iter(&arguments.args)[..] {
        [GenericArgument::Type(inner)] => Some(inner),
        _ => None,
    }
}

/// The last segment of a path, or nothing for another expression.
pub(crate) fn last_name(expr: &Expr) -> String {
    let Expr::Path(name) = expr else {
        return String::new();
    };
    (name.path.segments.last()).map_or_else(String::new, |last| last.ident.to_string())
}

/// Whether a `let` can have this type.
pub(crate) fn can_be_annotated(ty: TokenStream) -> bool {
    ty.into_iter().all(|token| match token {
        TokenTree::Ident(word) => word != "impl",
        TokenTree::Punct(mark) => mark.as_char() != '!',
        TokenTree::Group(group) => can_be_annotated(group.stream()),
        TokenTree::Literal(_) => true,
    })
}

/// Whether a receiver is a reference, so that an elided lifetime in the result is its own.
pub(crate) fn is_borrowed(receiver: &Receiver) -> bool {
    receiver.to_token_stream().to_string().contains('&')
}

/// Whether a receiver is written with `mut`, as `&mut self` and `mut self` are.
pub(crate) fn says_mut(receiver: &Receiver) -> bool {
    let mut tokens = receiver.to_token_stream().into_iter();
    tokens.any(|token| token.to_string() == "mut")
}

/// The variables that a pattern binds, in order.
pub(crate) fn bound_by(pattern: &Pat) -> Vec<Ident> {
    let mut names = Names::default();
    names.visit_pat(pattern);
    names.0
}

/// The variables that the patterns in an expression bind.
pub(crate) fn bound_in(expr: &Expr) -> Vec<Ident> {
    let mut names = Names::default();
    names.visit_expr(expr);
    names.0
}

#[derive(Default)]
struct Names(Vec<Ident>);

impl Visit<'_> for Names {
    fn visit_pat_ident(&mut self, pattern: &PatIdent) {
        self.0.push(pattern.ident.clone());
        visit::visit_pat_ident(self, pattern);
    }
}
