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
        Expr {
            span: start.to(operand.span),
            kind: kind(Box::new(operand)),
        }
    }

    /// An operator after its operand, ending at `token`.
    fn suffixed(
        &mut self,
        operand: &syn::Expr,
        token: proc_macro2::Span,
        kind: impl FnOnce(&mut Self, Expr) -> ExprKind,
    ) -> Expr {
        let operand = self.expr(operand);
        Expr {
            span: operand.span.to(self.at(token)),
            kind: kind(self, operand),
        }
    }

    fn infixed(
        &mut self,
        left: &syn::Expr,
        right: &syn::Expr,
        kind: impl FnOnce(Box<[Expr; 2]>) -> ExprKind,
    ) -> Expr {
        let operands = Box::new([self.expr(left), self.expr(right)]);
        Expr {
            span: Span {
                focus: operands[1].span.start,
                ..operands[0].span.to(operands[1].span)
            },
            kind: kind(operands),
        }
    }

    pub(super) fn expr(&mut self, written: &syn::Expr) -> Expr {
        let lowered = self.expression(written);
        if let ExprKind::Struct { fields, .. } = &lowered.kind
            && self
                .body
                .scope
                .first()
                .is_some_and(|first| &*first.name == "self")
        {
            self.file
                .changed_fields
                .extend(fields.iter().map(|(name, _)| name.clone()));
        }
        if let ExprKind::Struct { path, .. } = &lowered.kind {
            self.note_call(path.last());
        }
        let changed = match &lowered.kind {
            ExprKind::Assign(sides) | ExprKind::Update(_, sides) => Some(&sides[0].kind),
            ExprKind::BorrowMut(inner) => Some(&inner.kind),
            _ => None,
        };
        if let Some(ExprKind::Field(_, name)) = changed {
            self.file.changed_fields.insert(name.clone());
        }
        lowered
    }

    fn expression(&mut self, written: &syn::Expr) -> Expr {
        use syn::Expr as E;
        match written {
            E::Lit(literal) => {
                let span = self.at(literal.lit.span());
                match &literal.lit {
                    syn::Lit::Int(number) => {
                        number.base10_parse().map_or(unit(span), |number| Expr {
                            kind: ExprKind::Integer(number),
                            span,
                        })
                    }
                    syn::Lit::Bool(flag) if !flag.value => Expr {
                        kind: ExprKind::Integer(0),
                        span,
                    },
                    _ => unit(span),
                }
            }
            E::Path(named) => self.path(named),
            E::Paren(wrapped) => {
                let inner = self.expr(&wrapped.expr);
                Expr {
                    kind: inner.kind,
                    span: Span {
                        focus: inner.span.focus,
                        ..self.at(wrapped.paren_token.span.join())
                    },
                }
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
            E::Unary(unary) => match unary.op {
                syn::UnOp::Deref(token) => {
                    self.prefixed(token.span, Some(&unary.expr), ExprKind::Deref)
                }
                syn::UnOp::Not(token) => {
                    self.prefixed(token.span, Some(&unary.expr), ExprKind::Not)
                }
                other => self.prefixed(other.span(), Some(&unary.expr), |operand| {
                    let nothing = unit(operand.span);
                    ExprKind::Arithmetic("-".into(), Box::new([*operand, nothing]))
                }),
            },
            E::Binary(binary) => self.infixed(&binary.left, &binary.right, |operands| {
                operator(binary.op, operands)
            }),
            E::Assign(assign) => {
                let lowered = self.infixed(&assign.left, &assign.right, ExprKind::Assign);
                self.body.routed_stores.extend(
                    self.body
                        .routes
                        .stores_into_child(assign)
                        .then_some(lowered.span),
                );
                lowered
            }
            E::Tuple(tuple) => Expr {
                kind: ExprKind::Tuple(self.exprs(&tuple.elems)),
                span: self.at(tuple.paren_token.span.join()),
            },
            E::Array(array) => Expr {
                kind: ExprKind::List(self.exprs(&array.elems)),
                span: self.at(array.bracket_token.span.join()),
            },
            E::Repeat(array) => Expr {
                kind: ExprKind::List(vec![self.expr(&array.expr)]),
                span: self.at(array.bracket_token.span.join()),
            },
            E::Range(range) => self.range(range),
            E::Struct(record) => Expr {
                span: self
                    .path_span(&record.path)
                    .to(self.at(record.brace_token.span.close())),
                kind: ExprKind::Struct {
                    path: types::path(&record.path),
                    fields: record
                        .fields
                        .iter()
                        .map(|field| (member(&field.member), self.expr(&field.expr)))
                        .collect(),
                    rest: record.rest.as_ref().map(|rest| Box::new(self.expr(rest))),
                },
            },
            E::Closure(closure) => self.closure(closure),
            E::Macro(call) => self.macro_call(&call.mac),
            E::Block(inner) if inner.label.is_none() => self.block(&inner.block),
            E::Block(inner) => self.labelled(inner.label.as_ref(), false, |lower, label| {
                let body = lower.block(&inner.block);
                Expr {
                    span: body.span,
                    kind: ExprKind::Labelled(label, Box::new(body)),
                }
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
                let closure = Expr {
                    kind: ExprKind::Closure(Box::new(closure)),
                    span,
                };
                Expr {
                    kind: ExprKind::Call(Box::new(closure), Vec::new()),
                    span,
                }
            }
            E::If(branch) => self.branch(branch),
            E::Match(choice) => self.choice(choice),
            E::Let(test) => {
                let start = self.at(test.let_token.span);
                let subject = self.expr(&test.expr);
                Expr {
                    span: start.to(subject.span),
                    kind: ExprKind::Test(Box::new((self.pattern(&test.pat, false), subject))),
                }
            }
            E::ForLoop(each) => self.repeat(
                each.for_token.span,
                each.label.as_ref(),
                Some((&each.pat, &each.expr)),
                None,
                &each.body,
            ),
            E::While(repeat) => self.repeat(
                repeat.while_token.span,
                repeat.label.as_ref(),
                None,
                Some(&repeat.cond),
                &repeat.body,
            ),
            E::Loop(repeat) => self.repeat(
                repeat.loop_token.span,
                repeat.label.as_ref(),
                None,
                None,
                &repeat.body,
            ),
            E::Break(leave) => {
                let label = self.target(leave.label.as_ref());
                self.prefixed(leave.break_token.span, leave.expr.as_deref(), |value| {
                    ExprKind::Break(label, value)
                })
            }
            E::Continue(next) => Expr {
                kind: ExprKind::Continue(self.target(next.label.as_ref())),
                span: self.at(next.continue_token.span),
            },
            E::Return(leave) => self.prefixed(
                leave.return_token.span,
                leave.expr.as_deref(),
                ExprKind::Return,
            ),
            E::Infer(hole) => unit(self.at(hole.underscore_token.span)),
            other => {
                let span = self.at(other.span());
                let mentioned = self.mentions(quote::ToTokens::to_token_stream(other), span);
                Expr {
                    kind: ExprKind::Unknown("this syntax".into(), mentioned),
                    span,
                }
            }
        }
    }

    fn keyword_block(&mut self, keyword: proc_macro2::Span, block: &syn::Block) -> Expr {
        let (start, block) = (self.at(keyword), self.block(block));
        Expr {
            span: start.to(block.span),
            kind: block.kind,
        }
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
            [only] => {
                let local = self.local(only, named.path.segments[0].ident.span());
                local.map(|local| {
                    if &**only == "self" {
                        local
                    } else {
                        self.captured(local)
                    }
                })
            }
            [.., last] => {
                self.note_call(last);
                None
            }
            [] => None,
        };
        Expr {
            kind: local.map_or(ExprKind::Path(path), ExprKind::Local),
            span,
        }
    }

    pub(super) fn note_call(&mut self, name: &str) {
        if !self.file.called.contains(name) {
            self.file.mutates_in_place |= library::writes_in_place(name);
            self.file.called.insert(name.into());
        }
    }

    fn range(&mut self, range: &syn::ExprRange) -> Expr {
        let [first, last] = match &range.limits {
            syn::RangeLimits::HalfOpen(dots) => [dots.spans[0], dots.spans[1]],
            syn::RangeLimits::Closed(dots) => [dots.spans[0], dots.spans[2]],
        };
        let start = range.start.as_ref().map(|start| self.expr(start));
        let end = range.end.as_ref().map(|end| self.expr(end));
        let first = start
            .as_ref()
            .map_or_else(|| self.at(first), |start| start.span);
        let span = first.to(end.as_ref().map_or_else(|| self.at(last), |end| end.span));
        let from_zero = start
            .as_ref()
            .is_none_or(|start| matches!(start.kind, ExprKind::Integer(0)));
        Expr {
            kind: ExprKind::Range {
                bounds: start.into_iter().chain(end).collect(),
                from_zero,
            },
            span,
        }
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
