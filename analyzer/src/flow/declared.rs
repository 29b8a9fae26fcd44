//! What a declared type tells of a value, or does to it.

use std::rc::Rc;

use super::limits::MAX_NESTING;
use super::{Flow, Val};
use crate::domain::{Access, Collection, HOST, Kind, Language, Source};
use crate::ids::FnId;
use crate::ir::{self, Span};
use crate::library::Layer;
use crate::program::Ty;

impl<'p> Flow<'_, 'p> {
    /// A type that is written in the running function.
    pub(super) fn ty(&self, written: &'p ir::Type) -> Ty {
        let context = self.program.context(self.stack.frame.function);
        self.program.ty(written, &context)
    }

    /// Sharpens a value by the type that it is declared to have. Where the two differ, a conversion has run.
    pub(super) fn conform(&mut self, value: &Val, ty: &Ty, span: Span) -> Val {
        let has_tensors = || self.program.facts(ty).tensors;
        match (value, ty) {
            (Val::Never | Val::Borrow(_) | Val::Callable(_), _) | (_, Ty::Unknown) => {
                self.erase(value, ty, span)
            }
            (Val::Opaque(_) | Val::Object(Ty::Unknown, _) | Val::Blank, Ty::Plain | Ty::Inert) => {
                Val::Plain
            }
            (Val::Blank, _) => self.default_of(ty, 0, span),
            (_, Ty::Named(..) | Ty::Many(..) | Ty::Maybe(_))
                if value.is_scalar() && has_tensors() =>
            {
                self.default_of(ty, 0, span)
            }
            _ if value.is_scalar() => value.clone(),
            (Val::Opaque(own), Ty::Tensor) if !self.state.is_many(*own) => Val::Tensor(*own),
            (Val::Opaque(own), Ty::Device) if !self.state.is_many(*own) => Val::Device(*own),
            (Val::Opaque(own), Ty::Named(..) | Ty::Many(..) | Ty::Tuple(_) | Ty::Builder) => {
                self.state.instance(ty, *own)
            }
            (Val::Many(Collection::Cell, _), Ty::Many(Collection::Cell, _)) => {
                self.erase(value, ty, span)
            }
            (_, Ty::Many(Collection::Cell, _)) if has_tensors() => self.enclosed(value, span),
            (_, Ty::Maybe(inner)) => {
                let inside = self.state.inside_of(value);
                Val::maybe(self.conform(&inside, inner, span))
            }
            (Val::Tuple(members), Ty::Tuple(types)) if members.len() == types.len() => {
                let typed = members.iter().zip(&**types);
                Val::Tuple(typed.map(|(own, ty)| self.conform(own, ty, span)).collect())
            }
            (Val::Many(Collection::List, entry), Ty::Many(Collection::Map, _)) => {
                let value = self.state.project(entry, Access::Field(1));
                Val::Many(Collection::Map, value.into())
            }
            (Val::Many(Collection::List, item), Ty::Tuple(types)) => {
                self.state.unzip(item, types.len(), Val::list)
            }
            (
                Val::Many(Collection::Cell, _),
                Ty::Tensor | Ty::Device | Ty::Named(..) | Ty::Foreign,
            ) => self.state.opened(value),
            (Val::Record(..) | Val::Object(..), Ty::Tensor | Ty::Many(..))
                if let Some(target) = self.dereferenced(value, span) =>
            {
                self.state.load(&target)
            }
            (Val::Tensor(_) | Val::Many(..) | Val::Tuple(_), Ty::Foreign | Ty::Named(..))
                if self.state.carries(value) =>
            {
                let converted = self.unknown_call("a conversion", &[value.at(span)], span);
                self.conform(&converted, ty, span)
            }
            _ => self.erase(value, ty, span),
        }
    }

    /// A cell, whose contents anyone may change.
    pub(super) fn enclosed(&mut self, contents: &Val, span: Span) -> Val {
        let contents = (self.state).disturbed(contents, true, self.stack.locate(span));
        Val::Many(Collection::Cell, Rc::new(contents))
    }

    /// A value that takes the place of `old`. It is coerced if that was a trait object, or the place `is_erased`.
    pub(super) fn coerced(&mut self, value: &Val, old: &Val, is_erased: bool, span: Span) -> Val {
        let is_hidden = |part: &Val| match part {
            Val::Object(ty, own) => ty.is_unbounded() || self.state[*own].unrouted,
            _ => false,
        };
        match (is_erased || old.any(&is_hidden)) && self.state.has(value, Source::is_of_child) {
            true => self.erase(value, &Ty::Layer(Layer::Closures), span),
            false => value.clone(),
        }
    }

    /// Nothing moves a child that is coerced to another type, or other tensors behind a trait that is not `Shardable`.
    fn erase(&mut self, value: &Val, ty: &Ty, span: Span) -> Val {
        if !ty.any(&Ty::is_erased) {
            return value.clone();
        }
        value.map(|leaf, listed| match (leaf, leaf.source()) {
            (Val::Borrow(_), _) => {
                let held = self.state.load(leaf);
                match self.erase(&held, ty, span) {
                    same if same == held => {}
                    child if held.any(&|part| self.state.child(part).is_some()) => return child,
                    hidden => self.overwrite(leaf, hidden, span),
                }
                leaf.clone()
            }
            _ if (self.state.child(leaf)).is_some_and(|(own, _)| ty.any(&|ty| ty == own)) => {
                leaf.clone()
            }
            (_, Some(source)) if self.state.child(leaf).is_some() || ty.any(&Ty::is_unbounded) => {
                leaf.with_source(self.state.unrouted(source))
            }
            // A child that is later put in an empty list of trait objects is unrouted too.
            (Val::Never, _)
                if listed && !self.is_building() && ty.parts().iter().all(Ty::is_erased) =>
            {
                let element = self.source(Kind::Child, "a trait object", span);
                (self.state[element].unrouted, self.state[element].many) = (true, true);
                Val::Object(Ty::Layer(Layer::Closures), element)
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
        let program = self.program;
        let mut each = |types: &[Ty], arguments: Option<&[Ty]>| {
            let types = types
                .iter()
                .map(|ty| arguments.map_or(ty.clone(), |all| ty.with(all)));
            types
                .map(|ty| self.default_of(&ty, depth + 1, span))
                .collect()
        };
        match ty {
            Ty::Unknown | Ty::Parameter(..) => Val::Blank,
            _ if !program.facts(ty).holds_any() => self.state.instance(ty, HOST),
            Ty::Maybe(_) => Val::maybe(Val::Never),
            Ty::Many(kind @ (Collection::List | Collection::Map), _) => {
                Val::Many(*kind, Rc::new(Val::Never))
            }
            Ty::Tuple(members) => Val::Tuple(each(members, None)),
            Ty::Named(id, given) if depth < MAX_NESTING / 2 => {
                match &program.methods(*id, "default")[..] {
                    [] => Val::Record(*id, each(&program.types[*id].fields, Some(given))),
                    own => self.call_any(own, &[], span),
                }
            }
            _ => self.unknown(ty, "a default", span),
        }
    }
}
