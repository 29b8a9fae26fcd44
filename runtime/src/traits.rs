//! The `Shardable` trait, and its helpers for copying a value and for listing a model's whole types.

use std::ops::Range;

use crate::fields::Fields;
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

    /// A shallow copy, for types that need not be `Clone`.
    #[doc(hidden)]
    fn __duplicate(&self) -> Option<Self>
    where
        Self: Sized,
    {
        Fields::duplicate(self)
    }

    /// Drops a copy. The `Drop` of the user's own types is left for the original to run.
    #[doc(hidden)]
    fn __discard(self)
    where
        Self: Sized,
    {
        Fields::discard(self);
    }

    /// Where the value is, behind any pointers.
    #[doc(hidden)]
    fn __addresses(&self) -> Range<usize> {
        addresses_of(self)
    }

    #[doc(hidden)]
    fn __census(census: &mut Census)
    where
        Self: Sized,
    {
        Fields::<Self>::census(census);
    }

    /// Lists the fields of a derived struct. With none listed, there is no copy and nothing to count.
    #[doc(hidden)]
    fn __fields(_fields: &mut Fields<'_, Self>)
    where
        Self: Sized,
    {
    }
}

pub(crate) fn addresses_of<T: ?Sized>(value: &T) -> Range<usize> {
    let start = std::ptr::from_ref(value).addr();
    start..start + size_of_val(value)
}

/// What lets a slice or a trait object be copied. Every `Shardable` type has it.
#[doc(hidden)]
pub trait Erased {
    /// The data pointer of a `Box<Self>` that holds a copy.
    fn __duplicate_boxed(&self) -> Option<*mut ()> {
        None
    }

    fn __discard_boxed(self: Box<Self>) {}
}

impl<T: Shardable> Erased for T {
    fn __duplicate_boxed(&self) -> Option<*mut ()> {
        Some(Box::into_raw(Box::new(self.__duplicate()?)).cast())
    }

    fn __discard_boxed(self: Box<Self>) {
        (*self).__discard();
    }
}

impl<T: Shardable> Erased for [T] {
    fn __duplicate_boxed(&self) -> Option<*mut ()> {
        Some(Box::into_raw(duplicate_all(self)?.into_boxed_slice()).cast())
    }

    fn __discard_boxed(self: Box<Self>) {
        self.into_vec().__discard();
    }
}

impl Erased for str {
    fn __duplicate_boxed(&self) -> Option<*mut ()> {
        Some(Box::into_raw(Box::<str>::from(self)).cast())
    }
}

/// A shallow copy of a value of any size.
pub(crate) fn duplicate_boxed<T: Shardable + ?Sized>(value: &T) -> Option<Box<T>> {
    let mut pointer = std::ptr::from_ref(value).cast_mut();
    let data = (&raw mut pointer).cast::<*mut ()>();
    // SAFETY: every pointer is at least one word long. If that word is not its address, nothing is copied. The copy
    // has the original's concrete type or length, so the rest of the pointer holds for it too.
    unsafe {
        if *data != std::ptr::from_ref(value).cast_mut().cast() {
            return None;
        }
        *data = T::__duplicate_boxed(value)?;
        Some(Box::from_raw(pointer))
    }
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
    pub(crate) fn list<T: Shardable>(&mut self) {
        let before = self.layers;
        T::__census(self);
        self.layers += self.layers - before;
    }
}

pub(crate) fn duplicate_all<'a, T: Shardable + 'a>(
    items: impl IntoIterator<Item = &'a T>,
) -> Option<Vec<T>> {
    let mut copies = Vec::new();
    for item in items {
        let Some(copy) = item.__duplicate() else {
            copies.__discard();
            return None;
        };
        copies.push(copy);
    }
    Some(copies)
}
