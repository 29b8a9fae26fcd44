//! Goes to one place in two values of a type, to swap it or to write a copy's cell back to its original.
//!
//! A [`Visitor`](crate::visit::Visitor) finds the path, and knows no types. These walks follow it through both values
//! at once, so the compiler knows that the two places have one type.

use std::any::Any;
use std::cell::Cell;
use std::fmt::Debug;

use crate::Shardable;
use crate::fields::{Field, Plain};
use crate::internals::{swap_if_sized, write_back_if_sized};
use crate::visit::Key;

/// How a walk along a path ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Done,
    /// One of the values has no such place, or it is in use.
    Absent,
    /// The path leads behind a pointer to this type, and the two targets are not known to have one type.
    Blocked(&'static str),
}

/// What is left of a path.
#[derive(Clone, Copy)]
pub struct Route<'a> {
    path: &'a [Key],
    outcome: &'a Cell<Outcome>,
}

impl Route<'_> {
    /// Walks along a path that a visitor has found.
    pub(crate) fn follow(path: &[Key], walk: impl FnOnce(Route<'_>)) -> Outcome {
        let steps = path.iter().filter(|key| **key != Key::Inside);
        let outcome = Cell::new(Outcome::Absent);
        walk(Route {
            path: &Vec::from_iter(steps.cloned()),
            outcome: &outcome,
        });
        outcome.get()
    }

    /// The rest of the path, if this is its next step.
    pub(crate) fn after(self, step: &Key) -> Option<Self> {
        let (next, path) = self.path.split_first()?;
        (next == step).then_some(Self { path, ..self })
    }

    /// The index that the path goes to next, and the rest of it.
    fn index(self) -> Option<(usize, Self)> {
        match *self.path.first()? {
            Key::Index(index) => self.after(&Key::Index(index)).map(|rest| (index, rest)),
            _ => None,
        }
    }

    /// The value of a map that the path goes to next, and the rest of it.
    pub(crate) fn entry<V>(
        self,
        entries: impl IntoIterator<Item = (impl Debug, V)>,
    ) -> Option<(V, Self)> {
        let mut entries = entries.into_iter();
        entries.find_map(|(key, value)| Some((value, self.after(&Key::entry(&key))?)))
    }

    pub(crate) fn finish(self) {
        self.outcome.set(Outcome::Done);
    }

    /// Swaps the two values if the path ends here, and else goes on inside them.
    pub(crate) fn swap<M, T: Field<M>>(self, one: &mut T, other: &mut T) {
        if self.path.is_empty() {
            std::mem::swap(one, other);
            self.finish();
        } else {
            T::swap_inside(one, other, self);
        }
    }

    /// Swaps the skipped field that has this number in its struct, if the path ends at it.
    pub fn swap_skipped<T>(self, number: usize, one: &mut T, other: &mut T) {
        if self.path == [Key::Skipped(number)] {
            std::mem::swap(one, other);
            self.finish();
        }
    }

    pub(crate) fn swap_items<'v, M, T: Field<M> + 'v>(
        self,
        one: impl Iterator<Item = &'v mut T>,
        other: impl Iterator<Item = &'v mut T>,
    ) {
        if let Some((index, rest)) = self.index()
            && let Some((one, other)) = one.zip(other).nth(index)
        {
            rest.swap::<M, T>(one, other);
        }
    }

    pub(crate) fn write_back_items<'v, M, T: Field<M> + 'v>(
        self,
        originals: impl Iterator<Item = &'v T>,
        copies: impl Iterator<Item = &'v T>,
    ) {
        if let Some((index, rest)) = self.index()
            && let Some((original, copy)) = originals.zip(copies).nth(index)
        {
            T::write_back_inside(original, copy, rest);
        }
    }

    /// Goes on inside two values that may be trait objects.
    pub(crate) fn swap_behind<T: Shardable + ?Sized>(self, one: &mut T, other: &mut T) {
        if swap_if_sized(one, other, self) {
            return;
        }
        match (one.__known_mut(), other.__known_mut()) {
            (Some(one), Some(other)) => one.swap_with(other, self),
            _ => self.block::<T>(),
        }
    }

    /// Goes on inside two values that may be trait objects.
    pub(crate) fn write_back_behind<T: Shardable + ?Sized>(
        original: &T,
        copy: &T,
        route: Route<'_>,
    ) {
        if write_back_if_sized(original, copy, route) {
            return;
        }
        match (original.__known(), copy.__known()) {
            (Some(original), Some(copy)) => original.write_back_from(copy, route),
            _ => route.block::<T>(),
        }
    }

    fn block<T: ?Sized>(self) {
        self.outcome
            .set(Outcome::Blocked(std::any::type_name::<T>()));
    }
}

/// A type whose values can be walked in pairs: any `Shardable` one but a trait object.
pub trait Paired {
    /// Goes on with a swap inside the two.
    fn swap_with(&mut self, other: &mut Self, route: Route<'_>);

    /// Goes on with a write-back inside the two.
    fn write_back_from(&self, copy: &Self, route: Route<'_>);
}

impl<T: Shardable> Paired for T {
    fn swap_with(&mut self, other: &mut Self, route: Route<'_>) {
        self.__swap(other, route);
    }

    fn write_back_from(&self, copy: &Self, route: Route<'_>) {
        self.__write_back(copy, route);
    }
}

impl<T: Shardable> Paired for [T] {
    fn swap_with(&mut self, other: &mut Self, route: Route<'_>) {
        route.swap_items::<Plain, T>(self.iter_mut(), other.iter_mut());
    }

    fn write_back_from(&self, copy: &Self, route: Route<'_>) {
        route.write_back_items::<Plain, T>(self.iter(), copy.iter());
    }
}

impl Paired for str {
    fn swap_with(&mut self, _: &mut Self, _: Route<'_>) {}

    fn write_back_from(&self, _: &Self, _: Route<'_>) {}
}

/// A value behind a trait object that can be asked for its type. The derive offers that for a type with no generic
/// parameters, since any other may borrow.
pub trait Known: Any {
    /// Goes on with a swap, if the other has this type.
    fn swap_with(&mut self, other: &mut dyn Any, route: Route<'_>);

    /// Goes on with a write-back, if the copy has this type.
    fn write_back_from(&self, copy: &dyn Any, route: Route<'_>);
}

impl<T: Shardable + Any> Known for T {
    fn swap_with(&mut self, other: &mut dyn Any, route: Route<'_>) {
        if let Some(other) = other.downcast_mut() {
            self.__swap(other, route);
        }
    }

    fn write_back_from(&self, copy: &dyn Any, route: Route<'_>) {
        if let Some(copy) = copy.downcast_ref() {
            self.__write_back(copy, route);
        }
    }
}
