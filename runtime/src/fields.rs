//! What a derived type does with each of its fields.
//!
//! The derive writes one call of [`Field`] for each field and each walk. A marker says how to see into the field's
//! type, for the types that `Shardable` cannot see into.

use std::marker::PhantomData;
use std::ops::Deref;

use crate::Shardable;
use crate::pairs::{Paired, Route};
use crate::traits::Census;
use crate::visit::{Follow, Key, Node, Slot, Visitor, identity};

/// The marker of a type that is `Shardable`.
pub struct Plain;

/// The marker of a type that is declared opaque. A call finds such a value by its address.
pub struct Sealed;

/// The marker of a boxed slice. Two such boxes are known to hold one type.
pub struct Boxed;

/// The marker of an `Option` of a type with the marker `M`.
pub struct InOption<M>(M);

/// The marker of a `Vec` of a type with the marker `M`.
pub struct InVec<M>(M);

/// The walks over a field or an element, as the marker `M` sees it.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not `Shardable`",
    label = "its tensors cannot be found",
    note = "add `#[derive(Shardable)]` to it, or mark the field `#[shard(opaque)]`, \
        or `#[shard(skip)]` if it holds no tensor and no device"
)]
#[allow(unused_variables)]
pub trait Field<M = Plain>: Sized {
    /// Walks the value, read-only.
    fn show(&self, visitor: &mut dyn Visitor);

    /// Walks the value.
    fn show_mut(&mut self, visitor: &mut dyn Visitor) {
        self.show(visitor);
    }

    /// Goes on with a swap inside two values.
    fn swap_inside(&mut self, other: &mut Self, route: Route<'_>) {}

    /// Goes on with a write-back inside two values.
    fn write_back_inside(&self, copy: &Self, route: Route<'_>) {}

    /// Counts the layers of the type.
    fn census(census: &mut Census);

    /// A shallow copy. With none, the derive may still try `Clone`.
    fn duplicate(&self) -> Option<Self> {
        None
    }

    /// Walks a field, read-only.
    fn visit(&self, name: &'static str, follow: Follow, visitor: &mut dyn Visitor) {
        self.visit_at(follow.node(name), visitor);
    }

    /// Walks a field.
    fn visit_mut(&mut self, name: &'static str, follow: Follow, visitor: &mut dyn Visitor) {
        self.visit_at_mut(follow.node(name), visitor);
    }

    /// Walks a field or an element, read-only.
    fn visit_at(&self, node: Node<'_>, visitor: &mut dyn Visitor) {
        if visitor.enter(node) {
            visitor.slot(Slot::shared(self));
            self.show(visitor);
            visitor.leave();
        }
    }

    /// Walks a field or an element.
    fn visit_at_mut(&mut self, node: Node<'_>, visitor: &mut dyn Visitor) {
        if visitor.enter(node) {
            visitor.slot(Slot::exclusive(self));
            self.show_mut(visitor);
            visitor.leave();
        }
    }

    /// Goes on with a swap, if its path leads through this field.
    fn swap(&mut self, other: &mut Self, name: &'static str, route: Route<'_>) {
        if let Some(rest) = route.after(&Key::Field(name)) {
            rest.swap::<M, Self>(self, other);
        }
    }

    /// Goes on with a write-back, if its path leads through this field.
    fn write_back(&self, copy: &Self, name: &'static str, route: Route<'_>) {
        if let Some(rest) = route.after(&Key::Field(name)) {
            self.write_back_inside(copy, rest);
        }
    }
}

/// The methods of [`Field`] that `Shardable` has as well.
macro_rules! as_shardable {
    () => {
        fn show(&self, visitor: &mut dyn Visitor) {
            self.__visit(visitor);
        }

        fn show_mut(&mut self, visitor: &mut dyn Visitor) {
            self.__visit_mut(visitor);
        }

        fn census(census: &mut Census) {
            Self::__census(census);
        }

        fn duplicate(&self) -> Option<Self> {
            self.__duplicate()
        }
    };
}

impl<T: Shardable> Field for T {
    as_shardable!();

    fn swap_inside(&mut self, other: &mut Self, route: Route<'_>) {
        self.__swap(other, route);
    }

    fn write_back_inside(&self, copy: &Self, route: Route<'_>) {
        self.__write_back(copy, route);
    }
}

impl<T: Shardable + Paired + ?Sized> Field<Boxed> for Box<T> {
    as_shardable!();

    fn swap_inside(&mut self, other: &mut Self, route: Route<'_>) {
        T::swap_with(self, other, route);
    }

    fn write_back_inside(&self, copy: &Self, route: Route<'_>) {
        T::write_back_from(self, copy, route);
    }
}

impl<T> Field<Sealed> for T {
    fn show(&self, visitor: &mut dyn Visitor) {
        visitor.leaf::<T>(|visitor| visitor.opaque(Some(identity(self))));
    }

    fn census(census: &mut Census) {
        census.layer();
    }
}

impl<M, T: Field<M>> Field<InOption<M>> for Option<T> {
    fn show(&self, visitor: &mut dyn Visitor) {
        self.iter().for_each(|value| T::show(value, visitor));
    }

    fn show_mut(&mut self, visitor: &mut dyn Visitor) {
        self.iter_mut()
            .for_each(|value| T::show_mut(value, visitor));
    }

    fn swap_inside(&mut self, other: &mut Self, route: Route<'_>) {
        if let (Some(one), Some(other)) = (self, other) {
            T::swap_inside(one, other, route);
        }
    }

    fn write_back_inside(&self, copy: &Self, route: Route<'_>) {
        if let (Some(original), Some(copy)) = (self, copy) {
            T::write_back_inside(original, copy, route);
        }
    }

    fn census(census: &mut Census) {
        T::census(census);
    }

    fn duplicate(&self) -> Option<Self> {
        self.as_ref()
            .map_or(Some(None), |value| T::duplicate(value).map(Some))
    }
}

impl<M, T: Field<M>> Field<InVec<M>> for Vec<T> {
    fn show(&self, visitor: &mut dyn Visitor) {
        visitor.items::<M, T>(self.iter());
    }

    fn show_mut(&mut self, visitor: &mut dyn Visitor) {
        visitor.items_mut::<M, T>(self.iter_mut());
    }

    fn swap_inside(&mut self, other: &mut Self, route: Route<'_>) {
        route.swap_items::<M, T>(self.iter_mut(), other.iter_mut());
    }

    fn write_back_inside(&self, copy: &Self, route: Route<'_>) {
        route.write_back_items::<M, T>(self.iter(), copy.iter());
    }

    fn census(census: &mut Census) {
        census.list(T::census);
    }

    fn duplicate(&self) -> Option<Self> {
        self.iter().map(T::duplicate).collect()
    }
}

impl dyn Visitor + '_ {
    /// Walks the elements of a list, read-only.
    pub(crate) fn items<'a, M, T: Field<M> + 'a>(
        &mut self,
        items: impl ExactSizeIterator<Item = &'a T>,
    ) {
        let len = items.len();
        for (index, item) in items.enumerate() {
            T::visit_at(item, Node::Item { index, len }, self);
        }
    }

    /// Walks the elements of a list.
    pub(crate) fn items_mut<'a, M, T: Field<M> + 'a>(
        &mut self,
        items: impl ExactSizeIterator<Item = &'a mut T>,
    ) {
        let len = items.len();
        for (index, item) in items.enumerate() {
            T::visit_at_mut(item, Node::Item { index, len }, self);
        }
    }
}

/// Finds a type's `Clone`, its `Drop` and its census. If it lacks one, method lookup goes on to `NoCloner`.
pub struct Cloner<T: ?Sized>(PhantomData<T>);

/// What a [`Cloner`] derefs to.
pub struct NoCloner;

impl<T: ?Sized> Cloner<T> {
    /// The one value.
    pub const NEW: Self = Self(PhantomData);
}

impl<T: Clone> Cloner<T> {
    /// A clone.
    pub fn __shardable_clone(&self, value: &T) -> Option<T> {
        Some(value.clone())
    }
}

#[allow(drop_bounds, reason = "only a type's own `Drop` is meant")]
impl<T: Drop> Cloner<T> {
    /// Yes.
    pub fn __shardable_has_drop(&self) -> bool {
        true
    }
}

impl<T: Shardable> Cloner<T> {
    /// Counts the type's layers.
    pub fn __shardable_census(&self, census: &mut Census) {
        T::__census(census);
    }
}

impl NoCloner {
    /// Counts nothing.
    pub fn __shardable_census(&self, _: &mut Census) {}

    /// No.
    pub fn __shardable_has_drop(&self) -> bool {
        false
    }

    /// Nothing.
    pub fn __shardable_clone<T>(&self, _: &T) -> Option<T> {
        None
    }
}

impl<T: ?Sized> Deref for Cloner<T> {
    type Target = NoCloner;

    fn deref(&self) -> &NoCloner {
        &NoCloner
    }
}
