//! Abstract values. A value keeps its shape, and each tensor in it is reduced to its source.

use std::rc::Rc;

use super::{Key, Layers, Place, Source, Sources};
use crate::ids::{CallableId, Src, TypeId};

/// `T` is the front end's notion of a type.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Value<T> {
    /// No value: the inside of `None` or of an empty list.
    Never,
    /// It is known to hold no tensor.
    Plain,
    /// A default whose type is not known. It holds no tensor yet.
    Blank,
    Integer(i64),
    /// A number that can be recognised when it is seen again.
    Scalar(Src),
    /// Among an iterator's items: the item's position.
    Counter,
    Tensor(Src),
    Device(Src),
    /// Of an unknown type, which may hold tensors.
    Opaque(Src),
    /// Of a known type, whose fields are worked out when they are read.
    Object(T, Src),
    /// Of a type of the program, with the fields of every variant.
    Record(TypeId, Rc<[Self]>),
    Maybe(Rc<Self>),
    Many(Collection, Rc<Self>),
    Tuple(Rc<[Self]>),
    /// A mutable reference to one of these.
    Borrow(Rc<[Place]>),
    /// One of these closures or functions.
    Callable(Rc<[CallableId]>),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Collection {
    List,
    Map,
    /// A lock or a cell, whose contents can change behind any reference.
    Cell,
    /// An iterator. It is `aligned` while its nth item is the nth of the list that it came from.
    Iter {
        aligned: bool,
    },
}

impl<T: Clone> Value<T> {
    pub fn maybe(inner: Self) -> Self {
        Self::Maybe(Rc::new(inner))
    }

    pub fn list(element: Self) -> Self {
        Self::Many(Collection::List, Rc::new(element))
    }

    pub fn iter(item: Self, aligned: bool) -> Self {
        Self::Many(Collection::Iter { aligned }, Rc::new(item))
    }

    pub fn pair(first: Self, second: Self) -> Self {
        Self::Tuple(Rc::new([first, second]))
    }

    /// A borrow of a whole variable.
    pub fn borrow(slot: usize) -> Self {
        let path = Vec::new();
        Self::Borrow(Rc::new([Place { slot, path }]))
    }

    pub fn is_scalar(&self) -> bool {
        matches!(
            self,
            Self::Plain | Self::Blank | Self::Integer(_) | Self::Scalar(_) | Self::Counter
        )
    }

    /// The index that a number is, if it can be recognised.
    pub fn key(&self) -> Option<Key> {
        match self {
            Self::Integer(number) => Some(Key::Integer(*number)),
            Self::Scalar(identity) => Some(Key::Scalar(*identity)),
            _ => None,
        }
    }

    pub fn has_borrow(&self) -> bool {
        self.any(&|part| matches!(part, Self::Borrow(_)))
    }

    pub fn has_callable(&self) -> bool {
        self.any(&|part| matches!(part, Self::Callable(_)))
    }

    pub fn parts(&self) -> &[Self] {
        match self {
            Self::Record(_, parts) | Self::Tuple(parts) => parts,
            Self::Maybe(inner) | Self::Many(_, inner) => std::slice::from_ref(inner),
            _ => &[],
        }
    }

    pub fn any(&self, test: &impl Fn(&Self) -> bool) -> bool {
        test(self) || self.parts().iter().any(|part| part.any(test))
    }

    /// Visits this value and all that are inside it.
    pub fn each(&self, visit: &mut impl FnMut(&Self)) {
        visit(self);
        self.parts().iter().for_each(|part| part.each(visit));
    }

    /// Replaces each innermost value. `change` is also told whether the value is in a collection.
    pub fn map(&self, mut change: impl FnMut(&Self, bool) -> Self) -> Self {
        self.map_within(false, &mut change)
    }

    fn map_within(&self, listed: bool, change: &mut impl FnMut(&Self, bool) -> Self) -> Self {
        let mut all = |parts: &[Self]| {
            parts
                .iter()
                .map(|part| part.map_within(listed, change))
                .collect()
        };
        match self {
            Self::Record(id, fields) => Self::Record(*id, all(fields)),
            Self::Tuple(members) => Self::Tuple(all(members)),
            Self::Maybe(inner) => Self::maybe(inner.map_within(listed, change)),
            Self::Many(kind, element) => {
                Self::Many(*kind, Rc::new(element.map_within(true, change)))
            }
            leaf => change(leaf, listed),
        }
    }

    /// Changes the source of each innermost value.
    pub fn map_sources(&self, mut change: impl FnMut(Src) -> Src) -> Self {
        self.map(|leaf, _| {
            leaf.source()
                .map_or(leaf.clone(), |old| leaf.with_source(change(old)))
        })
    }

    /// Changes each place that the value borrows.
    pub fn map_places(&self, change: impl Fn(&Place) -> Place) -> Self {
        self.map(|leaf, _| match leaf {
            Self::Borrow(places) => Self::Borrow(places.iter().map(&change).collect()),
            leaf => leaf.clone(),
        })
    }

    /// The source of an innermost value.
    pub fn source(&self) -> Option<Src> {
        match self {
            Self::Tensor(source)
            | Self::Device(source)
            | Self::Opaque(source)
            | Self::Object(_, source) => Some(*source),
            _ => None,
        }
    }

    /// The same innermost value, from another source.
    pub fn with_source(&self, source: Src) -> Self {
        match self {
            Self::Tensor(_) => Self::Tensor(source),
            Self::Device(_) => Self::Device(source),
            Self::Opaque(_) => Self::Opaque(source),
            Self::Object(ty, _) => Self::Object(ty.clone(), source),
            other => other.clone(),
        }
    }

    /// Forgets which numbers its numbers are.
    pub fn without_numbers(&self) -> Self {
        self.map(|leaf, _| match leaf {
            Self::Integer(_) | Self::Scalar(_) => Self::Plain,
            leaf => leaf.clone(),
        })
    }

    /// Forgets which of an iterator's numbers are positions.
    pub fn uncounted(&self) -> Self {
        self.map(|leaf, _| match leaf {
            Self::Counter => Self::Plain,
            leaf => leaf.clone(),
        })
    }
}

impl Sources {
    /// Moves each source whose device `select` accepts to a new device, described by `change`. Sources that shared a
    /// device still do.
    pub fn renew<T: Clone>(
        &mut self,
        value: &Value<T>,
        select: impl Fn(&Source) -> bool,
        change: impl Fn(&mut Source),
    ) -> Value<T> {
        let mut renewed: Vec<((Src, bool), Src)> = Vec::new();
        value.map(|leaf, listed| {
            let Some(old) = (leaf.source()).filter(|old| select(&self[self.device(*old)])) else {
                return leaf.clone();
            };
            let (key, many) = ((self.device(old), listed), self.is_many(old));
            if let Some((_, new)) = renewed.iter().find(|(known, _)| *known == key) {
                return leaf.with_source(self.rebase(old, *new));
            }
            let new = self.apart(old, |source| {
                source.many = many;
                change(source);
            });
            renewed.push((key, new));
            leaf.with_source(new)
        })
    }

    /// The elements of a collection, in another order.
    pub fn shift<T: Clone>(&mut self, value: &Value<T>) -> Value<T> {
        let is_many = |source: &Source| source.many;
        self.renew(&value.uncounted(), is_many, |source| {
            source.shifted = true;
            if let Layers::All(list) = source.layers {
                source.layers = Layers::Other(list);
            }
        })
    }

    /// Makes a value from one turn of a loop stand for those of all turns. `floor` is the loop's first source.
    pub fn generalise<T: Clone>(&mut self, value: &Value<T>, floor: Src) -> Value<T> {
        let varies = |source: &Source| source.newest >= floor;
        let spread = |source: &mut Source| (source.many, source.shifted) = (true, true);
        self.renew(value, varies, spread)
            .map_places(Place::anywhere)
            .without_numbers()
    }

    /// The value as it is once the device of `moved` is known to be that of `fixed`.
    pub fn identify<T: Clone>(&mut self, value: &Value<T>, moved: Src, fixed: Src) -> Value<T> {
        value.map(|leaf, _| match leaf {
            Value::Tensor(source) | Value::Device(source)
                if self.device(*source) == self.device(moved) =>
            {
                leaf.with_source(self.alias(self[*source].clone(), fixed))
            }
            leaf => leaf.clone(),
        })
    }
}
