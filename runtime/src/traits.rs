//! The `Shardable` trait, and its helper for listing a model's whole types.

use std::ops::Range;

use crate::internals::Erased;
use crate::pairs::{Known, Route};
use crate::visit::{Role, Visitor, short_name};

/// A value whose tensors can be found and placed: a model, a part of one, or an argument.
///
/// Implement it with `#[derive(Shardable)]`, or manually through [`Members`](crate::Members). It is implemented for
/// candle's tensors, layers and caches, for scalars and strings, and for std's containers, pointers and locks.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not `Shardable`",
    label = "its tensors cannot be found",
    note = "add `#[derive(Shardable)]` to it, or mark the field `#[shard(opaque)]`, \
        or `#[shard(skip)]` if it holds no tensor and no device"
)]
pub trait Shardable: Erased {
    /// The names of the outermost types under this one that are never cut, in alphabetical order.
    ///
    /// Single layers, such as `Linear`, are left out. So are the types behind a trait object.
    fn no_split_modules() -> Vec<&'static str>
    where
        Self: Sized,
    {
        let mut census = Census::default();
        Self::__census(&mut census);
        census.whole.sort_unstable();
        census.whole.dedup();
        census.whole
    }

    #[doc(hidden)]
    fn __visit(&self, visitor: &mut dyn Visitor);

    #[doc(hidden)]
    fn __visit_mut(&mut self, visitor: &mut dyn Visitor);

    /// A shallow copy, for types that need not be `Clone`. A type with a `Drop` of its own is copied only by `Clone`.
    #[doc(hidden)]
    fn __duplicate(&self) -> Option<Self>
    where
        Self: Sized,
    {
        None
    }

    /// Where the value is, behind any pointers.
    #[doc(hidden)]
    fn __addresses(&self) -> Range<usize> {
        addresses_of(self)
    }

    #[doc(hidden)]
    fn __census(_census: &mut Census)
    where
        Self: Sized,
    {
    }

    /// Swaps the place inside two values that a route leads to.
    #[doc(hidden)]
    fn __swap(&mut self, _other: &mut Self, _route: Route<'_>)
    where
        Self: Sized,
    {
    }

    /// Gives the cell that a route leads to the contents of its twin in a copy.
    #[doc(hidden)]
    fn __write_back(&self, _copy: &Self, _route: Route<'_>)
    where
        Self: Sized,
    {
    }

    #[doc(hidden)]
    fn __known(&self) -> Option<&dyn Known> {
        None
    }

    #[doc(hidden)]
    fn __known_mut(&mut self) -> Option<&mut dyn Known> {
        None
    }
}

pub(crate) fn addresses_of<T: ?Sized>(value: &T) -> Range<usize> {
    let start = std::ptr::from_ref(value).addr();
    start..start + size_of_val(value)
}

/// Collects the whole types under a type, with no value at hand.
#[derive(Default)]
pub struct Census {
    whole: Vec<&'static str>,
    layers: usize,
    /// The types being counted, each with the lengths at its start.
    open: Vec<(&'static str, Role, usize, usize)>,
}

impl Census {
    /// Whether to count the fields of a derived type. If so, [`Census::leave`] follows them.
    pub fn enter(&mut self, name: &'static str, role: Role) -> bool {
        let is_new = self.open.iter().all(|(open, ..)| *open != name);
        self.open
            .extend(is_new.then_some((name, role, self.whole.len(), self.layers)));
        is_new
    }

    /// Counts the type that was last entered.
    pub fn leave(&mut self) {
        let Some((name, role, whole, layers)) = self.open.pop() else {
            return;
        };
        let children = self.layers - layers;
        let is_listed = role == Role::Whole || (role == Role::Undeclared && children > 1);
        if is_listed {
            self.whole.truncate(whole);
            self.whole.push(short_name(name));
        }
        self.layers = layers + usize::from(is_listed || children > 0);
    }

    /// Counts a layer that has weights.
    pub(crate) fn layer(&mut self) {
        self.layers += 1;
    }

    /// Counts a list, which may hold many of its element.
    pub(crate) fn list(&mut self, element: fn(&mut Self)) {
        let before = self.layers;
        element(self);
        self.layers += self.layers - before;
    }
}
