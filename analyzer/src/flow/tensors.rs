//! Methods of tensors, of devices and of layers that are not children.

use super::joins::Cause;
use super::methods::Invocation;
use super::source::{HOST, Kind, Source, Src};
use super::value::Val;
use super::{Arg, At, Flow};
use crate::foreign::{self, Layer, TensorMethod};
use crate::ir::Span;
use crate::program::Ty;
use crate::routing::Route;

impl Flow<'_, '_> {
    /// An operation of candle, which needs its operands on one device and leaves its result there.
    pub(super) fn compute(&mut self, operation: &str, operands: &[Arg], span: Span) -> Val {
        let source = self.join(Cause::Operation, operation, operands, span);
        if operands.iter().any(|operand| self.is_lost(&operand.value)) {
            return Val::Lost;
        }
        Val::maybe(source.map_or(Val::Never, |source| {
            Val::Tensor(self.computed(operation, source))
        }))
    }

    pub(super) fn arithmetic(&mut self, operator: &str, operands: &[Arg], span: Span) -> Val {
        if operands.iter().all(|operand| operand.value.is_scalar())
            || !operands.iter().any(|operand| self.carries(&operand.value))
        {
            return Val::Plain;
        }
        self.compute(operator, operands, span)
    }

    pub(super) fn tensor_method(&mut self, source: Src, call: &Invocation) -> Option<Val> {
        let this = Val::Tensor(source);
        let receiver = [Arg {
            value: this.clone(),
            span: call.receiver.span,
        }];
        match (call.name, call.arguments) {
            ("device", []) => return Some(Val::Device(self.device_of(source))),
            ("to_device", [_]) => return self.bridge(&this, call),
            ("apply", [module]) | ("apply_t", [module, _]) => {
                let arguments = [&receiver, &call.arguments[1..]].concat();
                let name = if call.name == "apply" {
                    "forward"
                } else {
                    "forward_t"
                };
                let route = matches!(call.route, Some(Route::Apply | Route::ApplyEither))
                    .then_some(Route::Call);
                return Some(match self.load(&module.value) {
                    Val::Callable(_) => self.call(module, &receiver, call.span),
                    _ => self.invoke(&Invocation {
                        route,
                        ..Invocation::unrouted(module, name, &arguments, call.span)
                    }),
                });
            }
            _ => {}
        }
        if foreign::mutates_in_place(call.name) {
            self.check_in_place(source, call.span);
        }
        Some(match foreign::tensor_method(call.name)? {
            TensorMethod::Describes => Val::Plain,
            TensorMethod::Keeps => this,
            TensorMethod::Downloads => {
                self.join(Cause::Operation, call.name, &receiver, call.span);
                Val::Plain
            }
            TensorMethod::Unary => self.compute(call.name, &receiver, call.span),
            TensorMethod::Joins => self.compute(call.name, &call.operands(&this), call.span),
            TensorMethod::Splits => {
                let result = self.compute(call.name, &receiver, call.span);
                let part = self.inside_of(&result);
                Val::maybe(if call.name == "chunk" {
                    Val::list(part)
                } else {
                    Val::pair(part.clone(), part)
                })
            }
        })
    }

    /// The device of a tensor. What is made on it is no weight, whatever the tensor is.
    fn device_of(&mut self, source: Src) -> Src {
        match self.kind(source) {
            Kind::Weight => self.alias(
                Source {
                    kind: Kind::StoredDevice,
                    inputs: vec![source],
                    ..self.sources[source].clone()
                },
                source,
            ),
            _ => self.computed("device", source),
        }
    }

    /// `x.to_device(device)`
    pub(super) fn bridge(&mut self, moved: &Val, call: &Invocation) -> Option<Val> {
        let target = self.load(&call.arguments.first()?.value);
        let inputs = self.sources_of(moved);
        self.note_use(&inputs);
        let Some(target) = self.sources_of(&target).first().copied() else {
            return (target == Val::Never).then_some(Val::Never);
        };
        if call.route != Some(Route::Bridge) {
            self.note_plain_bridge(&inputs, target, call.span);
        }
        // Where two weights meet, one of them has to move.
        let is_to_weight = matches!(self.kind(target), Kind::Parameter)
            || self.sources[target]
                .inputs
                .iter()
                .any(|input| self.kind(*input) == Kind::Weight)
                && self.kind(target) == Kind::StoredDevice;
        if is_to_weight || inputs.iter().all(|input| self.kind(*input) != Kind::Weight) {
            self.settled.extend(
                inputs
                    .iter()
                    .chain([&target])
                    .map(|source| self.sources[*source].device),
            );
        }
        let projected = inputs.iter().any(|input| self.sources[*input].projected);
        let location = self.at(call.span, ()).location;
        let bridged = Source {
            kind: Kind::Bridged,
            location,
            inputs,
            projected,
            ..self.sources[target].clone()
        };
        Some(Val::maybe(Val::Tensor(self.alias(bridged, target))))
    }

    fn note_plain_bridge(&mut self, inputs: &[Src], target: Src, span: Span) {
        let (to, location) = (self.device(target), self.locate(span));
        let crosses = |input: &Src| {
            self.device(*input) != HOST && (self.device(*input) != to || self.sources[to].many)
        };
        // Outside the models, what did not come out of one is most likely on the host.
        let is_models = |source: &Src| {
            matches!(
                self.kind(*source),
                Kind::Output | Kind::Child | Kind::Weight
            )
        };
        let may_be_on_gpu = |input: &Src| {
            let device = self.device(*input);
            self.task.subject.is_some()
                || is_models(&device)
                || self.sources[device].inputs.iter().any(is_models)
        };
        let is_new = self
            .seen
            .plain_bridges
            .iter()
            .all(|known| known.location != location);
        if self.inside.is_none()
            && to != HOST
            && inputs
                .iter()
                .any(|input| crosses(input) && may_be_on_gpu(input))
            && is_new
        {
            let own = self.task.subject.zip(self.sources[to].own_field);
            let is_listed = own.is_some_and(|(id, at)| {
                self.program.types[id].fields[at].any(&|ty| matches!(ty, Ty::Many(..)))
            });
            self.seen.plain_bridges.push(At {
                function: Some(self.frame.function),
                location,
                what: is_listed,
            });
        }
    }

    pub(super) fn device_method(&mut self, call: &Invocation) -> Option<Val> {
        if foreign::tests_device_kind(call.name) {
            self.note_kind_test(call.span);
            return Some(Val::Plain);
        }
        matches!(
            call.name,
            "location" | "same_device" | "synchronize" | "set_seed" | "get_current_seed"
        )
        .then_some(Val::Plain)
    }

    pub(super) fn note_kind_test(&mut self, span: Span) {
        let test = self.at(span, ());
        if self.inside.is_none()
            && self
                .seen
                .kind_tests
                .iter()
                .all(|known| known.location != test.location)
        {
            self.seen.kind_tests.push(test);
        }
    }

    /// A method of a layer that nothing moves arguments to: a local, an argument, or one with no weights.
    pub(super) fn layer_method(&mut self, layer: Layer, source: Src, call: &Invocation) -> Val {
        if layer == Layer::Weightless {
            return self.arithmetic(call.name, call.arguments, call.span);
        }
        let joined = self.join(
            Cause::Operation,
            call.name,
            &call.operands(&Val::Object(Ty::Layer(layer), source)),
            call.span,
        );
        let result = self.alias(
            Source {
                uniform: true,
                ..self.sources[source].clone()
            },
            joined.unwrap_or(source),
        );
        let result = self.computed(call.name, result);
        self.instance(&layer_output(call.name), result)
    }
}

/// What a method of one of candle's layers gives.
pub(super) fn layer_output(method: &str) -> Ty {
    let maybe = |ty| Ty::Maybe(std::rc::Rc::new(ty));
    match method {
        "forward" | "forward_t" | "forward_diff" | "forward_train" | "forward_via_f16" | "bias"
        | "dequantize" | "dequantize_f16" => maybe(Ty::Tensor),
        "weight" | "embeddings" | "running_mean" | "running_var" => Ty::Tensor,
        "weight_and_bias" => maybe(Ty::Tuple([Ty::Tensor, Ty::Tensor].into())),
        "device" => Ty::Device,
        "into_inner" => Ty::Layer(Layer::Weighted),
        _ if foreign::describes_layer(method) => Ty::Plain,
        _ => Ty::Unknown,
    }
}
