//! The program's own code that runs without being named: operators, conversions, `Deref`, `Drop` and formatting.

use super::methods::Invocation;
use super::{Arg, Flow, Val};
use crate::domain::{Cause, Collection, HOST, Key, Kind, Operation};
use crate::ids::FnId;
use crate::ir::{Operator, Span};
use crate::program::Ty;
use crate::report::Purpose;

/// How deep the fields of a struct are searched for types with impls of their own.
const MAX_NESTING: usize = 4;

impl Flow<'_, '_> {
    /// Whether a value may be of a type.
    fn fits(&mut self, value: &Val, ty: &Ty) -> bool {
        match (self.load(value), ty) {
            (Val::Never | Val::Blank, _)
            | (_, Ty::Bounded(_) | Ty::Parameter(..) | Ty::Unknown) => true,
            (Val::Opaque(_) | Val::Object(Ty::Unknown | Ty::Bounded(_), _), _) => true,
            (Val::Tensor(_), Ty::Tensor) | (Val::Device(_), Ty::Device) => true,
            (Val::Many(_, inner), Ty::Many(_, element))
            | (Val::Maybe(inner), Ty::Maybe(element)) => self.fits(&inner, element),
            (Val::Tuple(members), Ty::Tuple(types)) => {
                members.len() == types.len()
                    && members
                        .iter()
                        .zip(&**types)
                        .all(|(member, ty)| self.fits(member, ty))
            }
            (Val::Record(id, _), ty) => ty.candidates().contains(&id),
            (Val::Object(own, _), ty) => {
                own == *ty
                    || own
                        .candidates()
                        .iter()
                        .any(|id| ty.candidates().contains(id))
            }
            (Val::Callable(_), ty) => ty.is_erased() || matches!(ty, Ty::Function(_)),
            (value, ty) => {
                value.is_scalar()
                    && ty.candidates().is_empty()
                    && !self.program.facts(ty).holds_any()
            }
        }
    }

    /// Those of the functions that could be called with these operands, the receiver first.
    fn fitting(&mut self, functions: &[FnId], operands: &[Arg]) -> Vec<FnId> {
        let program = self.program;
        let fits = |function: &FnId| {
            let receiver = program
                .is_method(*function)
                .then(|| program.target(*function));
            let types: Vec<_> = receiver
                .into_iter()
                .chain(&program.signature(*function).parameters)
                .collect();
            types.len() == operands.len()
                && operands
                    .iter()
                    .zip(types)
                    .all(|(operand, ty)| self.fits(&operand.value, ty))
        };
        functions.iter().copied().filter(fits).collect()
    }

    /// The program's impls of a method of another crate's trait that fit these operands.
    pub(super) fn own_impls(&mut self, method: &str, operands: &[Arg]) -> Vec<FnId> {
        self.fitting(self.program.implicit(method), operands)
    }

    /// The program's methods for types of other crates, or for all types, that a call may mean.
    pub(super) fn extensions(&mut self, this: &Val, call: &Invocation) -> Vec<FnId> {
        let program = self.program;
        let fits = |function: &FnId| {
            program.is_method(*function)
                && program.functions[*function].def.parameters.len() == call.arguments.len()
                && !matches!(this, Val::Opaque(_))
                && self.fits(this, program.target(*function))
        };
        program
            .extensions(call.name)
            .iter()
            .copied()
            .filter(fits)
            .collect()
    }

    /// Runs one of `own`, or else `otherwise`.
    pub(super) fn own_or(
        &mut self,
        own: &[FnId],
        operands: &[Arg],
        span: Span,
        otherwise: &Val,
    ) -> Val {
        self.choose(0..own.len() + 1, |flow, at| {
            own.get(at).map_or_else(
                || otherwise.clone(),
                |function| flow.call_function(*function, operands, span),
            )
        })
    }

    pub(super) fn arithmetic(&mut self, operator: Operator, operands: &[Arg], span: Span) -> Val {
        if !operands.iter().any(|operand| self.carries(&operand.value)) {
            return Val::Plain;
        }
        let given = if operator.method == "neg" {
            &operands[..1]
        } else {
            operands
        };
        let has_own = given.iter().any(|operand| {
            matches!(
                self.load(&operand.value),
                Val::Record(..) | Val::Object(Ty::Named(..) | Ty::Twins(_), _)
            )
        });
        let own = if has_own {
            self.own_impls(operator.method, given)
        } else {
            Vec::new()
        };
        if !own.is_empty() {
            return self.call_any(&own, given, span);
        }
        let purpose = if operator.sign == "+" {
            Purpose::Sum
        } else {
            Purpose::Other
        };
        self.compute(operator.sign, purpose, operands, span)
    }

    /// `into` or `try_into`, whose target is not known here.
    pub(super) fn convert(&mut self, from: &Arg, is_fallible: bool, span: Span) -> Val {
        let (operands, sources) = (std::slice::from_ref(from), self.sources_of(&from.value));
        let methods = ["from", "into", "try_from", "try_into"]
            .into_iter()
            .take(if is_fallible { 4 } else { 2 });
        let mut own: Vec<_> = methods
            .flat_map(|method| self.own_impls(method, operands))
            .collect();
        own.retain(|function| {
            !sources.is_empty()
                || self
                    .program
                    .facts(&self.program.signature(*function).output)
                    .tensors
        });
        let is_own = matches!(
            from.value,
            Val::Record(..) | Val::Object(..) | Val::Opaque(_)
        );
        let kept = match &from.value {
            _ if own.is_empty() && !is_own && !self.sources.agree(&sources) => {
                self.unknown_call("a conversion", operands, span)
            }
            // candle makes a tensor of numbers that way.
            _ if is_fallible && sources.is_empty() && !is_own => Val::Opaque(HOST),
            plain if plain.is_scalar() => Val::Blank,
            value => value.clone(),
        };
        let kept = if is_fallible { Val::maybe(kept) } else { kept };
        self.own_or(&own, operands, span, &kept)
    }

    /// `==` and its like. Tensors have none, so only the program's own impls, or unknown ones, can join.
    pub(super) fn compare(&mut self, left: &Arg, right: &Arg, span: Span) -> Val {
        if !self.carries(&left.value) && !self.carries(&right.value) {
            return Val::Plain;
        }
        let (lefts, rights) = (
            self.parts_with_impls(left, 0),
            self.parts_with_impls(right, 0),
        );
        for pair in lefts.iter().flat_map(|left| {
            rights
                .iter()
                .map(move |right| [left.clone(), right.clone()])
        }) {
            let is_unknown = |operand: &Arg| {
                matches!(operand.value, Val::Opaque(_) | Val::Object(Ty::Foreign, _))
            };
            if pair.iter().all(is_unknown) {
                self.join(Operation::new("a comparison", Cause::Unknown), &pair, span);
                continue;
            }
            for method in ["eq", "ne", "partial_cmp", "cmp"]
                .into_iter()
                .filter(|_| !pair.iter().any(is_unknown))
            {
                let own = self.own_impls(method, &pair);
                self.own_or(&own, &pair, span, &Val::Plain);
            }
        }
        Val::Plain
    }

    pub(super) fn print(&mut self, operands: &[Arg], span: Span) -> Val {
        operands.iter().for_each(|operand| {
            self.run_on_parts("fmt", operand, &[Arg::new(Val::Plain, span)], span)
        });
        Val::Plain
    }

    /// Runs the `Drop` of a value. It is not known where that happens, so it is tried where a struct is made and where
    /// a variable ends.
    pub(super) fn dispose(&mut self, value: Val, span: Span) {
        if matches!(value, Val::Record(..)) && self.live {
            self.run_on_parts("drop", &Arg::new(value, span), &[], span);
        }
    }

    /// Runs the program's impls of `method` on each struct in a value. A child's are analysed with the child.
    fn run_on_parts(&mut self, method: &str, whole: &Arg, arguments: &[Arg], span: Span) {
        let holds_any = |function: &FnId| {
            self.program
                .facts(self.program.target(*function))
                .holds_any()
        };
        if whole.value.is_scalar() || !self.program.implicit(method).iter().any(holds_any) {
            return;
        }
        for part in self.parts_with_impls(whole, 0) {
            let is_own = match part.value {
                Val::Object(Ty::Named(..) | Ty::Twins(_), source) => {
                    self.kind(source) != Kind::Child
                }
                ref other => matches!(other, Val::Record(..)),
            };
            let operands = [&[part], arguments].concat();
            let mut own = if is_own {
                self.own_impls(method, &operands)
            } else {
                Vec::new()
            };
            own.retain(|function| self.running.iter().all(|(running, _)| running != function));
            self.own_or(&own, &operands, span, &Val::Plain);
        }
    }

    /// A value, and each in it, that holds tensors and is not a mere container.
    fn parts_with_impls(&mut self, whole: &Arg, depth: usize) -> Vec<Arg> {
        let value = self.load(&whole.value);
        if depth > MAX_NESTING || !self.carries(&value) {
            return Vec::new();
        }
        let inner = match &value {
            Val::Many(_, element) => vec![self.pick_any(element)],
            Val::Object(_, source) if self.kind(*source) != Kind::Child => self
                .expand(&value)
                .map_or(Vec::new(), |record| record.parts().to_vec()),
            other => other.parts().to_vec(),
        };
        let mut found: Vec<_> = inner
            .into_iter()
            .flat_map(|part| self.parts_with_impls(&Arg::new(part, whole.span), depth + 1))
            .collect();
        found.extend(
            (!matches!(value, Val::Many(..) | Val::Maybe(_) | Val::Tuple(_)))
                .then(|| Arg::new(value, whole.span)),
        );
        found
    }

    /// What a value dereferences to, if it is a lazy cell, has a `Deref` of its own, or has a bound that tells.
    pub(super) fn dereferenced(&mut self, place: &Val, span: Span) -> Option<Val> {
        let value = self.load(place);
        match &value {
            Val::Many(Collection::Cell, _) => Some(self.opened(&value)),
            Val::Object(ty @ Ty::Bounded(bounds), source) => Some(self.remembered(
                (ty, *source),
                Key::Member(0),
                bounds.gives.as_ref()?,
                |_| {},
            )),
            Val::Object(Ty::Named(..), source) if self.kind(*source) == Kind::Child => None,
            Val::Record(..) | Val::Object(Ty::Named(..), _) => self.call_implicit(
                ["deref_mut", "deref"],
                &[Arg::new(place.clone(), span)],
                span,
            ),
            _ => None,
        }
    }

    /// Calls the first of these methods that the program implements for the operands.
    pub(super) fn call_implicit(
        &mut self,
        methods: [&str; 2],
        operands: &[Arg],
        span: Span,
    ) -> Option<Val> {
        let own = methods
            .into_iter()
            .map(|method| self.own_impls(method, operands))
            .find(|own| !own.is_empty())?;
        Some(self.call_any(&own, operands, span))
    }
}
