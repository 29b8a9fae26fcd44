//! The attributes of Rust itself that the analysis reads.

use std::collections::BTreeSet;

use quote::ToTokens;
use syn::punctuated::Punctuated;
use syn::{Attribute, Expr, Meta, Token};

use crate::ir::Name;

/// The attributes other than documentation, with each `cfg_attr` taken to apply.
pub(super) fn expanded(attrs: &[Attribute]) -> Vec<Attribute> {
    let all = with_conditions(attrs, &[]).into_iter();
    all.map(|(attr, _)| attr).collect()
}

/// The same, each with the conditions of the `cfg_attr`s around it.
fn with_conditions(attrs: &[Attribute], outer: &[Meta]) -> Vec<(Attribute, Vec<Meta>)> {
    let mut all = Vec::new();
    for attr in attrs.iter().filter(|attr| !attr.path().is_ident("doc")) {
        if attr.path().is_ident("cfg_attr") {
            let mut parts = nested(&attr.meta);
            let conditions = Vec::from_iter(outer.iter().cloned().chain(parts.next()));
            let inner = parts.map(|meta| Attribute {
                meta,
                ..attr.clone()
            });
            all.extend(with_conditions(&Vec::from_iter(inner), &conditions));
        } else {
            all.push((attr.clone(), outer.to_vec()));
        }
    }
    all
}

/// The condition under which an item has an attribute that passes `test`, unless it has one always or never.
pub(super) fn condition(attrs: &[Attribute], test: impl Fn(&Attribute) -> bool) -> Option<Name> {
    let mut choices = BTreeSet::new();
    for (_, conditions) in with_conditions(attrs, &[])
        .iter()
        .filter(|(attr, _)| test(attr))
    {
        match &conditions[..] {
            [] => return None,
            [any] if any.path().is_ident("any") => choices.extend(nested(any).map(|it| spelt(&it))),
            all => choices.extend([listed("all", all.iter().map(spelt).collect())]),
        }
    }
    (!choices.is_empty()).then(|| listed("any", choices).into())
}

/// A condition in one spelling, whatever its spacing and its order.
fn spelt(condition: &Meta) -> String {
    let parts = nested(condition).map(|part| spelt(&part));
    match condition {
        Meta::List(list) => listed(&list.path.to_token_stream().to_string(), parts.collect()),
        other => other.to_token_stream().to_string(),
    }
}

fn listed(operator: &str, parts: BTreeSet<String>) -> String {
    match &Vec::from_iter(parts)[..] {
        [only] if operator != "not" => only.clone(),
        parts => format!("{operator}({})", parts.join(", ")),
    }
}

fn nested(meta: &Meta) -> impl Iterator<Item = Meta> + use<> {
    let parser = Punctuated::<Meta, Token![,]>::parse_terminated;
    let parts = meta
        .require_list()
        .and_then(|list| list.parse_args_with(parser));
    parts.unwrap_or_default().into_iter()
}

pub(super) fn derives(attr: &Attribute, name: &str) -> bool {
    let is_it = |meta: Meta| {
        meta.path()
            .segments
            .last()
            .is_some_and(|last| last.ident == name)
    };
    attr.path().is_ident("derive") && nested(&attr.meta).any(is_it)
}

/// Whether a module takes the place of `shardable` in the builds that lack it. No plan runs its code.
pub(super) fn is_stand_in(module: &syn::ItemMod) -> bool {
    let is_negative = |attr: &Attribute| nested(&attr.meta).any(|it| it.path().is_ident("not"));
    module.ident == "shardable" && module.attrs.iter().any(is_negative)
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
            || attr.path().is_ident("cfg") && nested(&attr.meta).any(|meta| needs_test(&meta))
    })
}

fn needs_test(condition: &Meta) -> bool {
    condition.path().is_ident("test")
        || condition.path().is_ident("all") && nested(condition).any(|part| needs_test(&part))
}

/// The value of each `#[path = ".."]`. There are several under `cfg_attr`.
pub(super) fn module_paths(attrs: &[Attribute]) -> Vec<String> {
    let path = |attr: Attribute| {
        let value = &attr.meta.require_name_value().ok()?.value;
        let text = syn::parse2::<syn::LitStr>(value.to_token_stream()).ok()?;
        attr.path().is_ident("path").then(|| text.value())
    };
    expanded(attrs).into_iter().filter_map(path).collect()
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
