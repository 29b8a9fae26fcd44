//! Python's builtins and standard library.

use std::rc::Rc;

use shardable_analyzer::front_end::Purpose;
use shardable_analyzer::report::Location;

use super::arguments::{Arguments, REST, record};
use super::frame::Frame;
use super::joins::range_of;
use super::state::Run;
use crate::syntax::{last_of, lists};
use crate::value::{Partial, Value, any_of, bag};

impl Run<'_> {
    pub(super) fn call_standard(
        &mut self,
        frame: &Frame,
        path: &str,
        arguments: Arguments,
        location: Location,
    ) -> Value {
        let (name, given) = (last_of(path), |at| arguments.value(at));
        let values = || arguments.positional.iter().map(|it| it.value.clone());
        match (name, given(0)) {
            ("super", _) => match (frame.variables.as_deref(), frame.function.class) {
                (Some([(_, Value::Node(node)), ..]), Some(class)) => Value::Super(*node, class),
                _ => Value::Plain,
            },
            ("range", _) => Value::Range,
            ("enumerate", whole) => Value::Zip(Rc::new([Value::Range, whole])),
            ("groupby", whole) => Value::Zip(Rc::new([Value::Plain, Value::Bag(Rc::new([whole]))])),
            ("zip" | "zip_longest" | "product", _) => Value::Zip(values().collect()),
            ("list" | "tuple" | "deque", _) if arguments.positional.is_empty() => {
                Value::Tuple(Rc::new([]))
            }
            (
                "list" | "tuple" | "iter" | "deque" | "abs" | "copy" | "deepcopy" | "islice"
                | "cycle",
                whole,
            ) => whole,
            ("cast", _) => given(1),
            ("filter", _) => self.slice(&given(1), None),
            ("reversed", Value::Tuple(parts)) => {
                Value::Tuple(parts.iter().rev().cloned().collect())
            }
            ("reversed" | "sorted" | "set", whole) => self.slice(&whole, None),
            ("next", whole) => self.nth(frame, &whole, 0),
            ("dict" | "OrderedDict" | "SimpleNamespace", _) => record(None, arguments),
            ("defaultdict", _) => Value::Record(Rc::new([(REST, Value::Bag(Rc::new([])))])),
            ("partial", callee) => {
                let named = arguments
                    .named
                    .iter()
                    .map(|(name, it)| (*name, it.value.clone()))
                    .collect();
                Value::Partial(Rc::new(Partial {
                    callee,
                    positional: values().skip(1).collect(),
                    named,
                }))
            }
            ("chain", _) => {
                let samples = values().flat_map(|whole| [(whole.clone(), 0), (whole, 1)]);
                let samples: Vec<_> = samples
                    .map(|(whole, turn)| self.nth(frame, &whole, turn))
                    .collect();
                bag(&mut self.trace, samples)
            }
            ("map", callee) => {
                let mut turn = |turn| {
                    let elements: Vec<_> = values()
                        .skip(1)
                        .map(|whole| self.nth(frame, &whole, turn))
                        .collect();
                    self.call_value(frame, callee.clone(), Arguments::of(elements), location)
                };
                let results = [turn(0), turn(1)];
                bag(&mut self.trace, results)
            }
            ("reduce", callee) => {
                let start = values()
                    .nth(2)
                    .unwrap_or_else(|| self.nth(frame, &given(1), 0));
                (0..2).fold(start, |so_far, turn| {
                    let element = self.nth(frame, &given(1), turn);
                    self.call_value(
                        frame,
                        callee.clone(),
                        Arguments::of([so_far, element]),
                        location,
                    )
                })
            }
            ("getattr", whole) => {
                let found = match (whole, given(1)) {
                    (whole, Value::Text(name)) => {
                        self.attribute(frame, whole, name, &range_of(location))
                    }
                    (Value::Node(node), key) => {
                        let holder = self.computed(node).unwrap_or(node);
                        self.item(frame, &Value::Node(holder), &key, &range_of(location))
                    }
                    (whole, key) => self.item(frame, &whole, &key, &range_of(location)),
                };
                // A default stands in for what is never set.
                let default = values().nth(2);
                let is_absent = default.is_some() && matches!(found, Value::Unresolved);
                any_of(
                    &mut self.trace,
                    [if is_absent { Value::Setting } else { found }]
                        .into_iter()
                        .chain(default),
                )
            }
            ("setattr", Value::Node(node)) if let Value::Text(name) = given(1) => {
                self.stored.insert((node, name), given(2));
                Value::None
            }
            ("max" | "min", _) => {
                self.compute_all(frame, (name, Some(Purpose::Other)), &arguments, location);
                Value::Plain
            }
            _ if lists("sum pow prod", name) && !path.starts_with("numpy")
                || path.starts_with("operator.") =>
            {
                self.compute_all(frame, (name, Some(Purpose::Sum)), &arguments, location)
                    .map_or(Value::Plain, Value::tensor)
            }
            _ if path.starts_with("itertools.") || path.starts_with("functools.") => {
                self.call_unknown(frame, &Value::Plain, &arguments, location)
            }
            _ => Value::Plain,
        }
    }
}
