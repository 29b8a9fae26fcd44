//! The one rule for code that is not followed: it may combine all that it is given, may change what it borrows, may
//! call its closures with anything, and gives tensors that may be anywhere.

use std::rc::Rc;

use super::stack::Callable;
use super::{Arg, Event, Flow, Val};
use crate::domain::{Kind, Language};
use crate::ids::{CallableId, Src};
use crate::ir::{self, Expr, ExprKind, Span};
use crate::library;
use crate::program::{Def, Ty};

impl<'p> Flow<'_, 'p> {
    /// A value of a type, that has nothing to do with any other.
    pub(super) fn unknown(&mut self, ty: &Ty, label: &str, span: Span) -> Val {
        let source = self.source(Kind::Unknown, label, span);
        self.state.instance(ty, source)
    }

    /// The same, when nothing is known of its type either.
    pub(super) fn opaque(&mut self, label: &str, span: Span) -> Val {
        Val::Opaque(self.source(Kind::Unknown, label, span))
    }

    pub(super) fn unknown_call(&mut self, name: &str, arguments: &[Arg], span: Span) -> Val {
        let (mut operands, given) = (arguments.to_vec(), self.state.sources_in(arguments));
        let mut is_news = given.len() > 1;
        for operand in &mut operands {
            let held = self.state.load(&operand.value);
            // A call on a single value that is already unknown is not worth reporting again.
            is_news |= !matches!(held, Val::Opaque(_)) && self.state.carries(&held);
            if held.has_callable() {
                operand.value = match (self.call_back_given(&held, &given, span), held) {
                    (results, Val::Callable(_)) => results,
                    (results, held) => Val::pair(held, results),
                };
            }
        }
        if is_news {
            self.tell(Event::Unknown(name), span);
        }
        let input = self.join_unknown(name, &operands, span);
        let (all, floor) = (self.state.sources_in(&operands), self.state.next());
        if !given.is_empty() {
            self.disturb(arguments, &[], span);
        }
        let result = self.source(Kind::Unknown, name, span);
        // Code that is given nothing that a plan moves gives the same result under every plan.
        let is_fixed = self.state.are_fixed(&all);
        (floor.index()..=result.index())
            .for_each(|new| self.state[Src::new(new)].is_fixed |= is_fixed);
        if let Some(input) = input {
            let (projected, unplaced) = (self.state[input].projected, self.state[input].unplaced);
            let new = &mut self.state[result];
            (new.inputs, new.projected, new.unplaced) = (vec![input], projected, unplaced);
        }
        Val::Opaque(result)
    }

    /// A macro may also leave the function, so nothing after it can be proven to happen.
    pub(super) fn unknown_macro(&mut self, name: &str, mentioned: &[Arg], span: Span) -> Val {
        self.tell(Event::MayLeave, span);
        self.unknown_call(name, mentioned, span)
    }

    /// The closures and the program's functions in a value, each with its number of parameters.
    pub(super) fn callbacks(&self, value: &Val) -> Vec<(CallableId, usize)> {
        let mut found = Vec::new();
        let arity = |id: &CallableId| match &self.stack.callables[*id] {
            Callable::Closure(closure, _) => Some((*id, closure.parameters.len())),
            Callable::Path(_, Def::Function(function)) => {
                let count = self.program.functions[*function].def.parameters.len();
                Some((*id, count + usize::from(self.program.is_method(*function))))
            }
            Callable::Path(..) => None,
        };
        value.each(&mut |part| {
            if let Val::Callable(choices) = part {
                found.extend(choices.iter().filter_map(arity));
            }
        });
        found
    }

    /// Calls every closure in a value, any number of times and with anything. Gives what they return.
    pub(super) fn call_back(&mut self, value: &Val, span: Span) -> Val {
        self.call_back_with(value, span, |flow, _| {
            flow.opaque("a closure's argument", span)
        })
    }

    /// Like `call_back`, when the calling code has only the `given` sources and the closures' results to pass.
    fn call_back_given(&mut self, value: &Val, given: &[Src], span: Span) -> Val {
        if self.state.are_fixed(given) {
            let unplaced = given.iter().find_map(|source| self.state[*source].unplaced);
            let results = self.call_back_with(value, span, |flow, _| {
                let argument = flow.source(Kind::Unknown, "a closure's argument", span);
                (flow.state[argument].is_fixed, flow.state[argument].unplaced) = (true, unplaced);
                Val::Opaque(argument)
            });
            if !self.state.has(&results, |source| !source.is_fixed) {
                return results;
            }
        }
        self.call_back(value, span)
    }

    /// The same, with the value that `argument` gives for each position.
    pub(super) fn call_back_with(
        &mut self,
        value: &Val,
        span: Span,
        mut argument: impl FnMut(&mut Self, usize) -> Val,
    ) -> Val {
        let (mut results, outer) = (Val::Never, self.stack.is_deferred);
        for (id, count) in self.callbacks(value) {
            let borrows =
                matches!(self.stack.callables[id], Callable::Closure(own, _) if own.borrows());
            self.stack.is_deferred = outer || !borrows;
            let result = self.map_items(&Val::Plain, |flow, _| {
                let values: Vec<_> = (0..count).map(|at| argument(flow, at)).collect();
                flow.call_with(&Val::Callable(Rc::new([id])).at(span), values)
            });
            let result = self.state.pick_any(&result);
            results = self.state.both(&results, &result);
        }
        self.stack.is_deferred = outer;
        results
    }

    /// A borrow of each variable or field in an expression.
    pub(super) fn mentioned(&mut self, expr: &'p Expr) -> Vec<Arg> {
        match expr.kind {
            ExprKind::Local(_) | ExprKind::Field(..) => vec![self.place(expr).at(expr.span)],
            _ => (expr.parts().into_iter())
                .flat_map(|part| self.mentioned(part))
                .collect(),
        }
    }

    /// What a static or a constant of an unseen crate holds. Ask only where it is borrowed or used as a place: a tensor
    /// cannot be a constant, so any other use is of a number.
    pub(super) fn foreign_static(&mut self, path: &'p ir::Path, span: Span) -> Option<Val> {
        let (name, is_static) = (path.last(), !path.last().contains(char::is_lowercase));
        let is_unseen = |def: &Def| match *def {
            Def::Foreign {
                krate: "",
                owner,
                name,
            } => {
                owner.is_empty() && !library::is_prelude(name) && library::class("", name).is_none()
            }
            // What belongs to a type is a constant, and never a static.
            Def::Foreign { owner, .. } if is_static && owner.starts_with(char::is_uppercase) => {
                false
            }
            Def::Foreign { krate, owner, .. } => {
                !library::is_known(krate) && !library::is_primitive(owner)
            }
            _ => matches!(def, Def::Missing),
        };
        if !name.starts_with(char::is_uppercase) || !self.meanings(path).iter().any(is_unseen) {
            return None;
        }
        let source = self.source(Kind::Unknown, &format!("`{name}`"), span);
        // A variant or a unit struct is unknown too, but is no global.
        self.state[source].unplaced = is_static.then_some(source);
        Some(Val::Opaque(source))
    }

    /// Forgets where the tensors are in whatever a callee was allowed to change. `types` are its parameters'.
    pub(super) fn disturb(&mut self, arguments: &[Arg], types: &[Ty], span: Span) {
        let is_empty = |part: &Val| matches!(part, Val::Never | Val::Blank);
        for (at, argument) in arguments.iter().enumerate() {
            argument.value.each(&mut |borrow| {
                let Val::Borrow(_) = borrow else { return };
                let old = self.state.load(borrow);
                let new = match types.get(at).filter(|_| *borrow == argument.value) {
                    Some(ty) if old.any(&is_empty) && !ty.any(&Ty::is_erased) => {
                        let source = self.source(Kind::Stored, "changed state", span);
                        self.state[source].is_guess = true;
                        self.state.instance(ty, source)
                    }
                    _ => self.state.disturbed(&old, false, self.stack.locate(span)),
                };
                if new != old {
                    self.overwrite(borrow, new, span);
                }
            });
        }
    }
}
