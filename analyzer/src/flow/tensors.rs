//! Methods of tensors, and of layers that are not children.

use std::rc::Rc;

use super::methods::Invocation;
use super::{Arg, Event, Flow, Val};
use crate::domain::{HOST, Kind, Language, Operation, Source};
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
        given: &[Arg],
        span: Span,
    ) -> Val {
        let source = self.join(Operation::computing(name, purpose), given, span);
        let is_data = given.iter().all(|operand| operand.value.is_scalar());
        let source = source.or(is_data.then_some(HOST));
        if library::draws(name) {
            self.note_draw(source.as_slice(), span);
        }
        Val::maybe(source.map_or(Val::Never, |source| Val::Tensor(self.computed(source))))
    }

    /// The source of a new tensor on the device of `source`.
    pub(super) fn computed(&mut self, source: Src) -> Src {
        match self.state[source].is_given() {
            true => self.state.vary(source, |new| new.kind = Kind::Output),
            false => source,
        }
    }

    pub(super) fn tensor_method(
        &mut self,
        effect: Effect,
        source: Src,
        call: &Invocation,
    ) -> Option<Val> {
        use Effect as E;
        let (name, span, all) = (call.name, call.span, call.operands(&Val::Tensor(source)));
        let unary = |flow: &mut Self| flow.compute(name, Purpose::Other, &all[..1], span);
        let view =
            |flow: &mut Self| Val::Tensor(flow.join_in(name, &all[..1], span).unwrap_or(HOST));
        let mut given = call.arguments.iter().map(|given| &given.value);
        let has_tensor =
            (given.clone()).any(|value| matches!(self.state.load(value), Val::Tensor(_)));
        Some(match (effect, call.arguments) {
            // What is made on the device of a weight is no weight.
            (E::GivesDevice, []) if self.state[source].kind == Kind::Weight => {
                Val::Device(self.state.vary(source, |device| {
                    (device.kind, device.inputs) = (Kind::StoredDevice, vec![source])
                }))
            }
            (E::GivesDevice, []) => Val::Device(self.computed(source)),
            (E::Bridges, [target]) => {
                self.bridge(&all[0].value, target, call.route.is_some(), span)?
            }
            (E::Applies(method), [module, rest @ ..]) => {
                if let Val::Callable(_) | Val::Object(Ty::Function(_), _) =
                    self.state.load(&module.value)
                {
                    return Some(self.call(module, &all[..1], span));
                }
                let arguments = [&all[..1], rest].concat();
                let mut applied = Invocation::unrouted(module, method, &arguments, span);
                let is_routed = matches!(call.route, Some(Route::Apply | Route::ApplyEither));
                applied.route = is_routed.then_some(Route::Call);
                self.invoke(&applied)
            }
            // No other method of a tensor takes a closure.
            _ if given.any(Val::has_callable) => return None,
            (E::Joins(Purpose::Write), _) => {
                self.compute(name, Purpose::Write, &all, span);
                self.note_write(source, span);
                Val::Plain
            }
            (E::Joins(purpose), _) => self.compute(name, purpose, &all, span),
            (E::Indexes, [index]) if self.state.carries(&index.value) => {
                if call.route != Some(Route::Call) || !call.unmoved.is_empty() {
                    return Some(self.compute(name, Purpose::Other, &all, span));
                }
                let sources = self.state.sources_in(&all);
                self.tell(Event::Uses(&sources), span);
                if !self.state.agree(&sources) {
                    self.tell(Event::Routes, span);
                }
                unary(self)
            }
            _ if has_tensor => return None,
            (E::Downloads, _) => {
                view(self);
                Val::Plain
            }
            (E::Views | E::Indexes, _) => Val::maybe(view(self)),
            (E::Chunks, _) => Val::maybe(Val::list(view(self))),
            (E::Unary, _) => unary(self),
            (E::UnaryPair, _) => unary(self).map(|one, _| Val::pair(one.clone(), one.clone())),
            _ => return None,
        })
    }

    /// `moved.to_device(target)`. It `is_ordered` unless it is candle's own.
    pub(super) fn bridge(
        &mut self,
        moved: &Val,
        target: &Arg,
        is_ordered: bool,
        span: Span,
    ) -> Option<Val> {
        let (target, inputs) = (
            self.state.load(&target.value),
            &self.state.sources_of(moved),
        );
        let target = self.state.opened(&target);
        let Some(&target) = self.state.sources_of(&target).first() else {
            return (target == Val::Never).then_some(Val::Never);
        };
        self.tell(Event::Uses(inputs), span);
        self.tell(
            Event::Bridges {
                inputs,
                target,
                is_ordered,
            },
            span,
        );
        let bridged = Source {
            kind: Kind::Bridged,
            location: self.stack.own_location(span),
            projected: inputs.iter().any(|input| self.state[*input].projected),
            inputs: inputs.clone(),
            ..self.state[target].clone()
        };
        Some(Val::maybe(Val::Tensor(self.state.alias(bridged, target))))
    }

    /// A method of a layer that nothing moves arguments to: a local, an argument, or one with no weights.
    pub(super) fn layer_method(
        &mut self,
        effect: Effect,
        ty: &Ty,
        source: Src,
        call: &Invocation,
    ) -> Option<Val> {
        let (Effect::Runs(output) | Effect::Shows(output)) = effect else {
            return None;
        };
        if let Ty::Layer(layer @ (Layer::Weightless | Layer::Dropout)) = ty {
            let is_off = |flag: &Arg| flag.value == Val::Integer(0);
            if *layer == Layer::Dropout && !call.arguments.last().is_some_and(is_off) {
                let inputs = self.state.sources_in(call.arguments);
                self.note_draw(&inputs, call.span);
            }
            return Some(self.compute(call.name, Purpose::Other, call.arguments, call.span));
        }
        let operands = call.operands(&Val::Object(ty.clone(), source));
        let joined = self.join_in(call.name, &operands, call.span);
        let mut result = self.state.gathered_at(source, joined.unwrap_or(source));
        self.state[result].familiar = true;
        if effect == Effect::Runs(output) {
            result = self.computed(result);
        }
        Some(self.state.instance(&output_type(output), result))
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
