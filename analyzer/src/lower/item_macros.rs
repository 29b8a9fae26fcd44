//! Macro calls among the items. One that may hide a module or a model is read, or else reported.

use proc_macro2::{Delimiter, TokenStream, TokenTree};
use syn::parse::{Parse, ParseStream, Parser};
use syn::{Attribute, Token};

use super::own_macros::called;
use super::{Lower, name, types};
use crate::ir::{self, Module, Name};
use crate::library::Macro;

impl Lower<'_> {
    pub(super) fn declares_statics(&mut self, call: &syn::Macro) -> bool {
        crate::library::macro_named(&called(call)) == Some(Macro::Statics)
            && self.familiar(call).is_some()
    }

    pub(super) fn item_macro(&mut self, call: &syn::Macro, module: &mut Module) {
        let (span, known) = (self.macro_span(call), self.familiar(call));
        match known {
            Some(Macro::Statics) if let Ok(values) = call.parse_body_with(statics) => {
                return module.values.extend(values);
            }
            Some(Macro::Configures) if let Some(blocks) = configured(call, all) => {
                return blocks.iter().for_each(|items| self.items(items, module));
            }
            Some(Macro::Includes) if let Ok(path) = call.parse_body::<syn::LitStr>() => {
                let (name, path) = (path.value().into(), Some(path.value()));
                return module.outline.push(ir::Outline {
                    name,
                    path,
                    span,
                    is_included: true,
                    ..ir::Outline::default()
                });
            }
            Some(Macro::Includes) => {
                return self.file.unread.push((
                    span,
                    "the file that `include!` names is known only while building".into(),
                ));
            }
            _ => {}
        }
        if self
            .expansions(call, span, all, |lower, items| lower.items(&items, module))
            .is_some()
        {
            return;
        }
        let mut words = Vec::new();
        gather_words(call.tokens.clone(), &mut words);
        self.definitions(call)
            .into_iter()
            .for_each(|(rules, _)| gather_words(rules, &mut words));
        if words
            .iter()
            .any(|word| matches!(&**word, "mod" | "Shardable" | "shardable"))
        {
            let reason = format!(
                "`{}!` cannot be expanded, and may declare modules or models",
                called(call)
            );
            self.file.unread.push((span, reason));
        }
        words.retain(|word| word.starts_with(char::is_uppercase));
        module.macros.push((span, words));
    }
}

/// Parses all of the input as one `T` after another.
pub(super) fn all<T: Parse>(input: ParseStream) -> syn::Result<Vec<T>> {
    std::iter::from_fn(|| (!input.is_empty()).then(|| input.parse())).collect()
}

/// What is in each branch of a `cfg_if!` or a `cfg_select!`.
pub(super) fn configured<T>(
    call: &syn::Macro,
    parse: fn(ParseStream) -> syn::Result<T>,
) -> Option<Vec<T>> {
    let (mut branches, mut awaits_branch) = (Vec::new(), false);
    for token in call.tokens.clone() {
        match token {
            TokenTree::Group(group) if group.delimiter() == Delimiter::Brace => {
                branches.push(parse.parse2(group.stream()).ok()?);
                awaits_branch = false;
            }
            // A branch of `cfg_select!` may also be a bare expression.
            _ if awaits_branch => return None,
            other => {
                awaits_branch = matches!(other, TokenTree::Punct(punct) if punct.as_char() == '>')
            }
        }
    }
    Some(branches)
}

/// The statics of a `thread_local!` or a `lazy_static!`, each as a cell.
fn statics(input: ParseStream) -> syn::Result<Vec<ir::Value>> {
    let mut values = Vec::new();
    while !input.is_empty() {
        input.call(Attribute::parse_outer)?;
        input.parse::<syn::Visibility>()?;
        input.parse::<Token![static]>()?;
        input.parse::<Option<Token![ref]>>()?;
        let name = name(&input.parse()?);
        input.parse::<Token![:]>()?;
        let ty = ir::Type::Path(ir::Path {
            segments: vec!["std".into(), "LazyLock".into()],
            arguments: vec![types::ty(&input.parse()?)],
        });
        input.parse::<Token![=]>()?;
        input.parse::<syn::Expr>()?;
        input.parse::<Option<Token![;]>>()?;
        values.push(ir::Value {
            name,
            ty,
            is_mutable: false,
        });
    }
    Ok(values)
}

fn gather_words(tokens: TokenStream, words: &mut Vec<Name>) {
    for token in tokens {
        match token {
            TokenTree::Ident(word) => words.push(name(&word)),
            TokenTree::Group(group) => gather_words(group.stream(), words),
            _ => {}
        }
    }
}
