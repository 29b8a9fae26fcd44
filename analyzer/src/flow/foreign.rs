//! Calls of the functions of candle and of std.

use std::rc::Rc;

use super::methods::Invocation;
use super::{Arg, Flow, Val};
use crate::domain::{Collection, HOST, Kind, Operation};
use crate::ir::Span;
use crate::library::{self, Class, Function, Layer, Receiver};
use crate::program::Ty;
use crate::report::Purpose;
use crate::routing::Route;

impl Flow<'_, '_> {
    /// Evaluates a call of another crate's function. Returns `None` if the function is not known.
    pub(super) fn call_foreign(
        &mut self,
        krate: &str,
        owner: &str,
        name: &str,
        arguments: &[Arg],
        span: Span,
    ) -> Option<Val> {
        if let Some(function) = library::function(krate, owner, name) {
            return self.call_listed(function, (owner, name), arguments, span);
        }
        let first = arguments.first().map(|first| self.load(&first.value));
        let is_given_any = self.is_given_any(arguments);
        let is_trait = library::bound(krate, owner).is_some()
            || krate.is_empty() && library::is_prelude(owner);
        Some(
            match (library::class(krate, owner).map(|(class, _)| class), first) {
                (Some(Class::Layer(_)), Some(Val::Object(..)))
                    if library::method(Receiver::Layer, name).is_some() =>
                {
                    self.call_as_method(name, arguments, span)
                }
                (Some(Class::Layer(layer)), _) => {
                    self.call_listed(Function::Builds(layer), (owner, name), arguments, span)?
                }
                (Some(Class::Tensor), Some(Val::Tensor(_)))
                | (Some(Class::Device), Some(Val::Device(_))) => {
                    self.call_as_method(name, arguments, span)
                }
                // What candle reads from a file, or converts from numbers, is on the host.
                (Some(Class::Tensor), _) if !is_given_any => Val::maybe(Val::Tensor(HOST)),
                (Some(Class::Plain | Class::Inert), _)
                    if !arguments
                        .iter()
                        .any(|argument| argument.value.has_callable()) =>
                {
                    Val::Plain
                }
                (Some(Class::Tensor | Class::Device | Class::Builder), _) => return None,
                (class, _) if class.is_none() && !is_trait && !library::is_tensorless(krate) => {
                    return None;
                }
                _ if !is_given_any => Val::Plain,
                _ if owner.starts_with(char::is_uppercase)
                    && !name.starts_with("from")
                    && name != "new" =>
                {
                    self.call_as_method(name, arguments, span)
                }
                _ => return None,
            },
        )
    }

    fn call_listed(
        &mut self,
        function: Function,
        (owner, name): (&str, &str),
        arguments: &[Arg],
        span: Span,
    ) -> Option<Val> {
        use Function as F;
        Some(match (function, arguments) {
            (F::Describes, _) => Val::Plain,
            (F::Wraps, [inner]) => Val::maybe(inner.value.clone()),
            (F::Lacks, _) => {
                let sources = self.sources_in(arguments);
                self.tell(
                    super::Event::Stores {
                        sources: &sources,
                        is_kept: false,
                    },
                    span,
                );
                Val::maybe(Val::Never)
            }
            (F::Points, [inner]) => inner.value.clone(),
            (F::Takes, [target]) => self.load(&target.value),
            (F::Replaces, [target, new]) => {
                let old = self.load(&target.value);
                self.write(&target.value, new.value.clone(), span);
                old
            }
            (F::Swaps, [one, other]) => {
                let values = [&other.value, &one.value].map(|target| self.load(target));
                [one, other]
                    .into_iter()
                    .zip(values)
                    .for_each(|(target, value)| self.write(&target.value, value, span));
                Val::Plain
            }
            (F::Defaults, []) => Val::Blank,
            (F::Converts, [inner]) if library::class("std", owner).is_some() => inner.value.clone(),
            (F::Converts | F::TriesToConvert, [from]) => {
                self.convert(from, function == F::TriesToConvert, span)
            }
            (F::Empty(kind), _) => Val::Many(kind, Rc::new(Val::Never)),
            (F::Collects(kind), [items]) => {
                let (item, _) = self.items(&items.value, span);
                match (kind, &item) {
                    (Collection::Map, Val::Tuple(_)) => self.map_of(&item),
                    _ => Val::Many(kind, Rc::new(self.sources.shift(&item))),
                }
            }
            (F::Encloses, [] | [_]) => {
                let contents = match arguments.first().map(|first| &first.value) {
                    Some(closure @ Val::Callable(_)) => self.call_back(closure, span),
                    given => given.cloned().unwrap_or(Val::Never),
                };
                Val::Many(
                    Collection::Cell,
                    Rc::new(self.disturbed(&contents, true, span)),
                )
            }
            (F::Repeats, [item, ..]) => Val::iter(item.value.clone(), false),
            (F::Generates, [function]) => Val::iter(
                self.map_items(&Val::Plain, |flow, _| flow.call_with(function, [])),
                false,
            ),
            (F::Method, [first, rest @ ..]) => {
                let (item, aligned) = self.items(&first.value, span);
                self.invoke(&Invocation::unrouted(
                    &Arg::new(Val::iter(item, aligned), first.span),
                    name,
                    rest,
                    span,
                ))
            }
            (F::Builds(Layer::Closures), [closure]) if closure.value.has_callable() => {
                let input = self.source(Kind::Unknown, "a closure's argument".into(), span);
                let outer = std::mem::replace(&mut self.is_deferred, true);
                self.call_back_with(&closure.value, span, |_, at| {
                    if at == 0 {
                        Val::Tensor(input)
                    } else {
                        Val::Plain
                    }
                });
                self.is_deferred = outer;
                Val::Object(
                    Ty::Layer(Layer::Closures),
                    self.source(Kind::Unknown, "a closure".into(), span),
                )
            }
            _ if arguments
                .iter()
                .any(|argument| argument.value.has_callable()) =>
            {
                return None;
            }
            (F::OpensDevice, _) => {
                let device = self.source(Kind::Unknown, format!("`Device::{name}`").into(), span);
                (self.sources[device].unplaced, self.sources[device].is_fixed) =
                    (Some(device), true);
                Val::maybe(Val::Device(device))
            }
            // Only the device counts: the rest is data on the host.
            (F::Makes, [.., device]) => {
                self.compute(name, Purpose::Other, std::slice::from_ref(device), span)
            }
            (F::Computes(purpose), [_, ..]) => self.compute(name, purpose, arguments, span),
            (F::Concatenates | F::Meshes, [list, ..]) => {
                let items = self.load(&list.value);
                let (item, _) = self.items(&items, span);
                let result = self.compute(
                    name,
                    Purpose::Other,
                    &[Arg::new(Val::list(item), list.span)],
                    span,
                );
                if function == F::Meshes {
                    Val::maybe(Val::list(self.inside_of(&result)))
                } else {
                    result
                }
            }
            (F::Transfers, [tensor, device @ ..]) => {
                let call = Invocation {
                    route: Some(Route::Bridge),
                    ..Invocation::unrouted(tensor, name, device, span)
                };
                self.bridge(&tensor.value, &call)?
            }
            (F::DeviceOf, [child]) => Val::maybe(Val::Device(self.load(&child.value).source()?)),
            (F::DeviceOf, [child, _]) => match self.load(&child.value) {
                Val::Object(Ty::Layer(Layer::Opaque), child) if !self.sources[child].unrouted => {
                    Val::Device(child)
                }
                _ => return None,
            },
            (F::Builder, [.., device]) => {
                // It moves the tensors that it is given by candle's own `to_device`, which is not ordered.
                self.join(Operation::computing(name, Purpose::Other), arguments, span);
                let device = self.opened(&device.value);
                Val::Object(Ty::Builder, *self.sources_of(&device).first()?)
            }
            (F::Builds(layer @ (Layer::Weightless | Layer::Dropout)), _) => {
                Val::Object(Ty::Layer(layer), HOST)
            }
            (F::Builds(layer), _) => {
                let joined = self.join(Operation::computing(name, Purpose::Other), arguments, span);
                let source = joined.unwrap_or_else(|| {
                    self.source(Kind::Stored, format!("a new `{owner}`").into(), span)
                });
                Val::Object(Ty::Layer(layer), source)
            }
            _ => return None,
        })
    }
}
