//! Structs and enums, with their fields and our attributes on them.

use proc_macro2::TokenTree;
use quote::ToTokens;
use syn::{Ident, Visibility};

use super::{Lower, attributes, name, types};
use crate::attrs::{FieldAttrs, TypeAttrs};
use crate::ir::{self, Name, Span};

impl Lower<'_> {
    pub(super) fn type_def(
        &mut self,
        attrs: &[syn::Attribute],
        (visibility, keyword): (&Visibility, proc_macro2::Span),
        ident: &Ident,
        generics: &syn::Generics,
    ) -> ir::TypeDef {
        let all = attributes::expanded(attrs);
        let ours = TypeAttrs::parse(&all);
        let derives = |name| all.iter().any(|attr| attributes::derives(attr, name));
        ir::TypeDef {
            name: name(ident),
            name_span: self.at(ident.span()),
            head: self.head(visibility, keyword),
            is_public: matches!(visibility, Visibility::Public(_)),
            generics: types::generics(generics),
            variants: Vec::new(),
            fields: Vec::new(),
            derives: derives("Shardable"),
            condition: attributes::condition(attrs, |attr| attributes::derives(attr, "Shardable")),
            marks: self.marks(attrs),
            is_manual: ours.manual.is_some(),
            draws: ours.draws,
            derives_clone: derives("Clone"),
            declarations: ours
                .declarations
                .iter()
                .map(|(declaration, span)| (*declaration, self.at(*span)))
                .collect(),
            allow: self.allowed(&ours.allow),
        }
    }

    pub(super) fn fields(&mut self, fields: &syn::Fields, def: &mut ir::TypeDef) {
        for (position, field) in fields.iter().enumerate() {
            let ours = FieldAttrs::parse(&attributes::expanded(&field.attrs));
            let ([first, _], type_span) = (Self::ends(&field.ty), self.type_span(&field.ty));
            def.marks.extend(self.marks(&field.attrs));
            def.fields.push(ir::Field {
                name: field
                    .ident
                    .as_ref()
                    .map_or_else(|| position.to_string().into(), name),
                variant: def.variants.len(),
                span: self
                    .head(&field.vis, field.ident.as_ref().map_or(first, Ident::span))
                    .to(type_span),
                type_span,
                ty: self.value_type(&field.ty),
                skip: ours.skip.is_some(),
                opaque: ours.opaque.is_some(),
                follow: ours.follow.is_some(),
                stay: ours.stay.is_some(),
                apart: ours.apart.is_some(),
                is_private: matches!(field.vis, syn::Visibility::Inherited),
                converts: field.attrs.iter().any(|attr| attr.path().is_ident("from")),
                allow: self.allowed(&ours.allow),
            });
        }
    }

    /// Each `shard(..)` among these. One that is repeated holds under any of its conditions.
    fn marks(&mut self, attrs: &[syn::Attribute]) -> Vec<(Option<Name>, Span)> {
        let text = |attr: &syn::Attribute| attr.meta.to_token_stream().to_string();
        let mark = |attr: &syn::Attribute| {
            let word = attr.path().get_ident().filter(|word| *word == "shard")?;
            let condition = attributes::condition(attrs, |other| text(other) == text(attr));
            Some((condition, self.at(word.span())))
        };
        attributes::expanded(attrs)
            .iter()
            .filter_map(mark)
            .collect()
    }

    pub(super) fn allowed(&mut self, lints: &[Ident]) -> Vec<(Name, Span)> {
        lints
            .iter()
            .map(|lint| (name(lint), self.at(lint.span())))
            .collect()
    }

    fn head(&mut self, visibility: &Visibility, otherwise: proc_macro2::Span) -> Span {
        self.at(match visibility {
            Visibility::Public(token) => token.span,
            Visibility::Restricted(restricted) => restricted.pub_token.span,
            Visibility::Inherited => otherwise,
        })
    }

    /// The first and the last token of a type.
    fn ends(ty: &syn::Type) -> [proc_macro2::Span; 2] {
        if let syn::Type::Path(named) = ty
            && let Some(ident) = named.path.get_ident()
        {
            return [ident.span(); 2];
        }
        let tokens: Vec<TokenTree> = ty.to_token_stream().into_iter().collect();
        [tokens.first(), tokens.last()]
            .map(|token| token.map_or_else(proc_macro2::Span::call_site, TokenTree::span))
    }

    pub(super) fn type_span(&mut self, ty: &syn::Type) -> Span {
        let [first, last] = Self::ends(ty);
        self.at(first).to(self.at(last))
    }
}
