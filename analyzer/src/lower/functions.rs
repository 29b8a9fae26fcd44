//! Impls and functions.

use std::rc::Rc;

use quote::ToTokens;
use syn::{FnArg, ImplItem, Visibility};

use super::{Body, Lower, attributes, name, types};
use crate::attrs::ImplAttrs;
use crate::ir::{self, Receiver};
use crate::routing::Routes;

impl Lower<'_> {
    pub(super) fn implementation(&mut self, block: &syn::ItemImpl) -> ir::Impl {
        let ours = ImplAttrs::find(&attributes::expanded(&block.attrs));
        let first = block
            .unsafety
            .map_or(block.impl_token.span, |token| token.span);
        let mut lowered = ir::Impl {
            head: self.at(first).to(self.type_span(&block.self_ty)),
            generics: types::generics(&block.generics),
            target: types::ty(&block.self_ty),
            of_trait: block.trait_.as_ref().map(|(path, _)| types::path(path)),
            shardable: ours.is_some(),
            condition: attributes::condition(&block.attrs, ImplAttrs::is_it),
            has_cfg: attributes::is_conditional(&block.attrs),
            allow: self.allowed(&ours.unwrap_or_default().allow),
            types: Vec::new(),
            functions: Vec::new(),
            macros: Vec::new(),
        };
        self.members(&block.items, &mut lowered, false);
        lowered
    }

    /// `#[shardable]` does not see what a macro in its impl writes.
    fn members(&mut self, items: &[ImplItem], lowered: &mut ir::Impl, is_expanded: bool) {
        for item in items {
            match item {
                ImplItem::Fn(method) if attributes::is_test(&method.attrs) => {}
                ImplItem::Fn(method) if is_expanded => lowered.functions.push(self.function(
                    &method.sig,
                    Some(&method.block),
                    false,
                    Routes::default(),
                )),
                ImplItem::Fn(method) => lowered
                    .functions
                    .push(self.method(method, lowered.of_trait.is_none())),
                ImplItem::Type(own) => lowered.types.push((name(&own.ident), types::ty(&own.ty))),
                ImplItem::Macro(call) => {
                    let span = self.macro_span(&call.mac);
                    let read = self.expansions(
                        &call.mac,
                        span,
                        super::item_macros::all,
                        |lower, items| lower.members(&items, lowered, true),
                    );
                    lowered.macros.extend(read.is_none().then_some(span));
                }
                _ => {}
            }
        }
    }

    pub(super) fn method(&mut self, method: &syn::ImplItemFn, is_inherent: bool) -> ir::Function {
        let is_private = is_inherent && matches!(method.vis, Visibility::Inherited);
        self.function(
            &method.sig,
            Some(&method.block),
            is_private,
            Routes::of(method),
        )
    }

    pub(super) fn function(
        &mut self,
        sig: &syn::Signature,
        block: Option<&syn::Block>,
        is_private: bool,
        routes: Routes,
    ) -> ir::Function {
        let has_routes = routes.needs_attribute();
        let outer = std::mem::replace(
            &mut self.body,
            Body {
                routes: Rc::new(routes),
                ..Body::default()
            },
        );
        self.source.begin();
        let name_span = self.at(sig.ident.span());
        let mut receiver = Receiver::None;
        let mut parameters = Vec::new();
        for input in &sig.inputs {
            match input {
                FnArg::Receiver(this) => {
                    self.declare("self".into(), this.self_token.span);
                    receiver = match &this.kind {
                        syn::ReceiverKind::Reference(_, _, Some(_)) => Receiver::Mutable,
                        syn::ReceiverKind::Typed(_, ty)
                            if matches!(types::ty(ty), ir::Type::Mutable(_)) =>
                        {
                            Receiver::Mutable
                        }
                        _ => Receiver::Shared,
                    };
                }
                FnArg::Typed(typed) => {
                    let (name, span) = match &*typed.pat {
                        syn::Pat::Ident(bound) => (name(&bound.ident), self.at(bound.ident.span())),
                        other => (
                            other.to_token_stream().to_string().into(),
                            self.type_span(&typed.ty),
                        ),
                    };
                    parameters.push(ir::Parameter {
                        name,
                        span,
                        pattern: self.pattern(&typed.pat, false),
                        ty: self.value_type(&typed.ty),
                        is_returned: types::is_borrowed_by(&typed.ty, sig),
                    });
                }
            }
        }
        self.temporary();
        let body = block.map(|block| self.block(block));
        let inner = std::mem::replace(&mut self.body, outer);
        ir::Function {
            name: name(&sig.ident),
            name_span,
            is_private,
            generics: types::generics(&sig.generics),
            receiver,
            parameters,
            output: types::output(&sig.output),
            body,
            locals: inner.locals,
            erased: inner.erased,
            items: inner.items,
            kind_tests: inner.kind_tests,
            stored_kind_tests: inner.stored_kind_tests,
            has_routes,
            routed_stores: inner.routed_stores,
            fingerprint: self.source.finish(&sig.ident.to_string()),
        }
    }
}
