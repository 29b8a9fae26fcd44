//! Tells the loader what each method does with its children: their order, and whose weights are read.

use proc_macro2::TokenStream;
use quote::quote;
use shardable_analyzer::routing::{Loan, Routes, Use, UseKind};
use syn::{Ident, ItemImpl, Type};

/// One entry of the table of methods.
pub(crate) fn method(name: &Ident, routes: &Routes) -> TokenStream {
    let name = name.to_string();
    let mut distinct: Vec<&Use> = Vec::new();
    for used in routes.uses() {
        if !distinct.contains(&used) {
            distinct.push(used);
        }
    }
    let uses = distinct.into_iter().map(|Use { kind, path, element, in_loop }| {
        let kind = match kind {
            UseKind::Call => quote!(Call),
            UseKind::Get => quote!(Get),
            UseKind::Signal => quote!(Signal),
            UseKind::Read => quote!(Read),
            UseKind::Method => quote!(Method),
        };
        let element = optional(*element);
        quote!(Use { kind: UseKind::#kind, path: &[#(#path),*], element: #element, in_loop: #in_loop })
    });
    let loans = routes.loans().iter().map(
        |Loan {
             from,
             is_by_getter,
             to,
         }| {
            let (element, to_element) = (optional(from.element), optional(to.element));
            let (from, to) = (&from.path, &to.path);
            quote!(Loan { from: &[#(#from),*], element: #element, is_by_getter: #is_by_getter,
            to: &[#(#to),*], to_element: #to_element })
        },
    );
    quote!(Method { name: #name, uses: &[#(#uses),*], loans: &[#(#loans),*] })
}

fn optional(element: Option<isize>) -> TokenStream {
    element.map_or(quote!(None), |element| quote!(Some(#element)))
}

/// Registers the table. A type may have many impls, so no trait or constant of the type can hold it.
pub(crate) fn register(
    item: &ItemImpl,
    methods: &[TokenStream],
    asks_device_kind: bool,
) -> TokenStream {
    let ty = &item.self_ty;

    let owner = match &**ty {
        _ if methods.is_empty() && !asks_device_kind => return TokenStream::new(),
        _ if item.generics.params.is_empty() => quote!(::core::any::type_name::<#ty>),
        Type::Path(path) => {
            let name = path.path.segments.last().map(|last| last.ident.to_string());
            quote!(|| #name)
        }
        _ => return TokenStream::new(),
    };
    quote! {
        const _: () = {
            const OWNER: fn() -> &'static str = #owner;
            {
                use ::shardable::__private::uses::*;
                ::shardable::__private::submit!(Methods { owner: OWNER, module: ::core::module_path!(),
                    line: ::core::line!(), asks_device_kind: #asks_device_kind, methods: &[#(#methods),*] });
            }
        };
    }
}
