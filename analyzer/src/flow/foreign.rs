//! Calls of the functions of candle and of std.

use std::rc::Rc;

use super::{Arg, Division, Event, Flow, Val};
use crate::domain::{Collection, HOST, Kind, Language};
use crate::ir::Span;
use crate::library::{self, Class, Function, Layer, Receiver};
use crate::program::Ty;
use crate::report::Purpose;

/// A function's crate, its type or module, and its name.
type Name<'n> = (&'n str, &'n str, &'n str);

impl Flow<'_, '_> {
    /// Evaluates a call of another crate's function. Returns `None` if the function is not known.
    pub(super) fn call_foreign(&mut self, path: Name, given: &[Arg], span: Span) -> Option<Val> {
        let (krate, owner, name) = path;
        if let Some(function) = library::function(krate, owner, name) {
            return self.call_listed(function, path, given, span);
        }
        let first = given.first().map(|first| self.state.load(&first.value));
        let is_given_any = self.state.is_given_any(given);
        let has_closure = given.iter().any(|given| given.value.has_callable());
        let is_trait = library::bound(krate, owner).is_some()
            || krate.is_empty() && library::is_prelude(owner);
        let is_method = match (library::class(krate, owner).map(|(class, _)| class), first) {
            (Some(Class::Layer(_)), Some(Val::Object(..)))
                if library::method(Receiver::Layer, name).is_some() =>
            {
                true
            }
            (Some(Class::Layer(layer)), _) => {
                return self.call_listed(Function::Builds(layer), path, given, span);
            }
            (Some(Class::Tensor), Some(Val::Tensor(_))) => true,
            (Some(Class::Device), Some(Val::Device(_))) => true,
            // What candle reads from a file, or converts from numbers, is on the host.
            (Some(Class::Tensor), _) if !is_given_any => {
                return Some(Val::maybe(Val::Tensor(HOST)));
            }
            (Some(Class::Plain | Class::Inert), _) if !has_closure => return Some(Val::Plain),
            (Some(Class::Tensor | Class::Device | Class::Builder), _) => false,
            (None, _) if !is_trait && !library::is_tensorless(krate) => false,
            _ if !is_given_any => return Some(Val::Plain),
            _ => {
                owner.starts_with(char::is_uppercase) && !name.starts_with("from") && name != "new"
            }
        };
        is_method.then(|| self.call_as_method(name, given, span))
    }

    fn call_listed(&mut self, row: Function, path: Name, given: &[Arg], span: Span) -> Option<Val> {
        use Function as F;
        let (_, owner, name) = path;
        Some(match (row, given) {
            (F::Describes, _) => Val::Plain,
            (F::Wraps, [inner]) => Val::maybe(inner.value.clone()),
            (F::Lacks, _) => {
                let (sources, is_kept) = (&self.state.sources_in(given), false);
                self.tell(Event::Stores { sources, is_kept }, span);
                Val::maybe(Val::Never)
            }
            (F::Points, [inner]) => inner.value.clone(),
            (F::Takes, [target]) => self.state.load(&target.value),
            (F::Replaces, [target, new]) => {
                let old = self.state.load(&target.value);
                self.write(&target.value, new.value.clone(), span);
                old
            }
            (F::Swaps, [one, other]) => {
                let [first, second] = [one, other].map(|target| self.state.load(&target.value));
                self.write(&one.value, second, span);
                self.write(&other.value, first, span);
                Val::Plain
            }
            (F::Defaults, []) => Val::Blank,
            (F::Converts, [inner]) if library::class("std", owner).is_some() => inner.value.clone(),
            (F::Converts | F::TriesToConvert, [from]) => {
                self.convert(from, row == F::TriesToConvert, span)
            }
            (F::Empty(kind), _) => Val::Many(kind, Rc::new(Val::Never)),
            (F::Collects(kind), [items]) => match (kind, self.items(&items.value, span).0) {
                (Collection::Map, entry @ Val::Tuple(_)) => self.map_of(&entry),
                (_, item) => Val::Many(kind, Rc::new(self.state.shift(&item))),
            },
            (F::Encloses, [] | [_]) => {
                let contents = match given.first().map(|first| &first.value) {
                    Some(closure @ Val::Callable(_)) => self.call_back(closure, span),
                    given => given.cloned().unwrap_or(Val::Never),
                };
                self.enclosed(&contents, span)
            }
            (F::Repeats, [item, ..]) => Val::iter(item.value.clone(), false),
            (F::Generates, [function]) => Val::iter(self.generate(function), false),
            (F::Chunks, [ids, _, step]) => self.map_items(&Val::Plain, |flow, _| {
                flow.call_with(step, [ids.value.clone(), Val::Plain])
            }),
            (F::Method, [first, rest @ ..]) => {
                let (item, aligned) = self.items(&first.value, span);
                self.call_unrouted(&Val::iter(item, aligned).at(first.span), name, rest, span)
            }
            (F::Builds(Layer::Closures), [closure]) if closure.value.has_callable() => {
                let input = Val::Tensor(self.source(Kind::Unknown, "a closure's argument", span));
                let outer = std::mem::replace(&mut self.stack.is_deferred, true);
                let argument = |at| if at == 0 { input.clone() } else { Val::Plain };
                self.call_back_with(&closure.value, span, |_, at| argument(at));
                self.stack.is_deferred = outer;
                self.unknown(&Ty::Layer(Layer::Closures), "a closure", span)
            }
            _ if given.iter().any(|given| given.value.has_callable()) => return None,
            (F::OpensDevice, _) => {
                let device = self.source(Kind::Unknown, &format!("`Device::{name}`"), span);
                (self.state[device].unplaced, self.state[device].is_fixed) = (Some(device), true);
                Val::maybe(Val::Device(device))
            }
            // Only the device counts: the rest is data on the host.
            (F::Makes, [_, ..]) => {
                self.compute(name, Purpose::Other, &given[given.len() - 1..], span)
            }
            (F::Computes(purpose), [_, ..]) => self.compute(name, purpose, given, span),
            (F::Fuses { is_placed }, [_, ..]) => {
                if let Some(name) = library::gpu_kernel(name) {
                    let receiver = None;
                    self.tell(Event::NeedsGpu { name, receiver }, span);
                }
                // A placed product moves its operands itself. In a whole type it still counts as a join, so that
                // replacing candle's product does not change the type's verdict.
                let is_split = |id| self.task.placements[id] == Division::Split;
                let is_moved = is_placed && self.task.subject().is_none_or(is_split);
                let joined = if is_moved { &given[..1] } else { given };
                self.compute(name, Purpose::Other, joined, span)
            }
            (F::Concatenates | F::Meshes, [list, ..]) => {
                let items = self.state.load(&list.value);
                let items = Val::list(self.items(&items, span).0).at(list.span);
                match self.compute(name, Purpose::Other, &[items], span) {
                    each if row == F::Meshes => Val::maybe(Val::list(self.state.inside_of(&each))),
                    result => result,
                }
            }
            (F::Transfers, [tensor, device]) => self.bridge(&tensor.value, device, true, span)?,
            (F::DeviceOf, [child]) => {
                Val::maybe(Val::Device(self.state.load(&child.value).source()?))
            }
            (F::DeviceOf, [child, _]) => match self.state.load(&child.value) {
                Val::Object(Ty::Layer(Layer::Opaque), own) if !self.state[own].unrouted => {
                    Val::Device(own)
                }
                _ => return None,
            },
            (F::Builder, [.., device]) => {
                // It moves the tensors that it is given by candle's own `to_device`, which is not ordered.
                self.join_in(name, given, span);
                let device = self.state.opened(&device.value);
                Val::Object(Ty::Builder, *self.state.sources_of(&device).first()?)
            }
            (F::Builds(layer @ (Layer::Weightless | Layer::Dropout)), _) => {
                Val::Object(Ty::Layer(layer), HOST)
            }
            (F::Builds(layer), _) => {
                let joined = self.join_in(name, given, span);
                let new = || self.source(Kind::Stored, &format!("a new `{owner}`"), span);
                Val::Object(Ty::Layer(layer), joined.unwrap_or_else(new))
            }
            _ => return None,
        })
    }
}
