//! Finds a method's row in the table, and does what the row says.

use super::methods::Invocation;
use super::{Arg, Flow, Val, Viewpoint};
use crate::domain::{Collection, Kind};
use crate::library::{self, Effect, Layer, Receiver};
use crate::program::Ty;
use crate::report::Purpose;

impl Flow<'_, '_> {
    /// The table's row for a call, by what its receiver is known to be.
    pub(super) fn row(&mut self, this: &Val, call: &Invocation) -> Option<(Receiver, Effect)> {
        use Receiver as R;
        let is_caller = matches!(self.task.viewpoint, Viewpoint::Caller);
        let receivers: &[R] = match this {
            Val::Tensor(_) => &[R::Tensor, R::Any],
            Val::Device(_) => &[R::Device, R::Any],
            // `Option<&M>` is a module too.
            Val::Maybe(_) => &[R::Maybe, R::Any, R::Module],
            Val::Many(Collection::Cell, _) => &[R::Cell, R::Any],
            Val::Many(Collection::Map, _) => &[R::Map, R::Any],
            Val::Many(Collection::List, _) => &[R::List, R::Any],
            // A `map` of a plain value is followed as an iterator's, though it may be an option's.
            Val::Many(Collection::Iter { .. }, _) => &[R::Iterator, R::Maybe, R::Any],
            Val::Object(Ty::Builder, _) => &[R::Builder, R::Any],
            Val::Object(Ty::Layer(Layer::Closures), _) => &[R::Module, R::Any],
            Val::Object(Ty::Layer(Layer::Opaque), _) => &[R::Module],
            Val::Object(Ty::Layer(_), _) => &[R::Layer, R::Any],
            Val::Object(Ty::Bounded(bounds), _) if bounds.gives.is_some() => &[],
            Val::Object(Ty::Bounded(bounds), _) if bounds.is_module => &[R::Module, R::Any],
            Val::Record(..) | Val::Object(Ty::Named(..), _) if is_caller => &[R::Loaded, R::Any],
            Val::Opaque(source) if self.sources[*source].familiar => {
                &[R::Tensor, R::Maybe, R::Layer, R::List, R::Any]
            }
            Val::Opaque(_) if is_caller => &[R::Loader, R::Untyped, R::Any],
            Val::Opaque(_) => &[R::Untyped, R::Any],
            Val::Blank => &[R::Any],
            _ if this.is_scalar() => &[R::Plain, R::Any, R::Iterator, R::Maybe],
            _ => &[R::Any],
        };
        let is_unresolved = match this {
            Val::Opaque(source) => !self.sources[*source].familiar,
            Val::Object(ty, _) => ty.is_unknown() || ty.is_erased(),
            _ => false,
        };
        let row = receivers
            .iter()
            .find_map(|receiver| Some((*receiver, library::method(*receiver, call.name)?)));
        // The `get_mut` of a lock gives a `Result`, and that of a cell does not. Both are followed as the contents.
        let unwraps =
            || !is_unresolved && library::method(R::Maybe, call.name) == Some(Effect::Unwraps);
        let row = row.or_else(|| {
            (!matches!(this, Val::Object(..)) && unwraps()).then_some((R::Maybe, Effect::Unwraps))
        });
        row.filter(|(receiver, effect)| match receiver {
            // Any type may have a method of its own by that name, so it is trusted only to give the receiver back.
            R::Any if is_unresolved => {
                call.arguments.is_empty()
                    && (*effect != Effect::Prints || matches!(this, Val::Object(Ty::Bounded(_), _)))
            }
            // Tensors have methods by these names, and a wrapper of one that cannot be compared itself derefs to them.
            R::Any if *effect == Effect::Compares => {
                self.own_methods(this, "deref").is_empty()
                    || !self.own_methods(this, "eq").is_empty()
            }
            _ => true,
        })
    }

    /// What a row says of a call. It gives nothing if the call does not look as the row expects.
    pub(super) fn apply(
        &mut self,
        receiver: Receiver,
        effect: Effect,
        this: &Val,
        call: &Invocation,
    ) -> Option<Val> {
        use {Effect as E, Receiver as R};
        let (span, source) = (call.span, this.source());
        if this.is_scalar()
            && !self.is_given_any(call.arguments)
            && !matches!(
                effect,
                E::Iterates
                    | E::Enumerates
                    | E::Zips
                    | E::Converts
                    | E::TriesToConvert
                    | E::Same
                    | E::SamePlace
            )
        {
            return Some(Val::Plain);
        }
        Some(match (receiver, effect, call.arguments) {
            (_, E::Describes, _) if !self.is_given_any(call.arguments) || receiver == R::Loaded => {
                Val::Plain
            }
            // A static cell cannot be cloned, so this goes on to its contents.
            (_, E::Same, [])
                if matches!(this, Val::Many(Collection::Cell, _))
                    && self
                        .sources_of(this)
                        .iter()
                        .any(|source| self.sources[*source].unplaced.is_some()) =>
            {
                self.opened(this)
            }
            (_, E::Same, _) if !self.is_given_any(call.arguments) => {
                this.map(false, &mut |leaf, listed| match leaf {
                    Val::Borrow(_) if !listed => self.load(leaf),
                    _ => leaf.clone(),
                })
            }
            (_, E::Takes, []) => this.clone(),
            (_, E::SamePlace, []) => call.place.clone(),
            (_, E::Overwrites, [other]) => {
                let other = self.load(&other.value);
                self.write(&call.place, other, span);
                Val::Plain
            }
            (_, E::Converts | E::TriesToConvert, []) => self.convert(
                &Arg::new(this.clone(), call.receiver.span),
                effect == E::TriesToConvert,
                span,
            ),
            (_, E::Compares, [_]) => self.compare(&call.operands(this), span),
            (_, E::Prints, _) => self.give_to_impls("fmt", &call.operands(this), span),
            (R::Plain, E::Then, [function]) => {
                Val::maybe(self.perhaps(Val::Never, |flow| flow.call_with(function, [])))
            }
            (R::Plain, E::Downloads, [logits, rest @ ..]) => {
                self.compute(
                    call.name,
                    Purpose::Other,
                    std::slice::from_ref(logits),
                    span,
                );
                // Of candle's ways to sample, only this one draws on the device.
                if self.program.mentions("GumbelSoftmax") {
                    let sources = self.sources_of(&logits.value);
                    self.tell(super::Event::Draws(&sources), span);
                }
                for closure in rest {
                    self.call_back_with(&closure.value, span, |_, _| Val::Plain);
                }
                Val::Plain
            }
            (R::Plain, E::ThenSome, [value]) => Val::maybe(value.value.clone()),
            (R::Untyped, E::Bridges, [target])
                if matches!(self.load(&target.value), Val::Device(_)) =>
            {
                self.bridge(this, call)?
            }
            (R::Untyped, E::Applies(_), [module, ..])
                if matches!(self.load(&module.value), Val::Object(ty, _)
                    if !ty.is_unknown()) =>
            {
                self.tensor_method(effect, source?, call)?
            }
            (R::Untyped, E::GivesDevice, _) | (R::Tensor, ..) => {
                self.tensor_method(effect, source?, call)?
            }
            (R::Device, ..) => self.device_method(effect, call)?,
            (R::Builder, ..) => self.builder_method(effect, source?)?,
            (R::Module, _, [input, ..]) if source.is_none() => {
                let module = Arg::new(self.inside_of(this), call.receiver.span);
                let unchanged = Val::maybe(self.load(&input.value));
                let call = Invocation {
                    place: module.value.clone(),
                    receiver: module,
                    ..call.clone()
                };
                self.perhaps(unchanged, |flow| flow.invoke(&call))
            }
            (R::Layer | R::Module, ..) => match this {
                Val::Object(ty, source) => self.layer_method(effect, (ty, *source), call)?,
                _ => self.layer_method(effect, (&Ty::Layer(Layer::Cache), source?), call)?,
            },
            (R::Loaded, E::DeviceOfChild, [child]) => {
                Val::Device(self.load(&child.value).source()?)
            }
            (R::Loaded, E::Shows(output), []) => {
                let source = self.source(Kind::Unknown, format!("`.{}()`", call.name).into(), span);
                self.instance(&super::tensors::output_type(output), source)
            }
            (R::Loader, _, [constructor]) if constructor.value.has_callable() => {
                self.call_back(&constructor.value, span)
            }
            (R::Cell, ..) => self.cell_method(effect, this, call)?,
            (R::Maybe, ..) => self.option_method(effect, call)?,
            (R::Iterator, ..) => self.iterator_method(effect, call)?,
            (R::List | R::Map, ..) => match this {
                Val::Many(kind, element) => self.collection_method(effect, *kind, element, call)?,
                _ => self.collection_method(effect, Collection::List, this, call)?,
            },
            _ => return None,
        })
    }
}
