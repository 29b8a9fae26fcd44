//! Expressions.

use syn::BinOp;
use syn::spanned::Spanned;

use super::block::unit;
use super::{Lower, member, types};
use crate::ir::{Closure, Expr, ExprKind, Span};
use crate::library;

impl Lower<'_> {
    pub(super) fn path_span(&mut self, path: &syn::Path) -> Span {
        let (Some(first), Some(last)) = (path.segments.first(), path.segments.last()) else {
            return Span::default();
        };
        let start = self.at(path
            .leading_colon
            .map_or(first.ident.span(), |colons| colons.spans[0]));
        match &last.arguments {
            syn::PathArguments::AngleBracketed(list) => start.to(self.at(list.gt_token.span)),
            _ if path.segments.len() == 1 && path.leading_colon.is_none() => start,
            _ => start.to(self.at(last.ident.span())),
        }
    }

    pub(super) fn exprs<'e>(
        &mut self,
        written: impl IntoIterator<Item = &'e syn::Expr>,
    ) -> Vec<Expr> {
        written.into_iter().map(|expr| self.expr(expr)).collect()
    }

    /// An operator before its operand.
    fn prefixed(
        &mut self,
        token: proc_macro2::Span,
        operand: Option<&syn::Expr>,
        kind: impl FnOnce(Box<Expr>) -> ExprKind,
    ) -> Expr {
        let start = self.at(token);
        let operand = operand.map_or_else(|| unit(start), |operand| self.expr(operand));
        let span = start.to(operand.span);
        kind(Box::new(operand)).at(span)
    }

    /// An operator after its operand, ending at `token`.
    fn suffixed(
        &mut self,
        operand: &syn::Expr,
        token: proc_macro2::Span,
        kind: impl FnOnce(&mut Self, Expr) -> ExprKind,
    ) -> Expr {
        let operand = self.expr(operand);
        let span = operand.span.to(self.at(token));
        kind(self, operand).at(span)
    }

    fn infixed(
        &mut self,
        left: &syn::Expr,
        right: &syn::Expr,
        kind: impl FnOnce(Box<[Expr; 2]>) -> ExprKind,
    ) -> Expr {
        let operands = Box::new([self.expr(left), self.expr(right)]);
        let [left, right] = [operands[0].span, operands[1].span];
        kind(operands).at(left.to(right).focused(right.start))
    }

    pub(super) fn expr(&mut self, written: &syn::Expr) -> Expr {
        let lowered = self.expression(written);
        let changed = match &lowered.kind {
            ExprKind::Assign(sides) | ExprKind::Update(_, sides) => &sides[0],
            ExprKind::BorrowMut(inner) => inner,
            _ => return lowered,
        };
        if let ExprKind::Field(_, name) = &changed.kind {
            self.file.changed_fields.insert(name.clone());
        }
        lowered
    }

    fn expression(&mut self, written: &syn::Expr) -> Expr {
        use syn::Expr as E;
        match written {
            E::Lit(literal) => {
                let number = match &literal.lit {
                    syn::Lit::Int(number) => number.base10_parse().ok(),
                    syn::Lit::Bool(flag) if !flag.value => Some(0),
                    _ => None,
                };
                let kind = number.map_or(ExprKind::Plain(Vec::new()), ExprKind::Integer);
                kind.at(self.at(literal.lit.span()))
            }
            E::Path(named) => self.path(named),
            E::Paren(wrapped) => {
                let inner = self.expr(&wrapped.expr);
                let span = self.at(wrapped.paren_token.span.join());
                inner.kind.at(span.focused(inner.span.focus))
            }
            E::Group(inner) => self.expr(&inner.expr),
            E::Field(field) => {
                let last = match &field.member {
                    syn::Member::Named(ident) => ident.span(),
                    syn::Member::Unnamed(index) => index.span,
                };
                self.suffixed(&field.base, last, |_, base| {
                    ExprKind::Field(Box::new(base), member(&field.member))
                })
            }
            E::Index(index) => self.suffixed(
                &index.expr,
                index.bracket_token.span.close(),
                |lower, list| ExprKind::Index(Box::new([list, lower.expr(&index.index)])),
            ),
            E::Try(inner) => self.suffixed(&inner.expr, inner.question_token.span, |_, inner| {
                ExprKind::Try(Box::new(inner))
            }),
            E::Await(inner) => {
                self.suffixed(&inner.base, inner.await_token.span, |_, inner| inner.kind)
            }
            E::Call(call) => self.suffixed(
                &call.func,
                call.paren_token.span.close(),
                |lower, function| ExprKind::Call(Box::new(function), lower.exprs(&call.args)),
            ),
            E::MethodCall(call) => self.method_call(call),
            E::Cast(cast) => self.cast(cast),
            E::Reference(inner) => {
                let kind = if inner.mutability.is_some() {
                    ExprKind::BorrowMut
                } else {
                    ExprKind::Borrow
                };
                self.prefixed(inner.and_token.span, Some(&inner.expr), kind)
            }
            E::RawAddr(inner) => {
                self.prefixed(inner.and_token.span, Some(&inner.expr), ExprKind::BorrowMut)
            }
            E::Unary(unary) => self.prefixed(unary.op.span(), Some(&unary.expr), |operand| {
                let nothing = unit(operand.span);
                match unary.op {
                    syn::UnOp::Deref(_) => ExprKind::Deref(operand),
                    syn::UnOp::Not(_) => ExprKind::Not(operand),
                    _ => ExprKind::Arithmetic("-".into(), Box::new([*operand, nothing])),
                }
            }),
            E::Binary(binary) => self.infixed(&binary.left, &binary.right, |operands| {
                operator(binary.op, operands)
            }),
            E::Assign(assign) => {
                let lowered = self.infixed(&assign.left, &assign.right, ExprKind::Assign);
                if self.body.routes.stores_into_child(assign) {
                    self.body.routed_stores.push(lowered.span);
                }
                lowered
            }
            E::Tuple(tuple) => {
                ExprKind::Tuple(self.exprs(&tuple.elems)).at(self.at(tuple.paren_token.span.join()))
            }
            E::Array(array) => ExprKind::List(self.exprs(&array.elems))
                .at(self.at(array.bracket_token.span.join())),
            E::Repeat(array) => ExprKind::List(vec![self.expr(&array.expr)])
                .at(self.at(array.bracket_token.span.join())),
            E::Range(range) => self.range(range),
            E::Struct(record) => self.record(record),
            E::Closure(closure) => self.closure(closure),
            E::Macro(call) => self.macro_call(&call.mac),
            E::Block(inner) if inner.label.is_none() => self.block(&inner.block),
            E::Block(inner) => self.labelled(inner.label.as_ref(), false, |lower, label| {
                let body = lower.block(&inner.block);
                let span = body.span;
                ExprKind::Labelled(label, Box::new(body)).at(span)
            }),
            E::Unsafe(inner) => self.keyword_block(inner.unsafe_token.span, &inner.block),
            E::Const(inner) => self.keyword_block(inner.const_token.span, &inner.block),
            E::Async(inner) => {
                // `return` and `?` leave the block, as they leave a closure.
                let first = self.temporary();
                let body = self.keyword_block(inner.async_token.span, &inner.block);
                let span = body.span;
                let closure = Closure {
                    parameters: Vec::new(),
                    body,
                    locals: first..self.body.locals,
                    captures: Vec::new(),
                    output: crate::ir::Type::Unknown,
                };
                let closure = ExprKind::Closure(Box::new(closure)).at(span);
                ExprKind::Call(Box::new(closure), Vec::new()).at(span)
            }
            E::If(branch) => self.branch(branch),
            E::Match(choice) => self.choice(choice),
            E::Let(test) => {
                let start = self.at(test.let_token.span);
                let subject = self.expr(&test.expr);
                let span = start.to(subject.span);
                ExprKind::Test(Box::new((self.pattern(&test.pat, false), subject))).at(span)
            }
            E::ForLoop(it) => self.repeat(it.for_token.span, &it.label, written, &it.body),
            E::While(it) => self.repeat(it.while_token.span, &it.label, written, &it.body),
            E::Loop(it) => self.repeat(it.loop_token.span, &it.label, written, &it.body),
            E::Break(leave) => {
                let label = self.target(leave.label.as_ref());
                self.prefixed(leave.break_token.span, leave.expr.as_deref(), |value| {
                    ExprKind::Break(label, value)
                })
            }
            E::Continue(next) => ExprKind::Continue(self.target(next.label.as_ref()))
                .at(self.at(next.continue_token.span)),
            E::Return(leave) => self.prefixed(
                leave.return_token.span,
                leave.expr.as_deref(),
                ExprKind::Return,
            ),
            E::Infer(hole) => unit(self.at(hole.underscore_token.span)),
            other => {
                let span = self.at(other.span());
                let mentioned = self.mentions(quote::ToTokens::to_token_stream(other), span);
                ExprKind::Unknown("this syntax".into(), mentioned).at(span)
            }
        }
    }

    fn record(&mut self, record: &syn::ExprStruct) -> Expr {
        let span = (self.path_span(&record.path)).to(self.at(record.brace_token.span.close()));
        let (path, written) = (types::path(&record.path), record.fields.iter());
        let fields: Vec<_> =
            (written.map(|it| (member(&it.member), self.expr(&it.expr)))).collect();
        let rest = record.rest.as_ref().map(|rest| Box::new(self.expr(rest)));
        if self.body.has_self() {
            (self.file.changed_fields).extend(fields.iter().map(|(name, _)| name.clone()));
        }
        self.note_call(path.last());
        ExprKind::Struct { path, fields, rest }.at(span)
    }

    fn keyword_block(&mut self, keyword: proc_macro2::Span, block: &syn::Block) -> Expr {
        let (start, block) = (self.at(keyword), self.block(block));
        let span = start.to(block.span);
        block.kind.at(span)
    }

    fn path(&mut self, named: &syn::ExprPath) -> Expr {
        let mut span = self.path_span(&named.path);
        let mut path = types::path(&named.path);
        if let Some(qualified) = &named.qself {
            span = self.at(qualified.lt_token.span).to(span);
            // `<T as Trait>::f` is looked up as `T::f`.
            let mut segments = match types::ty(&qualified.ty) {
                crate::ir::Type::Path(owner) => owner.segments,
                _ => vec!["_".into()],
            };
            segments.extend(path.segments.pop());
            path.segments = segments;
        }
        let local = match &path.segments[..] {
            [only] => match self.local(only, named.path.segments[0].ident.span()) {
                Some(local) if &**only != "self" => Some(self.captured(local)),
                other => other,
            },
            [.., last] => {
                self.note_call(last);
                None
            }
            [] => None,
        };
        local.map_or(ExprKind::Path(path), ExprKind::Local).at(span)
    }

    pub(super) fn note_call(&mut self, name: &str) {
        if !self.file.called.contains(name) {
            self.file.mutates_in_place |= library::writes_in_place(name);
            self.file.has_mutable_pointer |= name == "cast_mut";
            self.file.called.insert(name.into());
        }
    }

    fn range(&mut self, range: &syn::ExprRange) -> Expr {
        let dots: &[_] = match &range.limits {
            syn::RangeLimits::HalfOpen(dots) => &dots.spans,
            syn::RangeLimits::Closed(dots) => &dots.spans,
        };
        let dots = self.at(dots[0]).to(self.at(dots[dots.len() - 1]));
        let [start, end] = [&range.start, &range.end].map(|it| Some(self.expr(it.as_ref()?)));
        let [first, last] = [&start, &end].map(|bound| bound.as_ref().map_or(dots, |it| it.span));
        let from_zero = (start.as_ref()).is_none_or(|it| matches!(it.kind, ExprKind::Integer(0)));
        let bounds = start.into_iter().chain(end).collect();
        ExprKind::Range { bounds, from_zero }.at(first.to(last))
    }
}

fn operator(operator: BinOp, operands: Box<[Expr; 2]>) -> ExprKind {
    let sign = quote::ToTokens::to_token_stream(&operator).to_string();
    match &*sign {
        "&&" => ExprKind::And(operands),
        "||" => ExprKind::Or(operands),
        "==" => ExprKind::Compare("eq", operands),
        "!=" => ExprKind::Compare("ne", operands),
        "<" | "<=" | ">" | ">=" => ExprKind::Compare("partial_cmp", operands),
        _ if let Some(sign) = sign.strip_suffix('=') => ExprKind::Update(sign.into(), operands),
        sign => ExprKind::Arithmetic(sign.into(), operands),
    }
}
