//! Rewrites the methods of a `#[shardable]` impl.
//!
//! Each gets a frame, which tells the runtime of its receiver, its arguments and its result. In its body, calls of
//! children are routed by `calls.rs`, and the runtime is told of stores, draws and statements that may have written.

use proc_macro2::{Span, TokenStream};
use quote::{quote, quote_spanned};
use shardable_analyzer::routing::{self, Routes};
use syn::visit_mut::{self, VisitMut};
use syn::{Expr, ExprCall, Ident, ImplItem, ItemImpl, Macro, parse_quote};

use crate::looks::Looks;
use crate::returns::Returns;
use crate::syntax::{last_name, says_mut};
use crate::targets::Targets;
use crate::{calls, inputs, uses};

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
        let (this, is_mutable) = (receiver.self_token, says_mut(receiver));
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
            && last_name(func) == "device_of_opaque"
            && let Some(child) = args.first_mut()
        {
            // A generic function cannot see behind a reference to a reference.
            *child = Expr::Verbatim(quote_spanned! {Span::mixed_site()=>
                match #child { child => (&&&&::shardable::__private::probe(child)).__shardable_target(child) }
            });
        }
        let is_draw = is_draw(expr);
        calls::route(expr, &self.routes, &self.targets);
        if is_draw {
            *expr = Expr::Verbatim(quote!(::shardable::__private::drawn(#expr)));
        }
    }

    fn visit_local_mut(&mut self, local: &mut syn::Local) {
        let bound = self.targets.fixed_by(local);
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

/// Whether this is one of candle's ways to draw random numbers, or to seed them.
fn is_draw(expr: &Expr) -> bool {
    match expr {
        Expr::Call(call) => matches!(&*last_name(&call.func), "dropout" | "rand" | "randn"),
        Expr::MethodCall(call) => ["rand_like", "randn_like", "set_seed"]
            .iter()
            .any(|draw| call.method == draw),
        _ => false,
    }
}
