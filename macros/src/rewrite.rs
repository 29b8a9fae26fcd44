//! Rewrites the routed calls of an impl.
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
use quote::{ToTokens, format_ident, quote, quote_spanned};
use shardable_analyzer::routing::{self, Route, Routes};
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, ExprCall, ExprMethodCall, Ident, ImplItem, ItemImpl, Macro, parse_quote};

use crate::looks::Looks;
use crate::returns::Returns;
use crate::targets::{Target, Targets};
use crate::{inputs, uses};

pub(crate) fn expand(mut item: ItemImpl) -> TokenStream {
    let asks_device_kind = routing::asks_device_kind(&item);
    let mut methods = Vec::new();
    for member in &mut item.items {
        let ImplItem::Fn(method) = member else {
            continue;
        };
        let routes = Routes::of(method);
        if !routes.uses().is_empty() {
            methods.push(uses::method(&method.sig.ident, &routes));
        }
        if !routes.is_rewritten() {
            continue;
        }
        let looks = Looks::of(method, &routes);
        let frame = Ident::new("_frame", Span::mixed_site());
        let returns = Returns::of(&method.sig, &frame);
        let mut rewriter = Rewriter {
            routes,
            looks,
            returns,
            targets: Targets::default(),
        };
        rewriter.visit_block_mut(&mut method.block);
        let Some(receiver) = method.sig.receiver() else {
            continue;
        };
        let this = receiver.self_token;
        let is_mutable = receiver
            .to_token_stream()
            .into_iter()
            .any(|token| token.to_string() == "mut");
        let (entry, states) = (
            inputs::entry(&method.sig),
            inputs::states(&method.sig, &frame),
        );
        let prologue: syn::Block = parse_quote!({
            #[allow(unused_imports)]
            use ::shardable::__private::traits::*;
            let #frame = (&::shardable::__private::probe(&#this)).__shardable_frame(&#this, #is_mutable, #entry);
            #states
        });
        if let Some(returns) = rewriter.returns {
            let body = &method.block.stmts;
            let body = returns.wrap(&quote_spanned!(Span::mixed_site()=> { #(#body)* }));
            method.block.stmts = vec![syn::Stmt::Expr(body, None)];
        }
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
    looks: Looks,
    /// It is absent where a `return` does not leave the method.
    returns: Option<Returns>,
    targets: Targets,
}

impl VisitMut for Rewriter {
    fn visit_expr_mut(&mut self, expr: &mut Expr) {
        let is_own_body = matches!(expr, Expr::Closure(_) | Expr::Async(_));
        let outer = self.returns.take_if(|_| is_own_body);
        let names = (!matches!(expr, Expr::Let(_) | Expr::Binary(_))).then(|| self.targets.clone());
        visit_mut::visit_expr_mut(self, expr);
        // What an expression binds ends with it, unless it is a condition.
        if let Some(names) = names {
            self.targets = names;
        }
        self.returns = outer.or(self.returns.take());
        if let (Expr::Return(returned), Some(returns)) = (&mut *expr, &self.returns)
            && let Some(value) = &mut returned.expr
        {
            **value = returns.wrap(value);
        }
        if let Expr::Assign(assign) = expr
            && self.routes.stores_into_child(assign)
        {
            let field = &assign.left;
            *expr = Expr::Verbatim(
                quote!(({ #assign; (&::shardable::__private::probe(&#field)).__shardable_stored(&mut #field) },).0),
            );
            return;
        }
        if let Expr::Call(ExprCall { func, args, .. }) = expr
            && let Expr::Path(name) = &**func
            && name
                .path
                .segments
                .last()
                .is_some_and(|last| last.ident == "device_of_opaque")
            && let Some(child) = args.first_mut()
        {
            // A generic function cannot see behind a reference to a reference.
            *child = Expr::Verbatim(quote_spanned! {Span::mixed_site()=>
                match #child { child => (&&&&::shardable::__private::probe(child)).__shardable_target(child) }
            });
        }
        let is_draw = is_draw(expr);
        self.route(expr);
        if is_draw {
            *expr = Expr::Verbatim(quote!(::shardable::__private::drawn(#expr)));
        }
    }

    fn visit_local_mut(&mut self, local: &mut syn::Local) {
        let bound = self.targets.bound_by(local);
        if let Some(init) = &mut local.init {
            self.visit_local_init_mut(init);
        }
        self.targets.bind(&local.pat, bound);
    }

    fn visit_pat_mut(&mut self, pattern: &mut syn::Pat) {
        self.targets.bind(pattern, None);
        visit_mut::visit_pat_mut(self, pattern);
    }

    fn visit_item_mut(&mut self, item: &mut syn::Item) {
        let outer = self.returns.take();
        visit_mut::visit_item_mut(self, item);
        self.returns = outer;
    }

    fn visit_block_mut(&mut self, block: &mut syn::Block) {
        let names = self.targets.clone();
        visit_mut::visit_block_mut(self, block);
        self.targets = names;
        let carry = quote!(#[allow(unreachable_code)] ::shardable::__private::after_statement(););
        let statements = block.stmts.iter().enumerate();
        let carries = statements.filter(|(_, statement)| self.routes.carries_after(statement));
        let carries = carries.map(|(index, _)| (index, carry.clone())).collect();
        self.looks.add_to_block(block, carries);
    }

    fn visit_expr_closure_mut(&mut self, closure: &mut syn::ExprClosure) {
        visit_mut::visit_expr_closure_mut(self, closure);
        self.looks.add_to_closure(closure);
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

impl Rewriter {
    fn route(&self, expr: &mut Expr) {
        let Expr::MethodCall(call) = expr else { return };
        let Some(route) = self.routes.call(call) else {
            return;
        };
        let attrs = std::mem::take(&mut call.attrs);
        let rewritten = match route {
            Route::Call => child_call(call),
            Route::Apply => apply(call, false),
            Route::ApplyEither => apply(call, true),
            Route::Bridge => {
                let target = call.args.first().map(|it| self.targets.of(it));
                bridge(call, target.unwrap_or(Target::Unknown))
            }
        };
        // Wrap the `match` as `(..,).0` so that it acts like the call: a bare `match` would end its statement, and
        // would have to have the expected type before any coercion.
        *expr = Expr::Verbatim(quote!(#(#attrs)* (#rewritten,).0));
    }
}

/// Whether this is one of candle's ways to draw random numbers, or to seed them.
fn is_draw(expr: &Expr) -> bool {
    match expr {
        Expr::Call(ExprCall { func, .. }) => match &**func {
            Expr::Path(name) => name.path.segments.last().is_some_and(|last| {
                ["dropout", "rand", "randn"]
                    .iter()
                    .any(|draw| last.ident == draw)
            }),
            _ => false,
        },
        Expr::MethodCall(call) => ["rand_like", "randn_like", "set_seed"]
            .iter()
            .any(|draw| call.method == draw),
        _ => false,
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
