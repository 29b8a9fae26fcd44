//! Shows the runtime a method's own arguments, which tell where its caller works.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote_spanned};
use syn::{FnArg, Pat, PatIdent, PatType, ReturnType, Signature, Type};

use crate::syntax::{bound_by, can_be_annotated, is_borrowed, only_argument};

const SCALARS: [&str; 12] = [
    "bool", "usize", "u8", "u32", "u64", "isize", "i32", "i64", "f32", "f64", "str", "DType",
];

/// The parameters that may hold a tensor or a device.
fn parameters(signature: &Signature) -> impl Iterator<Item = &PatType> {
    signature.inputs.iter().filter_map(|input| match input {
        FnArg::Typed(parameter) if !is_scalar(&parameter.ty) => Some(parameter),
        _ => None,
    })
}

fn is_scalar(ty: &Type) -> bool {
    match ty {
        Type::Reference(inner) => is_scalar(&inner.elem),
        Type::Slice(inner) => is_scalar(&inner.elem),
        Type::Path(name) => SCALARS.iter().any(|scalar| name.path.is_ident(scalar)),
        _ => false,
    }
}

/// An expression for the `Entry` that has seen them.
pub(crate) fn entry(signature: &Signature) -> TokenStream {
    let notes = parameters(signature).flat_map(|PatType { attrs, pat, ty, .. }| {
        let is_state = is_mutable_borrow(inside_option(ty).unwrap_or(ty));
        let conditions: Vec<_> = attrs.iter().filter(|attr| attr.path().is_ident("cfg")).collect();
        let mut names = bound_by(pat);
        // A name that says that it is unused is left so.
        names.retain(|name| !name.to_string().starts_with('_'));
        names.into_iter().map(move |name| {
            quote_spanned! {Span::mixed_site()=>
                #(#conditions)* (&::shardable::__private::probe(&#name)).__shardable_input(&#name, #is_state, &entry);
            }
        })
    });
    quote_spanned! {Span::mixed_site()=> {
        let entry = ::shardable::__private::Entry::new();
        #(#notes)*
        entry
    }}
}

/// Statements that put each `&mut` argument in a guard, and give its name to a borrow of that.
///
/// One that the result or the model may go on borrowing is left out.
pub(crate) fn states(signature: &Signature, frame: &Ident) -> TokenStream {
    let is_free = match &signature.output {
        ReturnType::Type(_, ty) => {
            can_be_annotated(ty.to_token_stream()) && signature.receiver().is_some_and(is_borrowed)
        }
        ReturnType::Default => true,
    };
    let guard = |parameter: &PatType| {
        let Pat::Ident(PatIdent {
            ident,
            mutability,
            by_ref: None,
            subpat: None,
            ..
        }) = &*parameter.pat
        else {
            return None;
        };
        let lend = quote_spanned! {Span::mixed_site()=>
            let mut state = (&::shardable::__private::probe(&*lent)).__shardable_state(lent, &#frame);
        };
        // The first line uses a `mut` that the parameter may have, which the new binding takes over.
        let touch = mutability.map(|_| quote_spanned!(Span::mixed_site()=> let _ = &mut #ident;));
        if is_short_borrow(&parameter.ty) {
            return Some(quote_spanned! {Span::mixed_site()=>
                #touch let lent = #ident; #lend let #mutability #ident = &mut *state;
            });
        }
        inside_option(&parameter.ty).filter(|ty| is_short_borrow(ty))?;
        Some(quote_spanned! {Span::mixed_site()=>
            #touch let mut option = #ident; let lent = &mut option; #lend let #mutability #ident = state.as_deref_mut();
        })
    };
    parameters(signature)
        .filter(|parameter| is_free && parameter.attrs.is_empty())
        .filter_map(guard)
        .collect()
}

fn is_mutable_borrow(ty: &Type) -> bool {
    matches!(ty, Type::Reference(reference) if reference.mutability.is_some())
}

/// Whether it is a `&mut` whose lifetime has no name.
fn is_short_borrow(ty: &Type) -> bool {
    matches!(ty, Type::Reference(reference) if reference.mutability.is_some() && reference.lifetime.is_none())
}

fn inside_option(ty: &Type) -> Option<&Type> {
    let Type::Path(path) = ty else { return None };
    only_argument(
        path.path
            .segments
            .last()
            .filter(|last| last.ident == "Option")?,
    )
}
