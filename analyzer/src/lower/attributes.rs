//! The attributes of Rust itself that the analysis reads.

use syn::punctuated::Punctuated;
use syn::{Attribute, Expr, Meta, Token};

/// The attributes other than documentation, with each `cfg_attr` taken to apply.
pub(super) fn expanded(attrs: &[Attribute]) -> Vec<Attribute> {
    let mut all = Vec::new();
    for attr in attrs.iter().filter(|attr| !attr.path().is_ident("doc")) {
        if attr.path().is_ident("cfg_attr") {
            all.extend(nested(attr).skip(1).map(|meta| Attribute {
                meta,
                ..attr.clone()
            }));
        } else {
            all.push(attr.clone());
        }
    }
    all
}

fn nested(attr: &Attribute) -> impl Iterator<Item = Meta> + use<> {
    attr.parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated)
        .unwrap_or_default()
        .into_iter()
}

pub(super) fn derives(attrs: &[Attribute], name: &str) -> bool {
    let mut derived = attrs
        .iter()
        .filter(|attr| attr.path().is_ident("derive"))
        .flat_map(nested);
    derived.any(|meta| {
        meta.path()
            .segments
            .last()
            .is_some_and(|last| last.ident == name)
    })
}

pub(super) fn uses_macros(attrs: &[Attribute]) -> bool {
    expanded(attrs)
        .iter()
        .any(|attr| attr.path().is_ident("macro_use"))
}

pub(super) fn is_conditional(attrs: &[Attribute]) -> bool {
    attrs.iter().any(|attr| attr.path().is_ident("cfg"))
}

/// Whether the item exists only in tests.
pub(super) fn is_test(attrs: &[Attribute]) -> bool {
    attrs.iter().any(|attr| {
        attr.path().is_ident("test")
            || attr.path().is_ident("cfg") && nested(attr).any(|meta| needs_test(&meta))
    })
}

fn needs_test(condition: &Meta) -> bool {
    match condition {
        Meta::List(all) if all.path.is_ident("all") => all
            .parse_args_with(Punctuated::<Meta, Token![,]>::parse_terminated)
            .is_ok_and(|parts| parts.iter().any(needs_test)),
        other => other.path().is_ident("test"),
    }
}

/// The value of each `#[path = ".."]`. There are several under `cfg_attr`.
pub(super) fn module_paths(attrs: &[Attribute]) -> Vec<String> {
    expanded(attrs)
        .iter()
        .filter_map(|attr| match &attr.meta {
            Meta::NameValue(pair) if pair.path.is_ident("path") => match &pair.value {
                Expr::Lit(syn::ExprLit {
                    lit: syn::Lit::Str(path),
                    ..
                }) => Some(path.value()),
                _ => None,
            },
            _ => None,
        })
        .collect()
}

/// The attributes of an expression in statement position.
pub(super) fn of_statement(expr: &Expr) -> &[Attribute] {
    macro_rules! attributes {
        ($($variant:ident)*) => {
            match expr {
                $(Expr::$variant(inner) => &inner.attrs,)*
                _ => &[],
            }
        };
    }
    match expr {
        Expr::Assign(assign) if assign.attrs.is_empty() => of_statement(&assign.left),
        Expr::Binary(binary) if binary.attrs.is_empty() => of_statement(&binary.left),
        _ => attributes!(
            Assign Binary Block Break Call Continue Field ForLoop If Index Loop Macro Match MethodCall
            Paren Path Reference Return Struct Try Tuple Unary Unsafe While
        ),
    }
}
