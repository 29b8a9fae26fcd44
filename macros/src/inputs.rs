//! Shows the runtime a method's own arguments, which tell where its caller works.

use proc_macro2::{Ident, Span, TokenStream};
use quote::{ToTokens, quote_spanned};
use syn::visit::Visit;
use syn::{FnArg, Pat, PatIdent, PatType, ReturnType, Signature, Type};

use crate::returns::can_be_annotated;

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
    struct Names<'a>(Vec<&'a Ident>);
    impl<'a> Visit<'a> for Names<'a> {
        fn visit_pat_ident(&mut self, binding: &'a PatIdent) {
            self.0.push(&binding.ident);
        }
    }
    let notes = parameters(signature).flat_map(|PatType { attrs, pat, ty, .. }| {
        let is_state = matches!(&**ty, Type::Reference(reference) if reference.mutability.is_some());
        let conditions: Vec<_> = attrs.iter().filter(|attr| attr.path().is_ident("cfg")).collect();
        let mut names = Names(Vec::new());
        names.visit_pat(pat);
        // A name that says that it is unused is left so.
        names.0.retain(|name| !name.to_string().starts_with('_'));
        names.0.into_iter().map(move |name| {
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
            can_be_annotated(ty.to_token_stream()) && signature.receiver().is_some_and(borrows)
        }
        ReturnType::Default => true,
    };
    let guards = parameters(signature).filter_map(|parameter| match (&*parameter.pat, &*parameter.ty) {
        (Pat::Ident(PatIdent { ident, mutability: None, by_ref: None, subpat: None, .. }), Type::Reference(reference))
            if is_free && parameter.attrs.is_empty() && reference.mutability.is_some() && reference.lifetime.is_none() =>
        {
            Some(quote_spanned! {Span::mixed_site()=>
                let mut state = (&::shardable::__private::probe(&*#ident)).__shardable_state(#ident, &#frame);
                let #ident = &mut *state;
            })
        }
        _ => None,
    });
    guards.collect()
}

/// Whether an elided lifetime in the result is the receiver's.
fn borrows(receiver: &syn::Receiver) -> bool {
    receiver.to_token_stream().to_string().contains('&')
}
