//! Stands in for code that cannot be seen.

use std::rc::Rc;

use super::closures::Callable;
use super::{Arg, Event, Flow, Val};
use crate::domain::{Cause, Kind, Operation, Source};
use crate::ids::{CallableId, Src};
use crate::ir::{self, Expr, ExprKind, Span};
use crate::library;
use crate::program::{Def, Ty};

impl<'p> Flow<'_, 'p> {
    /// The closures and the program's functions in a value, each with its number of parameters.
    pub(super) fn callbacks(&self, value: &Val) -> Vec<(CallableId, usize)> {
        let mut found = Vec::new();
        value.each(&mut |part| {
            let Val::Callable(choices) = part else { return };
            found.extend(choices.iter().filter_map(|id| match &self.callables[*id] {
                Callable::Closure(closure, _) => Some((*id, closure.parameters.len())),
                Callable::Path(_, Def::Function(function)) => Some((
                    *id,
                    self.program.functions[*function].def.parameters.len()
                        + usize::from(self.program.is_method(*function)),
                )),
                Callable::Path(..) => None,
            }));
        });
        found
    }

    /// Calls every closure in a value, any number of times and with anything. Gives what they return.
    pub(super) fn call_back(&mut self, value: &Val, span: Span) -> Val {
        self.call_back_with(value, span, |flow, _| {
            flow.unknown("a closure's argument", span)
        })
    }

    /// Like `call_back`, when the calling code has only the `given` sources and the closures' results to pass.
    fn call_back_given(&mut self, value: &Val, given: &[Src], span: Span) -> Val {
        let are_fixed = |flow: &Self, sources: &[Src]| {
            sources
                .iter()
                .all(|source| !flow.sources.depends_on_plan(*source))
        };
        if are_fixed(self, given) {
            let unplaced = given
                .iter()
                .find_map(|source| self.sources[*source].unplaced);
            let results = self.call_back_with(value, span, |flow, _| {
                flow.opaque(Source {
                    is_fixed: true,
                    unplaced,
                    ..Source::new(
                        Kind::Unknown,
                        "a closure's argument".into(),
                        flow.locate(span),
                    )
                })
            });
            let returned = self.sources_of(&results);
            if are_fixed(self, &returned) {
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
        let mut results = Val::Never;
        for (id, count) in self.callbacks(value) {
            let outer = self.is_deferred;
            self.is_deferred |=
                !matches!(self.callables[id], Callable::Closure(closure, _) if closure.borrows());
            let result = self.map_items(&Val::Plain, |flow, _| {
                let values: Vec<_> = (0..count).map(|at| argument(flow, at)).collect();
                flow.call_with(&Arg::new(Val::Callable(Rc::new([id])), span), values)
            });
            self.is_deferred = outer;
            let result = self.pick_any(&result);
            results = self.both(&results, &result);
        }
        results
    }

    /// Code that cannot be seen may combine all that it is given, and may return anything.
    pub(super) fn unknown_call(&mut self, name: &str, arguments: &[Arg], span: Span) -> Val {
        let mut operands = arguments.to_vec();
        let given = self.sources_in(arguments);
        let mut is_news = given.len() > 1;
        for operand in &mut operands {
            let held = self.load(&operand.value);
            // A call on a single value that is already unknown is not worth reporting again.
            is_news |= !matches!(held, Val::Opaque(_)) && self.carries(&held);
            if held.has_callable() {
                let results = self.call_back_given(&held, &given, span);
                operand.value = if matches!(held, Val::Callable(_)) {
                    results
                } else {
                    Val::pair(held, results)
                };
            }
        }
        if is_news {
            self.tell(Event::Unknown(name), span);
        }
        let input = self.join(Operation::new(name, Cause::Unknown), &operands, span);
        let all = self.sources_in(&operands);
        let is_fixed = all
            .iter()
            .all(|source| !self.sources.depends_on_plan(*source));
        if !given.is_empty() {
            let floor = self.sources.next();
            self.disturb(arguments, &[], span);
            (floor.index()..self.sources.next().index())
                .for_each(|new| self.sources[Src::new(new)].is_fixed |= is_fixed);
        }
        self.opaque(Source {
            is_fixed,
            inputs: input.into_iter().collect(),
            projected: input.is_some_and(|input| self.sources[input].projected),
            unplaced: input.and_then(|input| self.sources[input].unplaced),
            ..Source::new(Kind::Unknown, name.into(), self.locate(span))
        })
    }

    /// A macro may also leave the function, so nothing after it can be proven to happen.
    pub(super) fn unknown_macro(&mut self, name: &str, mentioned: &[Arg], span: Span) -> Val {
        self.tell(Event::MayLeave, span);
        self.unknown_call(name, mentioned, span)
    }

    /// A borrow of each variable in an expression.
    pub(super) fn mentioned(&mut self, expr: &'p Expr) -> Vec<Arg> {
        let mut found = Vec::new();
        expr.any(&mut |part| {
            found.extend(
                matches!(part.kind, ExprKind::Local(_))
                    .then(|| Arg::new(self.place(part), part.span)),
            );
            false
        });
        found
    }

    /// What a static or a constant of an unseen crate holds. Ask only where it is borrowed or used as a place: a tensor
    /// cannot be a constant, so any other use is of a number.
    pub(super) fn foreign_static(&mut self, path: &'p ir::Path, span: Span) -> Option<Val> {
        let is_unseen = |def: &Def| match def {
            Def::Foreign {
                krate: "",
                owner,
                name,
            } => {
                owner.is_empty() && !library::is_prelude(name) && library::class("", name).is_none()
            }
            Def::Foreign { krate, owner, name } => {
                // What belongs to a type is a constant, and never a static.
                let is_constant =
                    owner.starts_with(char::is_uppercase) && !name.contains(char::is_lowercase);
                !(library::is_known(krate) || library::is_primitive(owner) || is_constant)
            }
            other => matches!(other, Def::Missing),
        };
        if !path.last().starts_with(char::is_uppercase)
            || !self.meanings(path).iter().any(is_unseen)
        {
            return None;
        }
        let value = self.unknown(&format!("`{}`", path.last()), span);
        // A variant or a unit struct is unknown too, but is no global.
        if let Some(source) = value
            .source()
            .filter(|_| !path.last().contains(char::is_lowercase))
        {
            self.sources[source].unplaced = Some(source);
        }
        Some(value)
    }

    /// Forgets where the tensors are in whatever a callee was allowed to change. `types` are its parameters'.
    pub(super) fn disturb(&mut self, arguments: &[Arg], types: &[Ty], span: Span) {
        for (at, argument) in arguments.iter().enumerate() {
            let mut borrows = Vec::new();
            argument.value.each(&mut |part| {
                borrows.extend(matches!(part, Val::Borrow(_)).then(|| part.clone()))
            });
            for borrow in borrows {
                let old = self.load(&borrow);
                let declared = types.get(at).filter(|_| borrow == argument.value);
                let new = match declared {
                    Some(ty)
                        if old.any(&|part| matches!(part, Val::Never | Val::Blank))
                            && !ty.any(&Ty::is_erased) =>
                    {
                        let source = self.source(Kind::Stored, "changed state".into(), span);
                        self.sources[source].is_guess = true;
                        self.instance(ty, source)
                    }
                    _ => self.disturbed(&old, false, span),
                };
                if new != old {
                    self.overwrite(&borrow, new, span);
                }
            }
        }
    }

    /// A value of the same shape, whose tensors may be anywhere. It is `listed` if it stands for many.
    pub(super) fn disturbed(&mut self, value: &Val, listed: bool, span: Span) -> Val {
        value.map(listed, &mut |leaf, many| match (leaf, leaf.source()) {
            (Val::Object(ty, _), _) if !self.program.facts(ty).holds_any() => leaf.clone(),
            (Val::Object(ty, source), _)
                if self.kind(*source) == Kind::Child && self.is_uniform(ty, *source) =>
            {
                leaf.clone()
            }
            (_, Some(old)) => leaf.from(self.sources.add(Source {
                many,
                uniform: false,
                is_fixed: false,
                is_guess: true,
                ..self.sources[old].clone()
            })),
            (Val::Never | Val::Blank, _) => self.opaque(Source {
                many,
                ..Source::new(Kind::Unknown, "changed state".into(), self.locate(span))
            }),
            (Val::Integer(_) | Val::Scalar(_), _) => Val::Plain,
            _ => leaf.clone(),
        })
    }
}
