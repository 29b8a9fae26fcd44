//! Code that runs without being named: operators, comparisons, formatting, `Drop` and `Deref`.
//!
//! The program's own impls of operators, comparisons and formatting count as unknown code.

use super::{Arg, Flow, Val};
use crate::domain::{Collection, Key, Kind, Language};
use crate::ids::{FnId, TypeId};
use crate::ir::Span;
use crate::program::Ty;
use crate::report::Purpose;

impl Flow<'_, '_> {
    /// The methods of this name that a value has, if it is of one of the program's types.
    pub(super) fn own_methods(&self, value: &Val, name: &str) -> Vec<FnId> {
        match value {
            Val::Record(id, _) => self.program.methods(*id, name),
            Val::Object(ty, _) => self.program.targets(ty, name),
            _ => Vec::new(),
        }
    }

    fn is_own(&mut self, operand: &Arg) -> bool {
        matches!(
            self.state.load(&operand.value),
            Val::Record(..) | Val::Object(Ty::Named(..) | Ty::Twins(_), _)
        )
    }

    pub(super) fn arithmetic(&mut self, sign: &str, operands: &[Arg], span: Span) -> Val {
        if !operands
            .iter()
            .any(|operand| self.state.carries(&operand.value))
        {
            return Val::Plain;
        }
        if operands.iter().any(|operand| self.is_own(operand)) {
            return self.unknown_call(&format!("`{sign}`"), operands, span);
        }
        match sign {
            "!" => Val::Plain,
            "+" => self.compute("+", Purpose::Sum, operands, span),
            sign => self.compute(sign, Purpose::Other, operands, span),
        }
    }

    /// `==` and its like. Tensors have none, so values that hold tensors are compared by other code.
    pub(super) fn compare(&mut self, sides: &[Arg], span: Span) -> Val {
        if sides.iter().all(|side| self.state.carries(&side.value))
            || sides.iter().any(|side| self.is_own(side))
        {
            self.join_unknown("a comparison", sides, span);
        }
        Val::Plain
    }

    /// Gives each struct in the operands to its own `fmt` or `drop`, if it or a part of it has one.
    pub(super) fn give_to_impls(&mut self, method: &str, operands: &[Arg], span: Span) -> Val {
        let program = self.program;
        let has_impl = |id: &TypeId| {
            program.types[*id].facts.tensors && !program.methods(*id, method).is_empty()
        };
        for operand in operands {
            let mut parts = Vec::new();
            self.state.load(&operand.value).each(&mut |part| {
                // The impls of a child and of a split type are analysed with their other methods.
                let is_given = match part {
                    Val::Record(id, _) => has_impl(id) && !program.is_split(*id),
                    Val::Object(ty, source) if self.state[*source].kind != Kind::Child => {
                        program.inside(program.named_in(ty)).iter().any(has_impl)
                    }
                    _ => false,
                };
                parts.extend(is_given.then(|| part.at(operand.span)));
            });
            for part in parts {
                self.join_unknown(method, &[part], span);
            }
        }
        Val::Plain
    }

    /// Runs a struct's `Drop`. Where that happens is not followed, so it is tried at each change of the struct.
    pub(super) fn dispose(&mut self, record: &Val, span: Span) {
        let mut own = self.own_methods(record, "drop");
        own.retain(|function| !self.stack.is_running(*function));
        if !own.is_empty() {
            self.call_any(&own, &[record.at(span)], span);
        }
    }

    /// What a value dereferences to, if it is a lazy cell, has a `Deref` of its own, or has a bound that tells.
    pub(super) fn dereferenced(&mut self, place: &Val, span: Span) -> Option<Val> {
        match &self.state.load(place) {
            cell @ Val::Many(Collection::Cell, _) => Some(self.state.opened(cell)),
            Val::Object(ty @ Ty::Bounded(bounds), source) => Some(self.state.remembered(
                (ty, *source),
                Key::Member(0),
                bounds.gives.as_ref()?,
                |_| {},
            )),
            Val::Object(_, source) if self.state[*source].kind == Kind::Child => None,
            value => {
                let both = ["deref_mut", "deref"].map(|name| self.own_methods(value, name));
                let own = both.iter().find(|own| !own.is_empty())?;
                Some(self.call_any(own, &[place.at(span)], span))
            }
        }
    }
}
