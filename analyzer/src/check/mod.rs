//! The checks that the macros make while a crate compiles.
//!
//! They run the lint's own analysis on one file, and `proof.rs` then drops whatever that file does not prove. So the
//! lint reports all that they reject, and code that lints clean always builds. With no file, they reject nothing.

mod file;
mod ordinals;
mod outline;
mod proof;

use std::path::Path;

use syn::ext::IdentExt;
use syn::{Data, DeriveInput, Error, ImplItem, ItemImpl};

use self::file::{read, shown};
use self::ordinals::Ordinals;
use crate::attrs::{FieldAttrs, TypeAttrs};
use crate::lower;

/// Finds a missing declaration, an impl that lacks `#[shardable]`, or a field that cannot be `apart`.
pub fn check_derive(input: &DeriveInput, file: Option<&Path>) -> Vec<Error> {
    let attrs = TypeAttrs::parse(&input.attrs);
    let fields = match &input.data {
        Data::Struct(data) => Vec::from_iter(&data.fields),
        Data::Enum(data) => data.variants.iter().flat_map(|it| &it.fields).collect(),
        Data::Union(_) => Vec::new(),
    };
    let apart = (fields.iter()).find_map(|field| FieldAttrs::parse(&field.attrs).apart);
    if !attrs.is_split() && !attrs.declarations.is_empty() && apart.is_none() {
        return Vec::new();
    }
    let name = input.ident.unraw().to_string();
    let span = attrs
        .declarations
        .first()
        .map_or(input.ident.span(), |(_, span)| *span);
    let shown = shown(read(file));
    let own =
        (shown.problems.iter()).filter(|problem| problem.owner == name && problem.join.is_none());
    own.map(|problem| Error::new(span, &problem.message))
        .collect()
}

/// The kernels of candle that a type calls, and that have no path for the CPU.
pub fn gpu_kernels(input: &DeriveInput, file: Option<&Path>) -> Vec<&'static str> {
    let name = input.ident.unraw().to_string();
    let shown = shown(read(file).filter(|(_, text)| outline::names_kernel(text)));
    let own = shown.kernels.iter().filter(|(owner, _)| *owner == name);
    own.map(|(_, kernel)| *kernel).collect()
}

/// Finds the unbridged joins in an impl of a `split` type.
pub fn check_impl(item: &ItemImpl, file: Option<&Path>) -> Vec<Error> {
    let syn::Type::Path(target) = &*item.self_ty else {
        return Vec::new();
    };
    let name = target
        .path
        .segments
        .last()
        .map(|last| last.ident.unraw().to_string());
    let shown = shown(read(file));
    let joins: Vec<_> = (shown.problems.iter())
        .filter(|problem| Some(&problem.owner) == name.as_ref())
        .filter_map(|problem| Some((problem.join?, &problem.message)))
        .collect();
    let mut errors = Vec::new();
    for method in item.items.iter().filter(|_| !joins.is_empty()) {
        let ImplItem::Fn(method) = method else {
            continue;
        };
        let mut ordinals = Ordinals::recording();
        // A method that is being edited matches nothing once its length differs from the saved one's.
        let fingerprint = lower::method(method, &mut ordinals).fingerprint;
        let own = joins.iter().filter(|((known, _), _)| *known == fingerprint);
        errors.extend(own.filter_map(|((_, ends), message)| {
            Some(Error::new_spanned(ordinals.tokens(*ends)?, message))
        }));
    }
    errors
}
