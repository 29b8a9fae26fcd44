//! Follows the fields of `self` through a method's body.

mod calls;

use proc_macro2::{TokenStream, TokenTree};
use syn::punctuated::Punctuated;
use syn::visit::{self, Visit};
use syn::{Block, Expr, ExprClosure, Lit, Macro, Pat, Stmt, Token};

use crate::routing::origin::Origin;
use crate::routing::{Routes, Use, UseKind, is_path};

pub(super) fn routes(body: &Block) -> Routes {
    let mut walk = Walk::default();
    walk.locals.push(("self".into(), Origin::root()));
    let result = walk.block(body);
    walk.note(UseKind::Read, &result);
    walk.routes
}

#[derive(Default)]
struct Walk {
    routes: Routes,
    locals: Vec<(String, Origin)>,
    in_loop: usize,
    loops: usize,
    /// Inside a macro that is not rewritten, or in async code: uses count, but nothing is routed.
    frozen: bool,
    /// How many calls so far may write into a tensor.
    writes: usize,
}

impl Walk {
    fn note(&mut self, kind: UseKind, origin: &Origin) {
        for place in &origin.places {
            let (path, element) = (place.path.clone(), place.element);
            self.routes.uses.push(Use {
                kind,
                path,
                element,
                in_loop: self.in_loop,
            });
        }
    }

    fn local(&mut self, name: &str) -> Option<&mut Origin> {
        self.locals
            .iter_mut()
            .rev()
            .find(|(local, _)| local == name)
            .map(|(_, origin)| origin)
    }

    fn scoped<T>(&mut self, walk: impl FnOnce(&mut Self) -> T) -> T {
        let outer = self.locals.len();
        let result = walk(self);
        self.locals.truncate(outer);
        result
    }

    fn looped<T>(&mut self, walk: impl FnOnce(&mut Self) -> T) -> T {
        self.loops += 1;
        let outer = std::mem::replace(&mut self.in_loop, self.loops);
        let result = self.scoped(walk);
        self.in_loop = outer;
        result
    }

    fn frozen(&mut self, walk: impl FnOnce(&mut Self)) {
        let outer = std::mem::replace(&mut self.frozen, true);
        walk(self);
        self.frozen = outer;
    }

    fn block(&mut self, block: &Block) -> Origin {
        self.scoped(|walk| {
            block.stmts.iter().fold(Origin::default(), |_, stmt| {
                let (writes, origin) = (walk.writes, walk.statement(stmt));
                let is_ended = matches!(stmt, Stmt::Local(_) | Stmt::Expr(_, Some(_)));
                if is_ended && walk.writes > writes && !walk.frozen {
                    walk.routes.writes.insert(stmt);
                }
                origin
            })
        })
    }

    fn statement(&mut self, stmt: &Stmt) -> Origin {
        match stmt {
            Stmt::Local(local) => {
                let mut origin = Origin::default();
                if let Some(init) = &local.init {
                    origin = self.expr(&init.expr);
                    if let Some((_, otherwise)) = &init.diverge {
                        self.read(otherwise);
                    }
                }
                self.bind(&local.pat, &origin);
            }
            Stmt::Expr(expr, None) => return self.expr(expr),
            Stmt::Expr(expr, Some(_)) => self.discard(expr),
            Stmt::Macro(stmt) => return self.macro_call(&stmt.mac),
            Stmt::Item(_) => {}
        }
        Origin::default()
    }

    fn discard(&mut self, expr: &Expr) {
        match expr {
            Expr::Try(inner) => self.discard(&inner.expr),
            Expr::MethodCall(call) => drop(self.method_call(call, false)),
            _ => drop(self.expr(expr)),
        }
    }

    fn bind(&mut self, pattern: &Pat, origin: &Origin) {
        match pattern {
            Pat::Ident(name) => {
                self.locals.push((name.ident.to_string(), origin.clone()));
                if let Some((_, inner)) = &name.subpat {
                    self.bind(inner, origin);
                }
            }
            Pat::Guard(guarded) => {
                self.bind(&guarded.pat, origin);
                self.read(&guarded.guard);
            }
            Pat::Paren(inner) => self.bind(&inner.pat, origin),
            Pat::Reference(inner) => self.bind(&inner.pat, origin),
            Pat::Type(inner) => self.bind(&inner.pat, origin),
            Pat::Or(cases) => cases.cases.iter().for_each(|case| self.bind(case, origin)),
            Pat::Slice(slice) => slice
                .elems
                .iter()
                .for_each(|element| self.bind(element, origin)),
            Pat::TupleStruct(variant) => variant
                .elems
                .iter()
                .for_each(|element| self.bind(element, origin)),
            Pat::Tuple(tuple) => {
                let has_rest = tuple
                    .elems
                    .iter()
                    .any(|element| matches!(element, Pat::Rest(_)));
                for (index, element) in tuple.elems.iter().enumerate() {
                    self.bind(
                        element,
                        &origin.member(if has_rest { usize::MAX } else { index }),
                    );
                }
            }
            Pat::Struct(fields) => {
                for field in &fields.fields {
                    self.bind(&field.pat, &origin.clone().field(&field.member));
                }
            }
            _ => {}
        }
    }

    /// Walks an expression whose value goes where it cannot be followed.
    fn read(&mut self, expr: &Expr) {
        let origin = self.expr(expr);
        self.note(UseKind::Read, &origin);
    }

    /// Adds to what a local may hold; any other target loses track of the value.
    fn store(&mut self, target: &Expr, value: Origin) {
        let name = match target {
            Expr::Path(path) => path.path.get_ident().map(ToString::to_string),
            _ => None,
        };
        // A loop may have used the local already, so the value counts as read either way.
        self.note(UseKind::Read, &value);
        if let Some(local) = name.and_then(|name| self.local(&name)) {
            *local = std::mem::take(local).or(value);
        }
    }

    fn expr(&mut self, expr: &Expr) -> Origin {
        match expr {
            Expr::Path(path) => {
                let local = path
                    .path
                    .get_ident()
                    .and_then(|name| self.local(&name.to_string()));
                return local.cloned().unwrap_or_default();
            }
            Expr::Field(field) => return self.expr(&field.base).field(&field.member),
            Expr::Index(index) => {
                let list = self.expr(&index.expr);
                self.read(&index.index);
                return list.element(literal_index(&index.index));
            }
            Expr::Reference(inner) => return self.expr(&inner.expr),
            Expr::Paren(inner) => return self.expr(&inner.expr),
            Expr::Group(inner) => return self.expr(&inner.expr),
            Expr::Try(inner) => return self.expr(&inner.expr),
            Expr::Unary(inner) if matches!(inner.op, syn::UnOp::Deref(_)) => {
                return self.expr(&inner.expr);
            }
            Expr::Tuple(tuple) => {
                return Origin::tuple(tuple.elems.iter().map(|member| self.expr(member)).collect());
            }
            Expr::Array(array) => return self.any_of(&array.elems),
            Expr::Call(call) if is_path(&call.func, "Some") || is_path(&call.func, "Ok") => {
                return self.any_of(&call.args);
            }
            Expr::Call(_) => {
                self.writes += 1;
                visit::visit_expr(self, expr)
            }
            Expr::MethodCall(call) => return self.method_call(call, true),
            Expr::Macro(call) => return self.macro_call(&call.mac),
            Expr::Block(inner) => return self.block(&inner.block),
            Expr::Unsafe(inner) => return self.block(&inner.block),
            Expr::If(branch) => {
                let taken = self.scoped(|walk| {
                    walk.read(&branch.cond);
                    walk.block(&branch.then_branch)
                });
                return taken.or(self.any_of(branch.else_branch.iter().map(|(_, other)| &**other)));
            }
            Expr::Match(choice) => {
                let subject = self.expr(&choice.expr);
                return choice.arms.iter().fold(Origin::default(), |result, arm| {
                    result.or(self.scoped(|walk| {
                        walk.bind(&arm.pat, &subject);
                        walk.expr(&arm.body)
                    }))
                });
            }
            Expr::Let(test) => {
                let subject = self.expr(&test.expr);
                self.bind(&test.pat, &subject);
            }
            Expr::ForLoop(each) => {
                let items = self.expr(&each.expr);
                self.looped(|walk| {
                    walk.bind(&each.pat, &items);
                    walk.block(&each.body);
                });
            }
            Expr::While(repeat) => self.looped(|walk| {
                walk.read(&repeat.cond);
                walk.block(&repeat.body);
            }),
            Expr::Loop(repeat) => drop(self.looped(|walk| walk.block(&repeat.body))),
            Expr::Assign(assign) => {
                let value = self.expr(&assign.right);
                let target = self.expr(&assign.left);
                if !self.frozen && target.is_inside_child() && is_plain_place(&assign.left) {
                    self.routes.stores.insert(assign);
                }
                self.store(&assign.left, value);
            }
            Expr::Closure(closure) => {
                // Its callers are not followed, so any parameter may be a child.
                let result = self.closure(closure, &Origin::returned());
                self.note(UseKind::Read, &result);
            }
            Expr::Async(_) | Expr::Const(_) => self.frozen(|walk| visit::visit_expr(walk, expr)),
            _ => visit::visit_expr(self, expr),
        }
        Origin::default()
    }

    fn any_of<'e>(&mut self, exprs: impl IntoIterator<Item = &'e Expr>) -> Origin {
        exprs
            .into_iter()
            .fold(Origin::default(), |origin, expr| origin.or(self.expr(expr)))
    }

    /// Walks a closure whose last parameter is `item`. Those before it are accumulators.
    fn closure(&mut self, closure: &ExprClosure, item: &Origin) -> Origin {
        self.scoped(|walk| {
            for (index, parameter) in closure.inputs.iter().enumerate() {
                let is_item = index + 1 == closure.inputs.len() || item.places.is_empty();
                walk.bind(
                    parameter,
                    &if is_item {
                        item.clone()
                    } else {
                        Origin::default()
                    },
                );
            }
            walk.expr(&closure.body)
        })
    }

    fn macro_call(&mut self, call: &Macro) -> Origin {
        let Ok(elements) = call.parse_body_with(Punctuated::<Expr, Token![,]>::parse_terminated)
        else {
            self.mentions(call.tokens.clone());
            return Origin::default();
        };
        let elements: Vec<Expr> = elements.into_iter().collect();
        if self.frozen || !call.path.is_ident("vec") {
            self.frozen(|walk| elements.iter().for_each(|element| walk.read(element)));
            return Origin::default();
        }
        let origin = self.any_of(&elements);
        self.routes.vectors.insert(call, elements);
        origin
    }

    /// Notes a read of every local and every `self.field` among the tokens of a macro call that does not parse.
    fn mentions(&mut self, tokens: TokenStream) {
        let tokens: Vec<TokenTree> = tokens.into_iter().collect();
        for (at, token) in tokens.iter().enumerate() {
            match token {
                TokenTree::Group(group) => self.mentions(group.stream()),
                TokenTree::Ident(name) => {
                    let mut origin = self.local(&name.to_string()).cloned().unwrap_or_default();
                    if let (true, [TokenTree::Punct(_), TokenTree::Ident(field), ..]) =
                        (name == "self", &tokens[at + 1..])
                    {
                        origin = origin.field(&field.clone().into());
                    }
                    self.note(UseKind::Read, &origin);
                }
                _ => {}
            }
        }
    }
}

impl<'ast> Visit<'ast> for Walk {
    fn visit_expr(&mut self, expr: &'ast Expr) {
        self.read(expr);
    }

    fn visit_block(&mut self, block: &'ast Block) {
        let result = self.block(block);
        self.note(UseKind::Read, &result);
    }
}

/// Whether an expression is a field or an element that can be named again with no side effect.
fn is_plain_place(expr: &Expr) -> bool {
    let is_base = |base: &Expr| matches!(base, Expr::Path(_)) || is_plain_place(base);
    match expr {
        Expr::Field(field) => is_base(&field.base),
        Expr::Index(element) => {
            matches!(*element.index, Expr::Lit(_) | Expr::Path(_)) && is_base(&element.expr)
        }
        Expr::Unary(inner) => matches!(inner.op, syn::UnOp::Deref(_)) && is_base(&inner.expr),
        _ => false,
    }
}

fn literal_index(expr: &Expr) -> Option<isize> {
    match expr {
        Expr::Lit(syn::ExprLit {
            lit: Lit::Int(index),
            ..
        }) => index.base10_parse().ok(),
        _ => None,
    }
}
