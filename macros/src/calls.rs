//! Rewrites one routed call.
//!
//! `self.layer.forward(&x, cache)` becomes, in outline:
//!
//! ```text
//! match (&x, cache) {
//!     (a, b) => {
//!         let call = begin(&self.layer);
//!         call.finish(if false {
//!             Some(self.layer.forward(a, b))
//!         } else {
//!             let (a, b) = (call.send(a), call.send(b));
//!             if call.is_ready() { Some(self.layer.forward(a, b)) } else { None }
//!         })
//!     }
//! }
//! ```
//!
//! Each step is chosen by the types involved, and does nothing for a receiver that is not a child. So the
//! types must be known by then. The first call, which never runs, gives an argument like `x.into()` its parameter's.

use proc_macro2::{Span, TokenStream};
use quote::{format_ident, quote, quote_spanned};
use shardable_analyzer::routing::{self, Route, Routes};
use syn::{Expr, ExprCall, ExprMethodCall, Ident, parse_quote};

use crate::targets::{Target, Targets};

/// Rewrites an expression if it is a routed call or a bridge.
pub(crate) fn route(expr: &mut Expr, routes: &Routes, targets: &Targets) {
    let Expr::MethodCall(call) = expr else { return };
    let Some(route) = routes.call(call) else {
        return;
    };
    let attrs = std::mem::take(&mut call.attrs);
    let rewritten = match route {
        Route::Call => child_call(call),
        Route::Apply => apply(call, false),
        Route::ApplyEither => apply(call, true),
        Route::Bridge => {
            let target = call.args.first().map(|it| targets.of(it));
            bridge(call, target.unwrap_or(Target::Unknown))
        }
    };
    // Wrap the `match` as `(..,).0` so that it acts like the call: a bare `match` would end its statement, and
    // would have to have the expected type before any coercion.
    *expr = Expr::Verbatim(quote!(#(#attrs)* (#rewritten,).0));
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
                let name = self.bind(passed(value), &quote!());
                *value = parse_quote!(#name);
                self.sent.push(name);
            }
            // Casts and ranges are not sent, but must run before a later argument changes what they read.
            value @ (Expr::Cast(_) | Expr::Range(_)) => {
                let name = self.bind(quote!(#value), &quote!());
                *value = parse_quote!(#name);
            }
            _ => {}
        }
    }

    /// Gives what stands for an argument in the call that never runs.
    ///
    /// A part that was not hoisted is not repeated there, since two closures never have one type. A probe
    /// links the two calls instead.
    fn stand_in(&self, argument: &mut Expr, probes: &mut Vec<Ident>) -> TokenStream {
        let has_parts = routing::parts(argument).is_some();
        match argument {
            Expr::Paren(inner) => self.stand_in(&mut inner.expr, probes),
            Expr::Group(inner) => self.stand_in(&mut inner.expr, probes),
            Expr::Tuple(tuple) => {
                let parts = tuple.elems.iter_mut();
                let parts = parts.map(|part| self.stand_in(part, probes));
                quote!((#(#parts,)*))
            }
            Expr::Call(ExprCall { func, args, .. }) if has_parts => {
                let parts = args.iter_mut().map(|part| self.stand_in(part, probes));
                quote!(#func(#(#parts),*))
            }
            Expr::Lit(literal) => quote!(#literal),
            Expr::Path(name) if self.sent.iter().any(|sent| name.path.is_ident(sent)) => {
                quote!(#name)
            }
            value => {
                let probe = format_ident!("probe{}", probes.len(), span = Span::mixed_site());
                *value = Expr::Verbatim(match value {
                    // A closure learns its signature from a generic parameter through a block, but through no call.
                    Expr::Closure(_) | Expr::Block(_) => {
                        quote_spanned! {Span::mixed_site()=>
                            'argument: { if false { break 'argument #probe.value(); } #value }
                        }
                    }
                    _ => quote!(#probe.pass(#value)),
                });
                probes.push(probe.clone());
                quote!(#probe.value())
            }
        }
    }

    fn around(self, callee: &TokenStream, original: &mut ExprMethodCall) -> TokenStream {
        let span = Span::mixed_site();
        let (mut probes, mut inference) = (Vec::new(), None);
        if !self.sent.is_empty() {
            let arguments: Vec<_> = (original.args.iter_mut())
                .map(|argument| self.stand_in(argument, &mut probes))
                .collect();
            let (receiver, method) = (&original.receiver, &original.method);
            let turbofish = &original.turbofish;
            // This call is unreachable, so it gives the arguments their types without borrowing or moving them.
            inference = Some(quote_spanned! {span=>
                if false {
                    ::shardable::__private::never();
                    ::core::option::Option::Some(#receiver.#method #turbofish(#(#arguments),*))
                } else
            });
        }
        let Self {
            values,
            patterns,
            sent,
        } = self;
        let copies: Vec<_> = (0..sent.len())
            .map(|at| format_ident!("copies{at}", span = span))
            .collect();
        let is_forward = ["forward", "apply"]
            .iter()
            .any(|name| original.method == name);
        let forwards = is_forward.then(|| quote!(.forwards()));
        let previewed = sent.iter().filter(|_| sent.len() > 1);
        quote_spanned! {span=>
            match (#(#values,)*) {
                (#(#patterns,)*) => {
                    let call = #callee #forwards .begin();
                    #(let #probes = ::shardable::__private::Probe::INFERRED;)*
                    #(let #copies = ::core::default::Default::default();)*
                    #[allow(unreachable_code)]
                    let outcome = #inference {
                        #((&::shardable::__private::probe(&#previewed)).__shardable_preview(&#previewed, &call);)*
                        #(let #sent = (&&&&&&::shardable::__private::probe(&#sent))
                            .__shardable_argument().send(#sent, &#copies, &call);)*
                        if call.is_ready() {
                            ::core::option::Option::Some(#original)
                        } else {
                            ::core::option::Option::None
                        }
                    };
                    (&&::shardable::__private::probe(&outcome)).__shardable_outcome().finish(outcome, &call)
                }
            }
        }
    }
}

/// An argument as it is hoisted. A place that holds a `&mut` is reborrowed, as it was at the call.
fn passed(value: &Expr) -> TokenStream {
    match value {
        // A variable's type may not be known yet, and then it cannot be a receiver.
        Expr::Path(name) if name.path.get_ident().is_some() => {
            quote!(::shardable::__private::probe(&#name).pass(#name))
        }
        Expr::Field(_) | Expr::Index(_) => quote!(#value.__shardable_pass()),
        _ => quote!(#value),
    }
}

fn callee(place: &Expr) -> TokenStream {
    quote!((&&&&&::shardable::__private::probe(&#place)).__shardable_callee(&#place))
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

fn bridge(call: &ExprMethodCall, target: Target) -> TokenStream {
    let ExprMethodCall {
        receiver,
        method,
        args,
        ..
    } = call;
    let target = target.tokens();
    quote_spanned! {Span::mixed_site()=>
        match &#receiver {
            source => (&::shardable::__private::probe(source))
                .__shardable_bridge()
                .source(source, #target)
                .#method(#args),
        }
    }
}
