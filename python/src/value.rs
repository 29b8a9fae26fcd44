//! Values with each tensor reduced to its source, and how those of two paths merge.

use std::rc::Rc;

use shardable_analyzer::front_end::{Merge, Source, Trace};

use crate::program::{Class, Code, Function, Symbol};

/// A list keeps this many different elements. Beyond it, two are merged.
const MAX_ELEMENTS: usize = 12;
/// Values that are nested deeper are flattened, since a loop can wrap one at each turn.
const MAX_NESTING: usize = 6;

pub(crate) type Variables = Vec<(&'static str, Value)>;

/// What else a tensor's variable may hold, which matters to a bridge.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) struct Doubt {
    pub is_none: bool,
    pub is_number: bool,
    /// Any structure of tensors on that device.
    pub is_structure: bool,
}

#[derive(Clone)]
pub(crate) enum Value {
    None,
    /// Anything that holds no tensor.
    Plain,
    /// An attribute that `__init__` sets to something of which nothing is known, such as a part of the config.
    Setting,
    /// What code that cannot be seen gave, or an attribute that is not seen to be set.
    Unresolved,
    Bool(bool),
    Integer(i64),
    Text(&'static str),
    Tensor(Source, Doubt),
    Device(Source),
    /// A tensor, or a structure whose parts may each be on a device of their own.
    Mixed(Source),
    Tuple(Rc<[Value]>),
    /// Any number of each of these, in any order.
    Bag(Rc<[Value]>),
    /// A dict, or a dataclass of results.
    Record(Rc<[(&'static str, Value)]>),
    /// What `zip` and `enumerate` give.
    Zip(Rc<[Value]>),
    Range,
    /// A module or a list of modules, by its number in the run.
    Node(usize),
    /// One of several modules or functions.
    Either(Rc<[Value]>),
    Symbol(Symbol),
    Method(usize, Function),
    Closure(Rc<Closure>),
    /// A function as its decorator gets it.
    Undecorated(Function),
    /// What `functools.partial` gives.
    Partial(Rc<Partial>),
    /// `super()` in a method of this class.
    Super(usize, &'static Class),
    /// A function of a library that needs all its tensors on one device: an attention kernel, or a loss.
    Kernel(&'static str),
}

pub(crate) struct Closure {
    pub code: Code,
    pub variables: Variables,
}

pub(crate) struct Partial {
    pub callee: Value,
    pub positional: Vec<Value>,
    pub named: Variables,
}

impl Value {
    pub fn tensor(source: Source) -> Self {
        Self::Tensor(source, Doubt::default())
    }

    pub fn structure(source: Source) -> Self {
        Self::Tensor(
            source,
            Doubt {
                is_structure: true,
                ..Doubt::default()
            },
        )
    }

    /// Adds the source of every tensor in it.
    pub fn sources(&self, found: &mut Vec<Source>) {
        match self {
            Self::Tensor(source, _) | Self::Mixed(source) => {
                found.extend((!found.contains(source)).then_some(*source))
            }
            Self::Tuple(parts) | Self::Bag(parts) | Self::Zip(parts) => {
                parts.iter().for_each(|part| part.sources(found))
            }
            Self::Record(fields) => fields.iter().for_each(|(_, field)| field.sources(found)),
            _ => {}
        }
    }

    pub fn map_sources(&self, change: &mut dyn FnMut(Source) -> Source) -> Self {
        match self {
            Self::Tensor(source, doubt) => Self::Tensor(change(*source), *doubt),
            Self::Mixed(source) => Self::Mixed(change(*source)),
            Self::Tuple(parts) => {
                Self::Tuple(parts.iter().map(|it| it.map_sources(change)).collect())
            }
            Self::Bag(parts) => Self::Bag(parts.iter().map(|it| it.map_sources(change)).collect()),
            Self::Record(fields) => Self::Record(
                fields
                    .iter()
                    .map(|(name, it)| (*name, it.map_sources(change)))
                    .collect(),
            ),
            other => other.clone(),
        }
    }

    pub fn all_sources(&self) -> Vec<Source> {
        let mut found = Vec::new();
        self.sources(&mut found);
        found
    }

    pub fn is_collection(&self) -> bool {
        matches!(self, Self::Tuple(_) | Self::Bag(_) | Self::Record(_))
    }

    fn is_callable(&self) -> bool {
        matches!(
            self,
            Self::Node(_)
                | Self::Either(_)
                | Self::Symbol(_)
                | Self::Method(..)
                | Self::Closure(_)
                | Self::Undecorated(_)
                | Self::Partial(_)
                | Self::Kernel(_)
        )
    }

    pub fn is_number(&self) -> bool {
        matches!(self, Self::Plain | Self::Bool(_) | Self::Integer(_)) || self.is_opaque()
    }

    pub fn is_opaque(&self) -> bool {
        matches!(self, Self::Setting | Self::Unresolved)
    }

    /// Whether whoever gets it can reach a module, or run the model's code.
    pub fn holds_module(&self) -> bool {
        match self {
            Self::Node(_) | Self::Method(..) | Self::Closure(_) | Self::Partial(_) => true,
            Self::Either(parts) | Self::Tuple(parts) | Self::Bag(parts) | Self::Zip(parts) => {
                parts.iter().any(Self::holds_module)
            }
            Self::Record(fields) => fields.iter().any(|(_, field)| field.holds_module()),
            _ => false,
        }
    }

    /// Its elements, or itself if it has none of its own.
    pub fn parts(&self) -> Vec<Self> {
        match self {
            Self::Tuple(parts) | Self::Bag(parts) | Self::Either(parts) => parts.to_vec(),
            Self::Record(fields) => fields.iter().map(|(_, field)| field.clone()).collect(),
            other => vec![other.clone()],
        }
    }

    /// A cheap test, which may say no for equal values.
    pub fn is_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::None, Self::None)
            | (Self::Plain, Self::Plain)
            | (Self::Range, Self::Range)
            | (Self::Setting, Self::Setting)
            | (Self::Unresolved, Self::Unresolved) => true,
            (Self::Bool(a), Self::Bool(b)) => a == b,
            (Self::Integer(a), Self::Integer(b)) => a == b,
            (Self::Text(a), Self::Text(b)) | (Self::Kernel(a), Self::Kernel(b)) => a == b,
            (Self::Tensor(a, x), Self::Tensor(b, y)) => (a, x) == (b, y),
            (Self::Device(a), Self::Device(b)) | (Self::Mixed(a), Self::Mixed(b)) => a == b,
            (Self::Node(a), Self::Node(b)) => a == b,
            (Self::Tuple(a), Self::Tuple(b))
            | (Self::Bag(a), Self::Bag(b))
            | (Self::Either(a), Self::Either(b)) => Rc::ptr_eq(a, b),
            (Self::Record(a), Self::Record(b)) => Rc::ptr_eq(a, b),
            (Self::Closure(a), Self::Closure(b)) => Rc::ptr_eq(a, b),
            (Self::Partial(a), Self::Partial(b)) => Rc::ptr_eq(a, b),
            (Self::Method(a, f), Self::Method(b, g)) => (a, f) == (b, g),
            (Self::Symbol(a), Self::Symbol(b)) => a == b,
            _ => false,
        }
    }

    fn is_nested_within(&self, levels: usize) -> bool {
        let fits = |part: &Self| levels > 0 && part.is_nested_within(levels - 1);
        match self {
            Self::Tuple(parts) | Self::Bag(parts) | Self::Zip(parts) => parts.iter().all(fits),
            Self::Record(fields) => fields.iter().all(|(_, field)| fits(field)),
            _ => true,
        }
    }

    /// The value as it is stored in a variable, which bounds its size.
    pub fn bounded(self, trace: &mut Trace) -> Self {
        match &self {
            _ if !self.is_nested_within(MAX_NESTING) => {
                bag(trace, self.all_sources().into_iter().map(Self::Mixed))
            }
            Self::Tuple(parts) if parts.len() > 2 * MAX_ELEMENTS => bag(trace, self.parts()),
            _ => self,
        }
    }
}

fn distinct(values: impl IntoIterator<Item = Value>) -> Vec<Value> {
    let mut kept: Vec<Value> = Vec::new();
    for value in values {
        if !kept.iter().any(|known| known.is_same(&value)) {
            kept.push(value);
        }
    }
    kept
}

pub(crate) fn bag(trace: &mut Trace, values: impl IntoIterator<Item = Value>) -> Value {
    let mut kept = distinct(values);
    while let Some(last) = (kept.len() > MAX_ELEMENTS).then(|| kept.pop()).flatten() {
        kept[1] = merge(trace, &mut Merge::default(), &kept[1], &last);
    }
    Value::Bag(kept.into())
}

/// Any one of these, on a device that is known only if they all have it.
pub(crate) fn any_of(trace: &mut Trace, values: impl IntoIterator<Item = Value>) -> Value {
    let merged = values
        .into_iter()
        .reduce(|a, b| merge(trace, &mut Merge::default(), &a, &b));
    merged.unwrap_or(Value::Plain)
}

pub(crate) fn merge(trace: &mut Trace, paths: &mut Merge, one: &Value, other: &Value) -> Value {
    use Value as V;
    match (one, other) {
        _ if one.is_same(other) => one.clone(),
        (V::Tensor(a, x), V::Tensor(b, y)) => {
            let doubt = Doubt {
                is_none: x.is_none || y.is_none,
                is_number: x.is_number || y.is_number,
                is_structure: x.is_structure || y.is_structure,
            };
            V::Tensor(trace.merge(paths, *a, *b), doubt)
        }
        (V::Device(a), V::Device(b)) => V::Device(trace.merge(paths, *a, *b)),
        (V::Mixed(a) | V::Tensor(a, _), V::Mixed(b) | V::Tensor(b, _)) => {
            V::Mixed(trace.merge(paths, *a, *b))
        }
        (V::Tensor(source, doubt), plain) | (plain, V::Tensor(source, doubt))
            if !plain.is_collection() =>
        {
            let is_none = doubt.is_none || matches!(plain, V::None);
            V::Tensor(
                *source,
                Doubt {
                    is_none,
                    is_number: doubt.is_number || plain.is_number(),
                    ..*doubt
                },
            )
        }
        (V::Tuple(a), V::Tuple(b)) if a.len() == b.len() => V::Tuple(
            a.iter()
                .zip(b.iter())
                .map(|(a, b)| merge(trace, paths, a, b))
                .collect(),
        ),
        (V::Record(a), V::Record(b)) => {
            let mut fields = a.to_vec();
            for (name, value) in b.iter() {
                match fields.iter_mut().find(|(other, _)| other == name) {
                    Some((_, field)) => *field = merge(trace, paths, field, value),
                    None => fields.push((name, value.clone())),
                }
            }
            V::Record(fields.into())
        }
        // The caller gave what is otherwise computed, so it has the same shape.
        (V::Record(fields), whole @ (V::Tensor(..) | V::Mixed(_)))
        | (whole @ (V::Tensor(..) | V::Mixed(_)), V::Record(fields)) => {
            let field =
                |(name, field): &(&'static str, V)| (*name, merge(trace, paths, field, whole));
            V::Record(fields.iter().map(field).collect())
        }
        (a, b)
            if (a.is_collection() || b.is_collection())
                && [a, b]
                    .iter()
                    .all(|it| it.is_collection() || !it.all_sources().is_empty()) =>
        {
            bag(trace, a.parts().into_iter().chain(b.parts()))
        }
        (a, b)
            if (a.is_callable() || b.is_callable())
                && [a, b].iter().all(|it| it.is_callable() || it.is_opaque()) =>
        {
            V::Either(distinct(a.parts().into_iter().chain(b.parts())).into())
        }
        (kept, _) | (_, kept)
            if kept.is_collection()
                || kept.is_callable()
                || matches!(kept, V::Mixed(_) | V::Device(_) | V::Zip(_)) =>
        {
            kept.clone()
        }
        (V::Unresolved, _) | (_, V::Unresolved) => V::Unresolved,
        (V::Setting, _) | (_, V::Setting) => V::Setting,
        _ => V::Plain,
    }
}

/// The variables after either of two paths. A path that has ended is `None`.
pub(crate) fn merge_paths(
    trace: &mut Trace,
    one: Option<Variables>,
    other: Option<Variables>,
) -> Option<Variables> {
    let (mut one, other) = match (one, other) {
        (Some(one), Some(other)) => (one, other),
        (one, other) => return one.or(other),
    };
    let mut paths = Merge::default();
    for (at, (name, value)) in other.into_iter().enumerate() {
        // Both began as one list, so most variables are in the same place.
        let same_place = one
            .get(at)
            .is_some_and(|(known, _)| *known == name)
            .then_some(at);
        match same_place.or_else(|| one.iter().position(|(known, _)| *known == name)) {
            Some(at) if one[at].1.is_same(&value) => {}
            Some(at) => one[at].1 = merge(trace, &mut paths, &one[at].1, &value),
            None => one.push((name, value)),
        }
    }
    Some(one)
}

/// One operand of an operation. It has no expression if it came out of a list or `**kwargs`.
#[derive(Clone)]
pub(crate) struct Operand {
    pub expr: Option<&'static ruff_python_ast::Expr>,
    pub value: Value,
}

impl Operand {
    /// One that has no expression.
    pub fn loose(value: Value) -> Self {
        Self { expr: None, value }
    }
}
