//! Finds a method's row in the table, and does what the row says.

use super::methods::Invocation;
use super::tensors::output_type;
use super::{Event, Flow, Val, Viewpoint};
use crate::domain::{Collection, Language};
use crate::library::{self, Effect, Layer, Receiver};
use crate::program::Ty;

pub(super) type Row = (Receiver, Effect);

impl Flow<'_, '_> {
    /// The table's row for a call, by what its receiver is known to be.
    pub(super) fn row(&mut self, this: &Val, call: &Invocation) -> Option<Row> {
        use Receiver as R;
        let is_caller = matches!(self.task.viewpoint, Viewpoint::Caller);
        let is_familiar = matches!(this, Val::Opaque(source) if self.state[*source].familiar);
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
            Val::Opaque(_) if is_familiar => &[R::Tensor, R::Maybe, R::Layer, R::List, R::Any],
            Val::Opaque(_) if is_caller => &[R::Loader, R::Untyped, R::Any],
            Val::Opaque(_) => &[R::Untyped, R::Any],
            Val::Blank => &[R::Any],
            _ if this.is_scalar() => &[R::Plain, R::Any, R::Iterator, R::Maybe],
            _ => &[R::Any],
        };
        let is_unresolved = match this {
            Val::Object(ty, _) => ty.is_unknown() || ty.is_erased(),
            _ => matches!(this, Val::Opaque(_)) && !is_familiar,
        };
        let row = |receiver: &R| Some((*receiver, library::method(*receiver, call.name)?));
        let has = |name| !self.own_methods(this, name).is_empty();
        match receivers.iter().find_map(row) {
            // Any type may have a method of its own by that name, so it is trusted only to give the receiver back.
            Some((R::Any, _)) if is_unresolved && !call.arguments.is_empty() => None,
            Some((R::Any, Effect::Prints))
                if is_unresolved && !matches!(this, Val::Object(Ty::Bounded(_), _)) =>
            {
                None
            }
            // Tensors have methods by these names, and a wrapper of one that cannot be compared itself derefs to them.
            Some((R::Any, Effect::Compares)) if has("deref") && !has("eq") => None,
            // The `get_mut` of a lock gives a `Result`, and that of a cell does not. Both are followed as the contents.
            None if !is_unresolved && !matches!(this, Val::Object(..)) => {
                row(&R::Maybe).filter(|row| row.1 == Effect::Unwraps)
            }
            found => found,
        }
    }

    /// What a row says of a call. It gives nothing if the call does not look as the row expects.
    pub(super) fn apply(&mut self, row: Row, this: &Val, call: &Invocation) -> Option<Val> {
        use {Effect as E, Receiver as R};
        let ((receiver, effect), span, source) = (row, call.span, this.source());
        let is_given_any = self.state.is_given_any(call.arguments);
        let keeps = matches!(
            effect,
            E::Iterates | E::Enumerates | E::Zips | E::Same | E::SamePlace
        );
        Some(match (receiver, effect, call.arguments) {
            (_, E::Converts | E::TriesToConvert, []) => self.convert(
                &this.at(call.receiver.span),
                effect == E::TriesToConvert,
                span,
            ),
            _ if this.is_scalar() && !is_given_any && !keeps => Val::Plain,
            (_, E::Describes, _) if !is_given_any || receiver == R::Loaded => Val::Plain,
            // A static cell cannot be cloned, so this goes on to its contents.
            (_, E::Same, [])
                if matches!(this, Val::Many(Collection::Cell, _))
                    && self.state.has(this, |own| own.unplaced.is_some()) =>
            {
                self.state.opened(this)
            }
            (_, E::Same, _) if !is_given_any => this.map(|leaf, listed| match listed {
                true => leaf.clone(),
                false => self.state.load(leaf),
            }),
            (_, E::Takes, []) => this.clone(),
            (_, E::SamePlace, []) => call.place.clone(),
            (_, E::Overwrites, [other]) => {
                let other = self.state.load(&other.value);
                self.write(&call.place, other, span);
                Val::Plain
            }
            (_, E::Compares, [_]) => self.compare(&call.operands(this), span),
            (_, E::Prints, _) => self.give_to_impls("fmt", &call.operands(this), span),
            (R::Plain, E::Then, [then]) => {
                Val::maybe(self.perhaps(Val::Never, |flow| flow.call_with(then, [])))
            }
            (R::Plain, E::ThenSome, [value]) => Val::maybe(value.value.clone()),
            (R::Plain, E::Downloads, [_, closures @ ..]) => {
                let logits = self.join_in(call.name, &call.arguments[..1], span);
                // Of candle's ways to sample, only this one draws on the device.
                if self.program.mentions("GumbelSoftmax") {
                    self.note_draw(logits.as_slice(), span);
                }
                for closure in closures {
                    self.call_back_with(&closure.value, span, |_, _| Val::Plain);
                }
                Val::Plain
            }
            (R::Untyped, E::Bridges, [target])
                if !matches!(self.state.load(&target.value), Val::Device(_)) =>
            {
                return None;
            }
            (R::Untyped, E::Applies(_), [module, ..])
                if !matches!(self.state.load(&module.value), Val::Object(ty, _)
                    if !ty.is_unknown()) =>
            {
                return None;
            }
            (R::Untyped | R::Tensor, ..) => self.tensor_method(effect, source?, call)?,
            (R::Device, E::TestsKind, []) => {
                self.tell(Event::TestsKind, span);
                Val::Plain
            }
            (R::Device, E::NamesDevice, []) | (R::Device, E::SameDevice, [_]) => Val::Plain,
            (R::Builder, E::Reads, _) => Val::maybe(Val::Tensor(self.computed(source?))),
            (R::Builder, E::GivesDevice, _) => Val::Device(source?),
            (R::Module, _, [input, ..]) if source.is_none() => {
                let (mut call, unchanged) = (call.clone(), self.state.load(&input.value));
                call.place = self.state.inside_of(this);
                call.receiver.value = call.place.clone();
                self.perhaps(Val::maybe(unchanged), |flow| flow.invoke(&call))
            }
            (R::Layer | R::Module, ..) => match this {
                Val::Object(ty, source) => self.layer_method(effect, ty, *source, call)?,
                _ => self.layer_method(effect, &Ty::Layer(Layer::Cache), source?, call)?,
            },
            (R::Loaded, E::DeviceOfChild, [child]) => {
                Val::Device(self.state.load(&child.value).source()?)
            }
            (R::Loaded, E::ForRequest, []) => Val::maybe(this.clone()),
            (R::Loaded, E::Shows(output), []) => {
                self.unknown(&output_type(output), &format!("`.{}()`", call.name), span)
            }
            (R::Loader, _, [new]) if new.value.has_callable() => self.call_back(&new.value, span),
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
