//! The type that an opaque field is viewed as.

use proc_macro2::TokenStream;
use quote::quote;
use syn::{GenericArgument, PathArguments, Type};

pub(crate) fn opaque(ty: &Type) -> TokenStream {
    let marker = marker(ty);
    quote!(::shardable::__private::Opaque<#ty, #marker>)
}

/// Names the options and vectors around the sealed type. The analyzer's `written::opaque` sees the same ones.
fn marker(ty: &Type) -> TokenStream {
    let last = match ty {
        Type::Group(inner) => return marker(&inner.elem),
        Type::Paren(inner) => return marker(&inner.elem),
        Type::Path(ty) => ty.path.segments.last(),
        _ => None,
    };
    if let Some(last) = last
        && let PathArguments::AngleBracketed(arguments) = &last.arguments
        && let [GenericArgument::Type(inner)] = Vec::from_iter(&arguments.args)[..]
    {
        let inner = marker(inner);
        if last.ident == "Option" {
            return quote!(::shardable::__private::InOption<#inner>);
        } else if last.ident == "Vec" {
            return quote!(::shardable::__private::InVec<#inner>);
        }
    }
    quote!(::shardable::__private::Sealed)
}
