//! What a declared type tells of a value, or does to it.

use std::rc::Rc;

use super::{Arg, Flow, Val};
use crate::domain::{Access, Collection, HOST, Kind, Source};
use crate::ids::FnId;
use crate::ir::Span;
use crate::library::Layer;
use crate::program::Ty;

/// How deep the fields of a default are spelt out. Below that they are unknown.
const MAX_NESTING: usize = 3;

impl Flow<'_, '_> {
    /// Sharpens a value by the type that it is declared to have. Where the two differ, a conversion has run.
    pub(super) fn conform(&mut self, value: &Val, ty: &Ty, span: Span) -> Val {
        let is_unknown = matches!(value, Val::Opaque(_) | Val::Object(Ty::Unknown, _));
        match (value, ty) {
            (Val::Never | Val::Borrow(_) | Val::Callable(_), _) | (_, Ty::Unknown) => {
                self.erase(value, ty, span)
            }
            (_, Ty::Plain | Ty::Inert) if is_unknown || *value == Val::Blank => Val::Plain,
            (Val::Blank, _) => self.default_of(ty, 0, span),
            (_, Ty::Named(..) | Ty::Many(..) | Ty::Maybe(_))
                if value.is_scalar() && self.program.facts(ty).tensors =>
            {
                self.default_of(ty, 0, span)
            }
            _ if value.is_scalar() => value.clone(),
            (Val::Opaque(source), Ty::Tensor) if !self.sources.is_many(*source) => {
                Val::Tensor(*source)
            }
            (Val::Opaque(source), Ty::Device) if !self.sources.is_many(*source) => {
                Val::Device(*source)
            }
            (Val::Opaque(source), Ty::Named(..) | Ty::Many(..) | Ty::Tuple(_) | Ty::Builder) => {
                self.instance(ty, *source)
            }
            // `into` has put it in a cell, whose contents anyone may change.
            (_, Ty::Many(Collection::Cell, _))
                if !matches!(value, Val::Many(Collection::Cell, _))
                    && self.program.facts(ty).tensors =>
            {
                Val::Many(Collection::Cell, Rc::new(self.disturbed(value, true, span)))
            }
            (_, Ty::Maybe(inner)) => {
                let inside = self.inside_of(value);
                Val::maybe(self.conform(&inside, inner, span))
            }
            (Val::Tuple(members), Ty::Tuple(types)) if members.len() == types.len() => Val::Tuple(
                members
                    .iter()
                    .zip(&**types)
                    .map(|(member, ty)| self.conform(member, ty, span))
                    .collect(),
            ),
            (Val::Many(Collection::List, entry), Ty::Many(Collection::Map, _)) => Val::Many(
                Collection::Map,
                self.project(entry, Access::Field(1)).into(),
            ),
            (Val::Many(Collection::List, item), Ty::Tuple(types)) => Val::Tuple(
                (0..types.len())
                    .map(|at| Val::list(self.project(item, Access::Field(at))))
                    .collect(),
            ),
            (
                Val::Many(Collection::Cell, _),
                Ty::Tensor | Ty::Device | Ty::Named(..) | Ty::Foreign,
            ) => self.opened(value),
            (Val::Record(..) | Val::Object(..), Ty::Tensor | Ty::Many(..))
                if let Some(target) = self.dereferenced(value, span) =>
            {
                self.load(&target)
            }
            (Val::Tensor(_) | Val::Many(..) | Val::Tuple(_), Ty::Foreign | Ty::Named(..))
                if self.carries(value) =>
            {
                let converted =
                    self.unknown_call("a conversion", &[Arg::new(value.clone(), span)], span);
                self.conform(&converted, ty, span)
            }
            _ => self.erase(value, ty, span),
        }
    }

    /// A child that is coerced to a trait object is no longer seen to be `Shardable`, so calls of it move nothing.
    pub(super) fn erase(&mut self, value: &Val, ty: &Ty, span: Span) -> Val {
        if !ty.any(&Ty::is_erased) {
            return value.clone();
        }
        // Nothing moves a child under another type, or other tensors behind a trait that is not `Shardable`.
        let is_hidden = |flow: &Self, part: &Val| match (part, part.source()) {
            (Val::Object(own, _), Some(source)) if flow.kind(source) == Kind::Child => {
                !ty.any(&|declared| declared == own)
            }
            (_, source) => source.is_some() && ty.any(&Ty::is_unbounded),
        };
        value.map(false, &mut |leaf, listed| match leaf {
            Val::Borrow(_) => {
                let held = self.load(leaf);
                let hidden = self.erase(&held, ty, span);
                if held.any(&|part| matches!(part, Val::Object(_, child) if self.kind(*child) == Kind::Child)) {
                    return if hidden == held { leaf.clone() } else { hidden };
                }
                self.overwrite(leaf, hidden, span);
                leaf.clone()
            }
            _ if let Some(source) = leaf.source().filter(|_| is_hidden(self, leaf)) => {
                leaf.from(self.sources.vary(source, |hidden| hidden.unrouted = true))
            }
            // A child that is later put in an empty list of trait objects is unrouted too.
            Val::Never if listed && !self.is_building() && ty.parts().iter().all(Ty::is_erased) => {
                let element = Source {
                    unrouted: true,
                    many: true,
                    ..Source::new(Kind::Child, "a trait object".into(), self.locate(span))
                };
                Val::Object(Ty::Layer(Layer::Closures), self.sources.add(element))
            }
            _ => leaf.clone(),
        })
    }

    /// A trait object as the type that a method of it is written for.
    pub(super) fn narrowed(&self, this: &Val, method: FnId) -> Option<Val> {
        match (this, self.program.target(method)) {
            (Val::Object(Ty::Bounded(_) | Ty::Twins(_), source), own @ Ty::Named(..)) => {
                Some(Val::Object(own.clone(), *source))
            }
            _ => None,
        }
    }

    /// What `Default` makes.
    pub(super) fn default_of(&mut self, ty: &Ty, depth: usize, span: Span) -> Val {
        let inner = |flow: &mut Self, ty: &Ty| flow.default_of(ty, depth + 1, span);
        match ty {
            Ty::Unknown | Ty::Parameter(..) => Val::Blank,
            _ if !self.program.facts(ty).holds_any() => self.instance(ty, HOST),
            Ty::Maybe(_) => Val::maybe(Val::Never),
            Ty::Many(kind @ (Collection::List | Collection::Map), _) => {
                Val::Many(*kind, Rc::new(Val::Never))
            }
            Ty::Tuple(members) => {
                Val::Tuple(members.iter().map(|member| inner(self, member)).collect())
            }
            Ty::Named(id, arguments) if depth < MAX_NESTING => {
                match &self.program.methods(*id, "default")[..] {
                    [] => Val::Record(
                        *id,
                        self.program.types[*id]
                            .fields
                            .iter()
                            .map(|field| inner(self, &field.with(arguments)))
                            .collect(),
                    ),
                    own => self.call_any(own, &[], span),
                }
            }
            _ => {
                let source = self.source(Kind::Unknown, "a default".into(), span);
                self.instance(ty, source)
            }
        }
    }
}
