//! Rewrites the routed calls of an impl.
//!
//! `self.layer.forward(&x, cache)` becomes, in outline:
//!
//! ```text
//! match (&x, cache) {
//!     (a, b) => {
//!         let call = begin(&self.layer);
//!         let (a, b) = (call.send(a), call.send(b));
//!         call.finish(if call.is_ready() { Some(self.layer.forward(a, b)) } else { None })
//!     }
//! }
//! ```
//!
//! Each step is chosen by the types involved, and does nothing for a receiver that is not a child.

use proc_macro2::{Span, TokenStream};
use quote::{ToTokens, format_ident, quote, quote_spanned};
use shardable_analyzer::routing::{self, Route, Routes};
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, ExprMethodCall, Ident, ImplItem, ItemImpl, Macro, parse_quote};

use crate::uses;

pub(crate) fn expand(mut item: ItemImpl) -> TokenStream {
    let asks_device_kind = routing::asks_device_kind(&item);
    let mut methods = Vec::new();
    for member in &mut item.items {
        let ImplItem::Fn(method) = member else {
            continue;
        };
        let routes = Routes::of(method);
        if !routes.uses().is_empty() {
            methods.push(uses::method(&method.sig.ident, routes.uses()));
        }
        if routes.is_empty() {
            continue;
        }
        Rewriter { routes }.visit_block_mut(&mut method.block);
        let frame = Ident::new("_frame", Span::mixed_site());
        let Some(receiver) = method.sig.receiver() else {
            continue;
        };
        let this = receiver.self_token;
        let is_mutable = receiver
            .to_token_stream()
            .into_iter()
            .any(|token| token.to_string() == "mut");
        let prologue: syn::Block = parse_quote!({
            #[allow(unused_imports)]
            use ::shardable::__private::traits::*;
            let #frame = (&::shardable::__private::probe(&#this)).__shardable_frame(&#this, #is_mutable);
        });
        method.block.stmts.splice(0..0, prologue.stmts);
    }
    // Without this bound, dispatch would take a generic child for a plain value and move nothing.
    let parameters: Vec<Ident> = item
        .generics
        .type_params()
        .map(|param| param.ident.clone())
        .collect();
    for parameter in parameters {
        item.generics
            .make_where_clause()
            .predicates
            .push(parse_quote!(#parameter: ::shardable::Shardable));
    }
    let registration = uses::register(&item, &methods, asks_device_kind);
    quote!(#item #registration)
}

struct Rewriter {
    routes: Routes,
}

impl VisitMut for Rewriter {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        visit_mut::visit_expr_mut(self, expr);
        if let Expr::Assign(assign) = expr
            && self.routes.stores_into_child(assign)
        {
            let field = &assign.left;
            *expr = Expr::Verbatim(
                quote!(({ #assign; (&::shardable::__private::probe(&#field)).__shardable_stored(&mut #field) },).0),
            );
            return;
        }
        let Expr::MethodCall(call) = expr else { return };
        let Some(route) = self.routes.call(call) else {
            return;
        };
        let attrs = std::mem::take(&mut call.attrs);
        let rewritten = match route {
            Route::Call => child_call(call),
            Route::Apply => apply(call, false),
            Route::ApplyEither => apply(call, true),
            Route::Bridge => bridge(call),
        };
        // A bare `match` would end its statement, and would be held to the type that its place expects
        // before any coercion, as a call is not.
        *expr = Expr::Verbatim(quote!(#(#attrs)* (#rewritten,).0));
    }

    fn visit_macro_mut(&mut self, vector: &mut Macro) {
        if let Some(mut elements) = self.routes.take_elements(vector) {
            elements
                .iter_mut()
                .for_each(|element| self.visit_expr_mut(element));
            vector.tokens = quote!(#(#elements),*);
        }
    }
}

/// Values that are evaluated once, in order, before the call.
///
/// They are the subject of a `match`, so their temporaries live as long as they did in the original.
#[derive(Default)]
struct Hoisted {
    values: Vec<TokenStream>,
    patterns: Vec<TokenStream>,
    sent: Vec<Ident>,
}

impl Hoisted {
    fn bind(&mut self, value: TokenStream, mutability: &TokenStream) -> Ident {
        let name = format_ident!("value{}", self.values.len(), span = Span::mixed_site());
        self.values.push(value);
        self.patterns.push(quote!(#mutability #name));
        name
    }

    /// Turns a receiver into a place that can be named twice with no side effect.
    fn receiver(&mut self, receiver: &mut Expr) {
        match receiver {
            Expr::Path(_) => {}
            Expr::Field(field) => self.receiver(&mut field.base),
            Expr::Paren(inner) => self.receiver(&mut inner.expr),
            Expr::Unary(inner) if matches!(inner.op, syn::UnOp::Deref(_)) => {
                self.receiver(&mut inner.expr)
            }
            Expr::Index(element) => {
                self.receiver(&mut element.expr);
                if !matches!(&*element.index, Expr::Lit(_) | Expr::Path(_)) {
                    let index = &element.index;
                    let index = self.bind(quote!(#index), &quote!());
                    *element.index = parse_quote!(::core::clone::Clone::clone(&#index));
                }
            }
            value => {
                let name = self.bind(quote!(#value), &quote!(mut));
                *value = parse_quote!(#name);
            }
        }
    }

    /// Hoists the parts of an argument that may hold tensors, and leaves their names in its place.
    fn argument(&mut self, argument: &mut Expr) {
        let has_parts = routing::parts(argument).is_some();
        match argument {
            Expr::Paren(inner) => self.argument(&mut inner.expr),
            Expr::Tuple(tuple) => tuple.elems.iter_mut().for_each(|part| self.argument(part)),
            Expr::Call(some) if has_parts => {
                some.args.iter_mut().for_each(|part| self.argument(part))
            }
            value if routing::moves(value) => {
                // As a receiver, a `&mut` is reborrowed, as it was when it was an argument.
                let is_place = matches!(value, Expr::Path(_) | Expr::Field(_) | Expr::Index(_));
                let passed = if is_place {
                    quote!(#value.__shardable_pass())
                } else {
                    quote!(#value)
                };
                let name = self.bind(passed, &quote!());
                *value = parse_quote!(#name);
                self.sent.push(name);
            }
            _ => {}
        }
    }

    fn around(self, callee: &TokenStream, original: &ExprMethodCall) -> TokenStream {
        let Self {
            values,
            patterns,
            sent,
        } = self;
        let span = Span::mixed_site();
        quote_spanned! {span=>
            match (#(#values,)*) {
                (#(#patterns,)*) => {
                    let call = #callee.begin();
                    #(let #sent = (&&&&&::shardable::__private::probe(&#sent)).__shardable_argument().send(#sent, &call);)*
                    let outcome = if call.is_ready() { ::core::option::Option::Some(#original) } else { ::core::option::Option::None };
                    (&&::shardable::__private::probe(&outcome)).__shardable_outcome().finish(outcome, &call)
                }
            }
        }
    }
}

fn callee(place: &Expr) -> TokenStream {
    quote!((&::shardable::__private::probe(&#place)).__shardable_callee(&#place))
}

fn child_call(call: &mut ExprMethodCall) -> TokenStream {
    let mut hoisted = Hoisted::default();
    hoisted.receiver(&mut call.receiver);
    call.args
        .iter_mut()
        .for_each(|argument| hoisted.argument(argument));
    let (receiver, mut target) = (&call.receiver, callee(&call.receiver));
    if call.method == "i" {
        let bridge = quote!((&::shardable::__private::probe(&#receiver)).__shardable_bridge());
        target = quote!(#target.or_indexed(#bridge.device(&#receiver)));
    }
    hoisted.around(&target, call)
}

fn apply(call: &mut ExprMethodCall, either: bool) -> TokenStream {
    let mut hoisted = Hoisted::default();
    let (input, module) = (&call.receiver, &call.args[0]);
    let (input, module) = (
        hoisted.bind(quote!(&#input), &quote!()),
        hoisted.bind(quote!(#module), &quote!()),
    );
    (*call.receiver, call.args[0]) = (parse_quote!(#input), parse_quote!(#module));
    let mut target = callee(&call.args[0]);
    hoisted.sent.push(input);
    if either {
        let receiver = callee(&call.receiver);
        target = quote!(#receiver.or(#target));
        hoisted.sent.push(module);
    }
    hoisted.around(&target, call)
}

fn bridge(call: &ExprMethodCall) -> TokenStream {
    let ExprMethodCall {
        receiver,
        method,
        args,
        ..
    } = call;
    quote_spanned! {Span::mixed_site()=>
        match &#receiver {
            source => (&::shardable::__private::probe(source)).__shardable_bridge().source(source).#method(#args),
        }
    }
}
