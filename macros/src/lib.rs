//! The derive and the attribute of `shardable`. Use them through that crate.

mod calls;
mod derive;
mod fields;
mod inputs;
mod looks;
mod returns;
mod rewrite;
mod syntax;
mod targets;
mod uses;

use proc_macro::TokenStream;
use quote::quote;
use shardable_analyzer::attrs::ImplAttrs;
use shardable_analyzer::check;
use syn::{DeriveInput, Error, Item, parse_macro_input};

/// Use this derive through the crate `shardable`, whose code it calls.
#[proc_macro_derive(Shardable, attributes(shard))]
pub fn derive_shardable(input: TokenStream) -> TokenStream {
    let input = parse_macro_input!(input as DeriveInput);
    let mut errors = Vec::new();
    let file = file_of(input.ident.span());
    let kernels = check::gpu_kernels(&input, file.as_deref());
    let expansion = derive::expand(&input, &kernels, &mut errors);
    if errors.is_empty() {
        errors = check::check_derive(&input, file.as_deref());
    }
    beside(expansion, errors)
}

/// Use this attribute through the crate `shardable`, whose code it calls.
#[proc_macro_attribute]
pub fn shardable(arguments: TokenStream, input: TokenStream) -> TokenStream {
    let item = match parse_macro_input!(input as Item) {
        Item::Impl(item) => item,
        other => {
            let message = "`#[shardable]` goes on an impl; a type takes `#[derive(Shardable)]`";
            return beside(
                quote!(#other),
                vec![Error::new(proc_macro2::Span::call_site(), message)],
            );
        }
    };
    let mut errors = ImplAttrs::parse(arguments.into()).errors;
    if errors.is_empty() {
        errors = check::check_impl(&item, file_of(item.impl_token.span).as_deref());
    }
    beside(rewrite::expand(item), errors)
}

/// The file that a token was written in. An editor may not know.
fn file_of(span: proc_macro2::Span) -> Option<std::path::PathBuf> {
    span.unwrap().local_file()
}

/// Emits the expansion even with errors, so that one mistake does not cause missing-trait errors elsewhere.
fn beside(expansion: proc_macro2::TokenStream, errors: Vec<Error>) -> TokenStream {
    let errors = errors.into_iter().map(Error::into_compile_error);
    quote!(#expansion #(#errors)*).into()
}
