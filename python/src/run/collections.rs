//! Lists, dicts and dataclasses, and the indexing of tensors.

use std::rc::Rc;

use ruff_python_ast::{Comprehension, Expr, ExprSubscript};
use shardable_analyzer::front_end::{Purpose, Source};
use shardable_analyzer::report::Location;

use super::arguments::{Arguments, GIVEN, REST};
use super::frame::Frame;
use super::nodes::Key;
use super::state::{FIRST_COUNT, Run};
use crate::syntax::{elements_of, name_of};
use crate::value::{Operand, Value, any_of, bag};

/// The number of elements, if it is known and small.
pub(super) fn length(value: &Value) -> Option<usize> {
    match value {
        Value::Tuple(parts) => Some(parts.len()).filter(|len| *len <= 6),
        Value::Bag(parts) if parts.is_empty() => Some(0),
        Value::Zip(parts) => parts.iter().find_map(length),
        _ => None,
    }
}

impl Run<'_> {
    /// What one turn of a loop gets.
    pub(super) fn nth(&mut self, frame: &Frame, iterable: &Value, turn: usize) -> Value {
        let count = Value::Integer(FIRST_COUNT + turn as i64);
        match iterable {
            Value::Range => count,
            Value::Tuple(parts) if length(iterable).is_some() && turn < parts.len() => {
                parts[turn].clone()
            }
            Value::Zip(parts) => Value::Tuple(
                parts
                    .iter()
                    .map(|part| self.nth(frame, part, turn))
                    .collect(),
            ),
            Value::Record(_) => Value::Plain,
            _ => self.item(frame, iterable, &count, &frame.function.def.name),
        }
    }

    pub(super) fn item(
        &mut self,
        frame: &Frame,
        whole: &Value,
        index: &Value,
        at: &impl ruff_text_size::Ranged,
    ) -> Value {
        let key = match *index {
            Value::Integer(index) => Key::Index(index),
            Value::Text(name) => Key::Name(name),
            _ => {
                self.choices += 1;
                Key::Any(self.fuel + 2)
            }
        };
        match (whole, key) {
            (Value::Tuple(parts), Key::Index(index))
                if (-(parts.len() as i64)..parts.len() as i64).contains(&index) =>
            {
                parts[index.rem_euclid(parts.len() as i64) as usize].clone()
            }
            (Value::Tuple(parts) | Value::Bag(parts), _) => {
                let trace = &mut self.trace;
                // The entry keeps the list, so that no other gets its address.
                let chosen = || (parts.clone(), any_of(trace, parts.iter().cloned()));
                self.elements
                    .entry((parts.as_ptr(), key))
                    .or_insert_with(chosen)
                    .1
                    .clone()
            }
            (Value::Record(fields), Key::Name(name)) => {
                let field = |name| {
                    fields
                        .iter()
                        .find(|(known, _)| *known == name)
                        .map(|(_, field)| field.clone())
                };
                let given =
                    || field(GIVEN).map(|_| self.keyword(name, frame.function.module.location(at)));
                field(name)
                    .or_else(|| field(REST))
                    .or_else(given)
                    .unwrap_or(Value::None)
            }
            // A dataclass of results is indexed without the fields that are `None`.
            (Value::Record(fields), _) => {
                let mut given = fields
                    .iter()
                    .map(|(_, field)| field.clone())
                    .filter(|it| !matches!(it, Value::None));
                match key {
                    Key::Index(index @ 0..FIRST_COUNT) => {
                        given.nth(index as usize).unwrap_or(Value::Plain)
                    }
                    _ => any_of(&mut self.trace, given),
                }
            }
            (Value::Mixed(source), _) => {
                let key = if key == Key::Name("last_hidden_state") {
                    Key::Index(0)
                } else {
                    key
                };
                let module = frame.function.module;
                Value::Mixed(self.part(*source, key, (module.text(at).into(), module.location(at))))
            }
            (Value::Tensor(source, doubt), _) if doubt.is_structure => Value::structure(*source),
            (Value::Tensor(source, _), _) => Value::tensor(*source),
            (Value::Node(node), _) => self.element_of(*node, key),
            (Value::Either(values), _) => {
                let items: Vec<_> = values
                    .iter()
                    .map(|value| self.item(frame, value, index, at))
                    .collect();
                any_of(&mut self.trace, items)
            }
            (Value::Symbol(symbol), _) => self.item_of_symbol(symbol),
            (Value::Setting | Value::Unresolved, _) => whole.clone(),
            _ => Value::Plain,
        }
    }

    /// Some of the elements. `bounds` are those of a slice that is written with numbers.
    pub(super) fn slice(&mut self, whole: &Value, bounds: Option<(i64, i64)>) -> Value {
        match (whole, bounds) {
            (Value::Tuple(parts), Some((start, end))) => {
                let len = parts.len() as i64;
                let [start, end] = [start, end]
                    .map(|at| if at < 0 { len + at } else { at }.clamp(0, len) as usize);
                Value::Tuple(parts[start..end.max(start)].into())
            }
            _ if whole.is_collection() => bag(&mut self.trace, whole.parts()),
            _ => whole.clone(),
        }
    }

    /// The tensors that index another. Those on the CPU may index any.
    fn indices(&mut self, frame: &mut Frame, index: &'static Expr) -> Vec<Operand> {
        let parts = index
            .as_tuple_expr()
            .map_or(std::slice::from_ref(index), |tuple| &tuple.elts);
        let operands: Vec<_> = parts.iter().map(|part| self.operand(frame, part)).collect();
        let is_placed = |it: &Operand| {
            it.value
                .all_sources()
                .iter()
                .any(|source| !self.trace.agree(*source, Source::HOST))
        };
        operands.into_iter().filter(is_placed).collect()
    }

    pub(super) fn subscript(&mut self, frame: &mut Frame, it: &'static ExprSubscript) -> Value {
        let whole = self.operand(frame, &it.value);
        if let Expr::Slice(slice) = &*it.slice {
            let mut bound = |expr: &'static Option<Box<Expr>>, default| match expr
                .as_ref()
                .map(|it| self.eval(frame, it))
            {
                Some(Value::Integer(at)) => Some(at).filter(|at| at.abs() < FIRST_COUNT / 2),
                other => other.is_none().then_some(default),
            };
            let bounds = bound(&slice.lower, 0).zip(bound(&slice.upper, i64::MAX));
            return self.slice(&whole.value, bounds.filter(|_| slice.step.is_none()));
        }
        let is_tensor = matches!(whole.value, Value::Tensor(..) | Value::Mixed(_));
        let operands = match it.slice.is_tuple_expr() {
            true => self.indices(frame, &it.slice),
            false => match self.operand(frame, &it.slice) {
                index if is_tensor && !index.value.all_sources().is_empty() => Vec::from_iter(
                    Some(index)
                        .filter(|it| !self.trace.agree(it.value.all_sources()[0], Source::HOST)),
                ),
                index => return self.item(frame, &whole.value, &index.value, it),
            },
        };
        let operands: Vec<_> = std::iter::once(whole)
            .chain(operands)
            .filter(|_| is_tensor)
            .collect();
        self.compute(
            frame,
            ("an index", Some(Purpose::Write)),
            it.range,
            &operands,
        )
        .map_or(Value::Plain, Value::tensor)
    }

    pub(super) fn store_item(
        &mut self,
        frame: &mut Frame,
        target: &'static ExprSubscript,
        given: Operand,
    ) {
        let mut whole = self.operand(frame, &target.value);
        // A dict that `__init__` left empty.
        if matches!(whole.value, Value::Setting) && !given.value.all_sources().is_empty() {
            whole.value = Value::Record(Rc::new([]));
        }
        if let Value::Tensor(..) | Value::Mixed(_) = whole.value {
            // A write to a plain slice copies from any device. A write by tensor indices moves only the indices.
            if !self.indices(frame, &target.slice).is_empty() && !given.value.is_collection() {
                self.compute(
                    frame,
                    ("a write by index", Some(Purpose::Write)),
                    target.range,
                    &[whole, given],
                );
            }
            return;
        }
        let value = match (self.eval(frame, &target.slice), &whole.value) {
            (Value::Text(name), Value::Record(_)) => {
                return self.store_field(frame, &target.value, whole.value, name, given.value);
            }
            (Value::Integer(at @ 0..FIRST_COUNT), Value::Tuple(parts))
                if (at as usize) < parts.len() =>
            {
                let mut parts = parts.to_vec();
                parts[at as usize] = given.value;
                Value::Tuple(parts.into())
            }
            (_, Value::Record(fields)) => Value::Record(
                fields
                    .iter()
                    .cloned()
                    .chain([(REST, given.value)])
                    .fold(Vec::new(), |fields, field| {
                        self.with_field(fields, field, true)
                    })
                    .into(),
            ),
            _ if whole.value.is_collection() => bag(
                &mut self.trace,
                whole.value.parts().into_iter().chain([given.value]),
            ),
            (_, Value::Symbol(_)) => {
                let place = frame.function.module.location(target);
                return self.note_kept_outside(frame, place, &given.value);
            }
            _ => return,
        };
        self.replace(frame, &target.value, value);
    }

    fn with_field(
        &mut self,
        mut fields: Vec<(&'static str, Value)>,
        (name, value): (&'static str, Value),
        adds: bool,
    ) -> Vec<(&'static str, Value)> {
        match fields.iter_mut().find(|(known, _)| *known == name) {
            Some((_, field)) if adds => *field = any_of(&mut self.trace, [field.clone(), value]),
            Some((_, field)) => *field = value,
            None => fields.push((name, value)),
        }
        fields
    }

    pub(super) fn store_field(
        &mut self,
        frame: &mut Frame,
        place: &'static Expr,
        whole: Value,
        name: &'static str,
        value: Value,
    ) {
        let fields = match whole {
            Value::Record(fields) => fields.to_vec(),
            other => vec![(REST, other)],
        };
        let fields = self.with_field(fields, (name, value), false);
        self.replace(frame, place, Value::Record(fields.into()));
    }

    /// Changes the collection that an expression names.
    pub(super) fn replace(&mut self, frame: &mut Frame, place: &'static Expr, value: Value) {
        let borrowed = frame
            .borrowed
            .iter()
            .find(|(name, _)| Some(*name) == name_of(place))
            .copied();
        frame
            .changes
            .extend(borrowed.map(|(_, theirs)| (theirs.unwrap_or(place), value.clone())));
        if elements_of(place).is_none() {
            self.assign(frame, place, Operand::loose(value));
        }
        frame.borrowed.extend(borrowed);
    }

    /// A method of a list, a dict or a dataclass.
    pub(super) fn collection_method(
        &mut self,
        frame: &mut Frame,
        place: &'static Expr,
        whole: Value,
        name: &str,
        arguments: &Arguments,
        location: Location,
    ) -> Value {
        let given = |at: usize| {
            arguments
                .positional
                .get(at)
                .map_or(Value::None, |it| it.value.clone())
        };
        let last = given(arguments.positional.len().saturating_sub(1));
        let changed = match (name, &whole) {
            ("append", Value::Tuple(parts)) => {
                Value::Tuple(parts.iter().cloned().chain([last]).collect())
            }
            ("append" | "insert" | "add", _) => {
                bag(&mut self.trace, whole.parts().into_iter().chain([last]))
            }
            ("extend", _) => bag(
                &mut self.trace,
                whole.parts().into_iter().chain(last.parts()),
            ),
            ("reverse" | "sort", _) => self.slice(&whole, None),
            ("update", Value::Record(fields)) => {
                let more = if let Value::Record(more) = &last {
                    more.to_vec()
                } else {
                    Vec::new()
                };
                let more = more.into_iter().chain(
                    arguments
                        .named
                        .iter()
                        .map(|(name, it)| (*name, it.value.clone())),
                );
                Value::Record(
                    more.fold(fields.to_vec(), |fields, field| {
                        self.with_field(fields, field, false)
                    })
                    .into(),
                )
            }
            ("get" | "pop" | "setdefault", _) => {
                let found = self.item(
                    frame,
                    &whole,
                    &if arguments.positional.is_empty() {
                        Value::Integer(-1)
                    } else {
                        given(0)
                    },
                    place,
                );
                if name == "pop" && !matches!(whole, Value::Record(_)) {
                    let rest = self.slice(&whole, None);
                    self.replace(frame, place, rest);
                }
                // `**kwargs` may hold more than was seen to be passed.
                return match found {
                    Value::None => any_of(&mut self.trace, [Value::Plain, given(1)]),
                    found => found,
                };
            }
            ("items", _) => return Value::Zip(Rc::new([Value::Plain, self.slice(&whole, None)])),
            ("values" | "to_tuple", _) => return self.slice(&whole, None),
            ("copy", _) => return whole,
            ("index" | "count" | "remove" | "keys" | "clear", _) => return Value::Plain,
            // It was a tensor on another path, or it is an object that is not followed, such as a cache.
            _ => {
                if whole.all_sources().is_empty() {
                    return self.plain_method(
                        frame,
                        &Value::Plain,
                        name,
                        arguments.clone(),
                        location,
                    );
                }
                return any_of(&mut self.trace, whole.parts());
            }
        };
        self.replace(frame, place, changed);
        Value::None
    }

    pub(super) fn comprehension(
        &mut self,
        frame: &mut Frame,
        element: &'static Expr,
        loops: &'static [Comprehension],
    ) -> Value {
        let (before, mut made) = (frame.variables.clone(), Vec::new());
        let is_exact = self.each_element(frame, element, loops, &mut made);
        frame.variables = before;
        if is_exact {
            Value::Tuple(made.into())
        } else {
            bag(&mut self.trace, made)
        }
    }

    /// Evaluates a comprehension into `made`. Returns whether those are exactly its elements, and not just samples.
    fn each_element(
        &mut self,
        frame: &mut Frame,
        element: &'static Expr,
        loops: &'static [Comprehension],
        made: &mut Vec<Value>,
    ) -> bool {
        let Some((first, inner)) = loops.split_first() else {
            made.push(self.eval(frame, element));
            return true;
        };
        let iterable = self.eval(frame, &first.iter);
        let count = length(&iterable);
        let mut is_exact = count.is_some() && first.ifs.is_empty();
        for turn in (0..count.unwrap_or(2))
            .take_while(|_| self.fuel > 0)
            .collect::<Vec<_>>()
        {
            let value = self.nth(frame, &iterable, turn);
            self.assign(frame, &first.target, Operand::loose(value));
            if first
                .ifs
                .iter()
                .all(|test| self.truth(frame, test) != Some(false))
            {
                is_exact &= self.each_element(frame, element, inner, made);
            }
        }
        is_exact
    }
}
