//! Expressions that name a variable or a part of one.

use super::limits::MAX_NESTING;
use super::state::hash;
use super::{Event, Flow, Val, Viewpoint};
use crate::domain::{Access, Collection, Language};
use crate::ir::{Expr, ExprKind, Span};
use crate::library::Layer;
use crate::program::Ty;

impl<'p> Flow<'_, 'p> {
    /// A borrow of what `expr` names, or its value if it names no place.
    pub(super) fn place(&mut self, expr: &'p Expr) -> Val {
        match &expr.kind {
            ExprKind::Local(local) => match &self.state.slots[self.stack.slot(*local)] {
                held @ Val::Borrow(_) => held.clone(),
                _ => Val::borrow(self.stack.slot(*local)),
            },
            ExprKind::Path(path) if let Some(global) = self.foreign_static(path, expr.span) => {
                global
            }
            ExprKind::Deref(inner) => {
                let place = self.place(inner);
                match self.state.load(&place) {
                    opaque @ Val::Object(Ty::Layer(Layer::Opaque), _) => self.state.behind(&opaque),
                    _ => place,
                }
            }
            ExprKind::Field(base, name) => {
                let mut base = self.place(base);
                for _ in 0..MAX_NESTING {
                    let is_field = self.field_number(&base, None, name).is_some();
                    match (!is_field).then(|| self.dereferenced(&base, expr.span)) {
                        Some(Some(target)) => base = target,
                        _ => break,
                    }
                }
                if matches!(self.task.viewpoint, Viewpoint::Function) {
                    let owner = self.state.load(&base);
                    self.tell(Event::Selects(&owner), expr.span);
                }
                self.field(&base, None, name)
            }
            ExprKind::Index(operands) => {
                let (list, index) = (self.place(&operands[0]), self.eval(&operands[1]));
                self.index(&list, &index, expr.span)
            }
            _ => self.eval(expr),
        }
    }

    /// `list[index]`, as a place if `list` is one.
    pub(super) fn index(&mut self, list: &Val, index: &Val, span: Span) -> Val {
        let (whole, mut names) = (self.state.load(list), ["index_mut", "index"].into_iter());
        if let Some(name) = names.find(|name| !self.own_methods(&whole, name).is_empty()) {
            return self.call_unrouted(&list.at(span), name, &[index.at(span)], span);
        }
        if let Some(target) = self.dereferenced(list, span)
            && matches!(self.state.load(&target), Val::Many(..))
        {
            return self.index(&target, index, span);
        }
        let step = match (whole, index) {
            (Val::Many(..), Val::Many(Collection::Iter { .. }, _)) => Access::Slice,
            _ => Access::Element(Some(self.state.key(index))),
        };
        self.state.project(list, step)
    }

    fn field_number(&mut self, base: &Val, variant: Option<&str>, name: &str) -> Option<usize> {
        match self.state.load(base) {
            Val::Tuple(_) => name.parse().ok(),
            Val::Record(id, _) | Val::Object(Ty::Named(id, _), _) => {
                let mut variants = self.program.types[id].def.variants.iter();
                let variant = variants.position(|known| Some(&**known) == variant);
                self.program.field(id, variant.unwrap_or(0), name)
            }
            _ => None,
        }
    }

    /// A field of a value, as a place if `base` is one. `variant` is the name by which a pattern calls the value.
    pub(super) fn field(&mut self, base: &Val, variant: Option<&str>, name: &str) -> Val {
        let known = self.field_number(base, variant, name);
        let known = known.or(name.parse().ok().filter(|_| variant.is_none()));
        let step = Access::Field(known.unwrap_or_else(|| hash(variant, name)));
        self.state.project(base, step)
    }
}
