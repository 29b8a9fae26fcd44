//! Methods of tensors, of devices, of builders and of layers that are not children.

use std::rc::Rc;

use super::methods::Invocation;
use super::{Arg, Event, Flow, Val};
use crate::domain::{HOST, Kind, Operation, Source};
use crate::ids::Src;
use crate::ir::Span;
use crate::library::{self, Effect, Layer, Output};
use crate::program::Ty;
use crate::report::Purpose;
use crate::routing::Route;

impl Flow<'_, '_> {
    /// An operation of candle, which needs its operands on one device and leaves its result there.
    pub(super) fn compute(
        &mut self,
        name: &str,
        purpose: Purpose,
        operands: &[Arg],
        span: Span,
    ) -> Val {
        let source = self.join(Operation::computing(name, purpose), operands, span);
        let is_data = operands.iter().all(|operand| operand.value.is_scalar());
        let source = source.or(is_data.then_some(HOST));
        if library::draws(name) {
            self.tell(Event::Draws(source.as_slice()), span);
        }
        Val::maybe(source.map_or(Val::Never, |source| Val::Tensor(self.computed(source))))
    }

    /// The source of a new tensor on the device of `source`.
    pub(super) fn computed(&mut self, source: Src) -> Src {
        match self.sources[source].is_given() {
            true => self.sources.vary(source, |new| new.kind = Kind::Output),
            false => source,
        }
    }

    pub(super) fn tensor_method(
        &mut self,
        effect: Effect,
        source: Src,
        call: &Invocation,
    ) -> Option<Val> {
        let (this, name, span) = (Val::Tensor(source), call.name, call.span);
        let receiver = [Arg::new(this.clone(), call.receiver.span)];
        let unary = |flow: &mut Self| flow.compute(name, Purpose::Other, &receiver, span);
        let view = |flow: &mut Self| {
            let source = flow.join(Operation::computing(name, Purpose::Other), &receiver, span);
            Val::Tensor(source.unwrap_or(HOST))
        };
        Some(match (effect, call.arguments) {
            (Effect::GivesDevice, []) => Val::Device(self.device_of(source)),
            (Effect::Bridges, [_]) => self.bridge(&this, call)?,
            (Effect::Applies(method), [module, rest @ ..]) => {
                let arguments = [&receiver, rest].concat();
                let route = matches!(call.route, Some(Route::Apply | Route::ApplyEither))
                    .then_some(Route::Call);
                match self.load(&module.value) {
                    Val::Callable(_) | Val::Object(Ty::Function(_), _) => {
                        self.call(module, &receiver, span)
                    }
                    _ => self.invoke(&Invocation {
                        route,
                        ..Invocation::unrouted(module, method, &arguments, span)
                    }),
                }
            }
            // No other method of a tensor takes a closure.
            _ if call
                .arguments
                .iter()
                .any(|argument| argument.value.has_callable()) =>
            {
                return None;
            }
            (
                Effect::Downloads
                | Effect::Views
                | Effect::Chunks
                | Effect::Unary
                | Effect::UnaryPair,
                _,
            ) if call
                .arguments
                .iter()
                .any(|argument| matches!(self.load(&argument.value), Val::Tensor(_))) =>
            {
                return None;
            }
            (Effect::Downloads, _) => {
                view(self);
                Val::Plain
            }
            (Effect::Indexes, [index]) if self.carries(&index.value) => {
                if call.route != Some(Route::Call) || !call.unmoved.is_empty() {
                    return Some(self.compute(name, Purpose::Other, &call.operands(&this), span));
                }
                let sources = self.sources_in(&call.operands(&this));
                self.tell(Event::Uses(&sources), span);
                if !self.sources.agree(&sources) {
                    self.tell(Event::Routes, span);
                }
                unary(self)
            }
            (Effect::Views | Effect::Indexes, _) => Val::maybe(view(self)),
            (Effect::Chunks, _) => Val::maybe(Val::list(view(self))),
            (Effect::Unary, _) => unary(self),
            (Effect::UnaryPair, _) => {
                let result = unary(self);
                Val::maybe(Val::pair(self.inside_of(&result), self.inside_of(&result)))
            }
            (Effect::Joins(purpose), _) => {
                let result = self.compute(name, purpose, &call.operands(&this), span);
                if purpose != Purpose::Write {
                    return Some(result);
                }
                self.note_write(source, span);
                Val::Plain
            }
            _ => return None,
        })
    }

    /// The device of a tensor. What is made on it is no weight, whatever the tensor is.
    fn device_of(&mut self, source: Src) -> Src {
        match self.kind(source) {
            Kind::Weight => self.sources.vary(source, |device| {
                (device.kind, device.inputs) = (Kind::StoredDevice, vec![source])
            }),
            _ => self.computed(source),
        }
    }

    /// `x.to_device(device)`
    pub(super) fn bridge(&mut self, moved: &Val, call: &Invocation) -> Option<Val> {
        let (target, inputs) = (
            self.load(&call.arguments.first()?.value),
            self.sources_of(moved),
        );
        let target = self.opened(&target);
        let Some(target) = self.sources_of(&target).first().copied() else {
            return (target == Val::Never).then_some(Val::Never);
        };
        self.tell(Event::Uses(&inputs), call.span);
        let is_ordered = call.route == Some(Route::Bridge);
        self.tell(
            Event::Bridges {
                inputs: &inputs,
                target,
                is_ordered,
            },
            call.span,
        );
        let bridged = Source {
            kind: Kind::Bridged,
            location: self.own_location(call.span),
            projected: inputs.iter().any(|input| self.sources[*input].projected),
            inputs,
            ..self.sources[target].clone()
        };
        Some(Val::maybe(Val::Tensor(self.sources.alias(bridged, target))))
    }

    pub(super) fn device_method(&mut self, effect: Effect, call: &Invocation) -> Option<Val> {
        match (effect, call.arguments) {
            (Effect::TestsKind, []) => self.tell(Event::TestsKind, call.span),
            (Effect::NamesDevice, []) | (Effect::SameDevice, [_]) => {}
            _ => return None,
        }
        Some(Val::Plain)
    }

    pub(super) fn builder_method(&mut self, effect: Effect, source: Src) -> Option<Val> {
        match effect {
            Effect::Reads => Some(Val::maybe(Val::Tensor(self.computed(source)))),
            Effect::GivesDevice => Some(Val::Device(source)),
            _ => None,
        }
    }

    /// A method of a layer that nothing moves arguments to: a local, an argument, or one with no weights.
    pub(super) fn layer_method(
        &mut self,
        effect: Effect,
        (ty, source): (&Ty, Src),
        call: &Invocation,
    ) -> Option<Val> {
        let (Effect::Runs(output) | Effect::Shows(output)) = effect else {
            return None;
        };
        if let Ty::Layer(Layer::Weightless | Layer::Dropout) = ty {
            let (inputs, result) = (
                self.sources_in(call.arguments),
                self.compute(call.name, Purpose::Other, call.arguments, call.span),
            );
            let is_off = |flag: &Arg| flag.value == Val::Integer(0);
            if *ty == Ty::Layer(Layer::Dropout) && !call.arguments.last().is_some_and(is_off) {
                self.tell(Event::Draws(&inputs), call.span);
            }
            return Some(result);
        }
        let operands = call.operands(&Val::Object(ty.clone(), source));
        let joined = self.join(
            Operation::computing(call.name, Purpose::Other),
            &operands,
            call.span,
        );
        let result = self.sources.alias(
            Source {
                uniform: true,
                familiar: true,
                ..self.sources[source].clone()
            },
            joined.unwrap_or(source),
        );
        let result = if effect == Effect::Runs(output) {
            self.computed(result)
        } else {
            result
        };
        Some(self.instance(&output_type(output), result))
    }
}

pub(super) fn output_type(output: Output) -> Ty {
    let maybe = |ty| Ty::Maybe(Rc::new(ty));
    match output {
        Output::Nothing => Ty::Plain,
        Output::Tensor => Ty::Tensor,
        Output::MaybeTensor => maybe(Ty::Tensor),
        Output::MaybeTwoTensors => maybe(Ty::Tuple([Ty::Tensor, Ty::Tensor].into())),
        Output::Device => Ty::Device,
        Output::Any => Ty::Unknown,
    }
}
