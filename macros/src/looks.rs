//! Has the runtime look at a layer right after a statement that may have replaced its weights.
//!
//! Replacements of offloaded weights are then offloaded one by one, and never fill a GPU. The look borrows the layer
//! again, so it is added only where the syntax shows that the statement has neither moved the layer nor left it
//! borrowed. Elsewhere the runtime finds the replacement later, and fails a call that would overrun the budget.

use std::collections::{HashMap, HashSet};

use proc_macro2::{Span, TokenStream, TokenTree};
use quote::{ToTokens, quote_spanned};
use shardable_analyzer::routing::{Route, Routes};
use syn::visit::{self, Visit};
use syn::{Block, Expr, ExprClosure, ExprMethodCall, Ident, ImplItemFn, Pat, Stmt, parse_quote};

use crate::syntax::{bound_by, bound_in, is_borrowed, says_mut};

/// The looks to add to a method. Like `Routes`, it is keyed by address.
#[derive(Default)]
pub(crate) struct Looks {
    /// For each block, the index of each statement that a look follows.
    blocks: HashMap<*const Block, Vec<(usize, TokenStream)>>,
    closures: HashMap<*const ExprClosure, TokenStream>,
}

impl Looks {
    pub fn of(method: &ImplItemFn, routes: &Routes) -> Self {
        let mut search = Search {
            routes,
            roots: Vec::new(),
            lenders: HashSet::new(),
            found: Self::default(),
        };
        for input in &method.sig.inputs {
            match input {
                syn::FnArg::Receiver(receiver) => {
                    let is_root = is_borrowed(receiver) && says_mut(receiver);
                    search
                        .roots
                        .extend(is_root.then(|| receiver.self_token.into()));
                }
                syn::FnArg::Typed(input) => search.bind(&input.pat, input.ty.to_token_stream()),
            }
        }
        search.visit_block(&method.block);
        search.found
    }

    /// Call it once the block's statements have been rewritten, since it moves them.
    /// `others` are further statements to add, each with the index of the one that it follows.
    pub fn add_to_block(&mut self, block: &mut Block, mut others: Vec<(usize, TokenStream)>) {
        others.extend(
            self.blocks
                .remove(&std::ptr::from_ref(block))
                .into_iter()
                .flatten(),
        );
        others.sort_by_key(|(index, _)| *index);
        for (index, look) in others.into_iter().rev() {
            block
                .stmts
                .insert(index + 1, Stmt::Expr(Expr::Verbatim(look), None));
        }
    }

    /// Likewise.
    pub fn add_to_closure(&mut self, closure: &mut ExprClosure) {
        if let Some(look) = self.closures.remove(&std::ptr::from_ref(closure)) {
            let (body, result) = (&closure.body, Ident::new("result", Span::mixed_site()));
            *closure.body = parse_quote!({ let #result = #body; #look #result });
        }
    }
}

struct Search<'a> {
    routes: &'a Routes,
    /// The variables in scope that are known to be `&mut` references, out of which nothing can be moved.
    roots: Vec<Ident>,
    /// The variables through which a callee might store a borrow of its receiver.
    lenders: HashSet<Ident>,
    found: Looks,
}

impl Search<'_> {
    /// Notes the variables of a pattern, whose type or value is `source`.
    fn bind(&mut self, pattern: &Pat, source: TokenStream) {
        if self.may_lend(source) {
            self.lenders.extend(bound_by(pattern));
        }
    }

    fn may_lend(&self, tokens: TokenStream) -> bool {
        tokens.into_iter().any(|token| match token {
            TokenTree::Ident(name) => {
                let text = name.to_string();
                text.contains("mut") || text.contains("Mut") || self.lenders.contains(&name)
            }
            TokenTree::Punct(mark) => mark.as_char() == '|',
            TokenTree::Group(group) => self.may_lend(group.stream()),
            TokenTree::Literal(_) => false,
        })
    }

    /// Whether a place is behind a root, and can be named again with no side effect.
    fn is_behind_root(&self, place: &Expr) -> bool {
        match place {
            Expr::Path(name) => self.roots.iter().any(|root| name.path.is_ident(root)),
            Expr::Field(field) => self.is_behind_root(&field.base),
            Expr::Paren(inner) => self.is_behind_root(&inner.expr),
            Expr::Unary(inner) => {
                matches!(inner.op, syn::UnOp::Deref(_)) && self.is_behind_root(&inner.expr)
            }
            Expr::Index(element) => {
                matches!(&*element.index, Expr::Lit(_) | Expr::Path(_))
                    && self.is_behind_root(&element.expr)
            }
            _ => false,
        }
    }

    /// The look that can follow an expression whose value is dropped.
    fn look_after(&self, expr: &Expr) -> Option<TokenStream> {
        let place = match expr {
            Expr::Try(inner) if inner.attrs.is_empty() => return self.look_after(&inner.expr),
            Expr::MethodCall(call)
                if call.attrs.is_empty() && self.routes.call(call) == Some(Route::Call) =>
            {
                Some(&*call.receiver).filter(|_| !self.may_lend(call.args.to_token_stream()))?
            }
            // The runtime already looks at what is stored into a child.
            Expr::Assign(assign)
                if assign.attrs.is_empty() && !self.routes.stores_into_child(assign) =>
            {
                &assign.left
            }
            _ => return None,
        };
        let has_attribute = place.to_token_stream().to_string().starts_with('#');
        let method = if matches!(place, Expr::Path(_)) {
            "__shardable_look_behind"
        } else {
            "__shardable_look"
        };
        let method = Ident::new(method, Span::mixed_site());
        (self.is_behind_root(place) && !has_attribute).then(|| {
            quote_spanned! {Span::mixed_site()=>
                #[allow(unreachable_code)]
                let () = ::shardable::__private::Changed::of(&#place).#method(&#place);
            }
        })
    }

    /// Walks the body of a loop over `items`, whose pattern may bind a root.
    fn in_loop(
        &mut self,
        items: &Expr,
        pattern: &Pat,
        body: &dyn ToTokens,
        walk: impl FnOnce(&mut Self),
    ) {
        let outer = self.roots.clone();
        let bound = bound_by(pattern);
        self.roots.retain(|root| !bound.contains(root));
        let rebound = syn::parse2(body.to_token_stream()).map(|body: Expr| bound_in(&body));
        let is_kept = |root: &Ident| rebound.as_ref().is_ok_and(|names| !names.contains(root));
        // The type of a local list may not be inferred yet, and the look is chosen by type.
        if items
            .to_token_stream()
            .into_iter()
            .any(|token| token.to_string() == "self")
        {
            self.roots
                .extend(mutable_element(items, pattern).filter(is_kept));
        }
        walk(self);
        self.roots = outer;
    }
}

impl<'ast> Visit<'ast> for Search<'_> {
    fn visit_block(&mut self, block: &'ast Block) {
        for (index, statement) in block.stmts.iter().enumerate() {
            self.visit_stmt(statement);
            if let Stmt::Expr(expr, Some(_)) = statement
                && let Some(look) = self.look_after(expr)
            {
                self.found
                    .blocks
                    .entry(block)
                    .or_default()
                    .push((index, look));
            }
        }
    }

    fn visit_local(&mut self, local: &'ast syn::Local) {
        visit::visit_local(self, local);
        if let Some(init) = &local.init {
            self.bind(&local.pat, init.expr.to_token_stream());
        }
    }

    fn visit_expr_for_loop(&mut self, each: &'ast syn::ExprForLoop) {
        self.visit_expr(&each.expr);
        self.in_loop(&each.expr, &each.pat, &each.body, |this| {
            this.visit_block(&each.body)
        });
    }

    fn visit_expr_method_call(&mut self, call: &'ast ExprMethodCall) {
        let is_loop = call.method == "for_each" || call.method == "try_for_each";
        let (Some(Expr::Closure(closure)), true) = (call.args.first(), is_loop) else {
            return visit::visit_expr_method_call(self, call);
        };
        let Some(pattern) = closure.inputs.first() else {
            return;
        };
        self.visit_expr(&call.receiver);
        self.in_loop(&call.receiver, pattern, &closure.body, |this| {
            this.visit_expr(&closure.body);
            let last = match &*closure.body {
                Expr::Block(body) => match &body.block.stmts[..] {
                    [Stmt::Expr(only, None)] => only,
                    _ => return,
                },
                body => body,
            };
            this.found.closures.extend(
                this.look_after(last)
                    .map(|look| (std::ptr::from_ref(closure), look)),
            );
        });
    }

    /// An item has its own `self` and its own variables.
    fn visit_item(&mut self, _: &'ast syn::Item) {}
}

/// The variable of a pattern that is a `&mut` to each of these items.
fn mutable_element(items: &Expr, pattern: &Pat) -> Option<Ident> {
    let member = |at: usize| match pattern {
        Pat::Tuple(pair) if pair.elems.len() == 2 => Some(&pair.elems[at]),
        _ => None,
    };
    let variable = |pattern: &Pat| match pattern {
        Pat::Ident(name) if name.by_ref.is_none() && name.mutability.is_none() => {
            Some(name.ident.clone())
        }
        _ => None,
    };
    // A map gives pairs.
    let element = || variable(member(1).unwrap_or(pattern));
    match items {
        Expr::Reference(list)
            if list.mutability.is_some()
                && matches!(*list.expr, Expr::Field(_) | Expr::Index(_)) =>
        {
            element()
        }
        Expr::MethodCall(call) => match &*call.method.to_string() {
            "iter_mut" | "values_mut" => element(),
            "enumerate" => mutable_element(&call.receiver, member(1)?),
            "zip" => mutable_element(&call.receiver, member(0)?),
            "rev" | "skip" | "take" | "step_by" | "filter" | "flatten" => {
                mutable_element(&call.receiver, pattern)
            }
            _ => None,
        },
        _ => None,
    }
}
