//! Passes what a method returns to the runtime, which may move it to its caller's device.

use proc_macro2::{Ident, Span};
use quote::{ToTokens, quote_spanned};
use syn::{Expr, ReturnType, Signature, Type};

use crate::syntax::can_be_annotated;

/// Wraps a method's body, and the value of each `return`. A `?` returns only an error, so it needs nothing.
pub(crate) struct Returns {
    ty: Type,
    frame: Ident,
}

impl Returns {
    pub fn of(signature: &Signature, frame: &Ident) -> Option<Self> {
        let (ReturnType::Type(_, ty), Some(_)) = (&signature.output, signature.receiver()) else {
            return None;
        };
        can_be_annotated(ty.to_token_stream()).then(|| Self {
            ty: Type::clone(ty),
            frame: frame.clone(),
        })
    }

    pub fn wrap(&self, value: &dyn ToTokens) -> Expr {
        let Self { ty, frame } = self;
        Expr::Verbatim(quote_spanned! {Span::mixed_site()=> {
            let result: #ty = #value;
            #[allow(unreachable_code)]
            (&&&::shardable::__private::probe(&result)).__shardable_return().hand_back(result, &#frame)
        }})
    }
}
