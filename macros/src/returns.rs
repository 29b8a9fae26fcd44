//! Passes what a method returns to the runtime, which may move it to its caller's device.

use proc_macro2::{Ident, Span, TokenStream, TokenTree};
use quote::{ToTokens, quote_spanned};
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, ImplItemFn, Item, ReturnType, Stmt, Type};

/// Wraps the method's body and each `return`. A `?` returns only an error, so it needs nothing.
pub(crate) fn hand_back(method: &mut ImplItemFn, frame: &Ident) {
    let ReturnType::Type(_, ty) = &method.sig.output else {
        return;
    };
    if !can_be_annotated(ty.to_token_stream()) {
        return;
    }
    let mut returns = Returns { ty, frame };
    returns.visit_block_mut(&mut method.block);
    let body = &method.block.stmts;
    let body = returns.wrap(&quote_spanned!(Span::mixed_site()=> { #(#body)* }));
    method.block.stmts = vec![Stmt::Expr(body, None)];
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

struct Returns<'a> {
    ty: &'a Type,
    frame: &'a Ident,
}

impl Returns<'_> {
    fn wrap(&self, value: &dyn ToTokens) -> Expr {
        let Self { ty, frame } = self;
        Expr::Verbatim(quote_spanned! {Span::mixed_site()=> {
            let result: #ty = #value;
            #[allow(unreachable_code)]
            (&&&::shardable::__private::probe(&result)).__shardable_return().hand_back(result, &#frame)
        }})
    }
}

impl VisitMut for Returns<'_> {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        if matches!(expr, Expr::Closure(_) | Expr::Async(_)) {
            return;
        }
        visit_mut::visit_expr_mut(self, expr);
        if let Expr::Return(returned) = expr
            && let Some(value) = &mut returned.expr
        {
            **value = self.wrap(value);
        }
    }

    fn visit_item_mut(&mut self, _: &mut Item) {}
}
