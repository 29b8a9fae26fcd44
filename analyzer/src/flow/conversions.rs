//! The program's conversions and its methods for other crates' types, which are chosen by the types that they take.

use super::methods::Invocation;
use super::{Arg, Flow, Val};
use crate::domain::{HOST, Language};
use crate::ids::FnId;
use crate::ir::Span;
use crate::program::Ty;

impl Flow<'_, '_> {
    /// Whether a value may be of a type.
    fn fits(&mut self, value: &Val, ty: &Ty) -> bool {
        let is_named = |id| ty.candidates().contains(&id);
        match (self.state.load(value), ty) {
            (
                Val::Never
                | Val::Blank
                | Val::Opaque(_)
                | Val::Object(Ty::Unknown | Ty::Bounded(_), _),
                _,
            )
            | (_, Ty::Bounded(_) | Ty::Parameter(..) | Ty::Unknown)
            | (Val::Tensor(_), Ty::Tensor)
            | (Val::Device(_), Ty::Device)
            | (Val::Tuple(_), Ty::Tuple(_)) => true,
            (Val::Many(_, inner), Ty::Many(_, element))
            | (Val::Maybe(inner), Ty::Maybe(element)) => self.fits(&inner, element),
            (Val::Record(id, _), _) => is_named(id),
            (Val::Object(own, _), _) => own == *ty || own.candidates().into_iter().any(is_named),
            (Val::Callable(_), _) => ty.is_erased() || matches!(ty, Ty::Function(_)),
            (value, _) => {
                value.is_scalar()
                    && ty.candidates().is_empty()
                    && !self.program.facts(ty).holds_any()
            }
        }
    }

    /// The program's methods for types of other crates, or for all types, that a call may mean.
    pub(super) fn extensions(&mut self, this: &Val, call: &Invocation) -> Vec<FnId> {
        let program = self.program;
        let mut found = program.extensions(call.name).to_vec();
        found.retain(|function| {
            program.is_method(*function)
                && program.functions[*function].def.parameters.len() == call.arguments.len()
                && !matches!(this, Val::Opaque(_))
                && self.fits(this, program.target(*function))
        });
        found
    }

    /// `into` or `try_into`, whose target is not known here. So each of the program's conversions that fits may run.
    pub(super) fn convert(&mut self, from: &Arg, is_fallible: bool, span: Span) -> Val {
        let (program, operands) = (self.program, std::slice::from_ref(from));
        let sources = self.state.sources_of(&from.value);
        let methods = ["from", "into", "try_from", "try_into"];
        let methods = methods[..if is_fallible { 4 } else { 2 }].iter();
        let mut own: Vec<_> = methods
            .flat_map(|name| program.implicit(name))
            .copied()
            .collect();
        own.retain(|function| {
            let signature = program.signature(*function);
            (!sources.is_empty() || program.facts(&signature.output).tensors)
                && self.fits(
                    &from.value,
                    signature
                        .parameters
                        .first()
                        .unwrap_or(program.target(*function)),
                )
        });
        let is_own = matches!(
            from.value,
            Val::Record(..) | Val::Object(..) | Val::Opaque(_)
        );
        let kept = match &from.value {
            _ if own.is_empty() && !is_own && !self.state.agree(&sources) => {
                self.unknown_call("a conversion", operands, span)
            }
            // candle makes a tensor of numbers that way.
            _ if is_fallible && sources.is_empty() && !is_own => {
                Val::Opaque(self.state.vary(HOST, |made| made.is_guess = true))
            }
            plain if plain.is_scalar() => Val::Blank,
            value => value.clone(),
        };
        let kept = if is_fallible { Val::maybe(kept) } else { kept };
        self.own_or(&own, operands, kept, span)
    }

    /// Runs one of `own`, or else gives `otherwise`.
    pub(super) fn own_or(
        &mut self,
        own: &[FnId],
        given: &[Arg],
        otherwise: Val,
        span: Span,
    ) -> Val {
        match own {
            [] => otherwise,
            _ => self.perhaps(otherwise, |flow| flow.call_any(own, given, span)),
        }
    }
}
