//! Fields that are declared opaque.
//!
//! The derive views such a field as an [`Opaque`], with a marker for the options and vectors that it sees in the
//! field's type. What is inside those has no `Shardable` to be called through, so a call finds it by its address.

use std::marker::PhantomData;

use crate::Shardable;
use crate::traits::Census;
use crate::visit::{Visitor, identity};

/// A `T`, to be walked as the marker `S` says.
#[repr(transparent)]
pub struct Opaque<T, S>(T, PhantomData<S>);

/// Nothing in it is seen.
pub struct Sealed;

/// An `Option` of `S`.
pub struct InOption<S>(S);

/// A `Vec` of `S`.
pub struct InVec<S>(S);

impl<T, S> Opaque<T, S> {
    /// Views a value.
    pub fn shared(value: &T) -> &Self {
        &Self::all(std::slice::from_ref(value))[0]
    }

    /// Views a value that may be replaced.
    pub fn exclusive(value: &mut T) -> &mut Self {
        &mut Self::all_mut(std::slice::from_mut(value))[0]
    }

    fn all(values: &[T]) -> &[Self] {
        // SAFETY: it is a transparent wrapper of `T`.
        unsafe { &*(std::ptr::from_ref(values) as *const [Self]) }
    }

    fn all_mut(values: &mut [T]) -> &mut [Self] {
        // SAFETY: it is a transparent wrapper of `T`, and adds no invariant.
        unsafe { &mut *(std::ptr::from_mut(values) as *mut [Self]) }
    }
}

impl<T> Shardable for Opaque<T, Sealed> {
    fn __visit(&self, visitor: &mut dyn Visitor) {
        visitor.leaf::<T>(|visitor| visitor.opaque(Some(identity(&self.0))));
    }

    fn __visit_mut(&mut self, visitor: &mut dyn Visitor) {
        self.__visit(visitor);
    }

    fn __census(census: &mut Census) {
        census.layer();
    }
}

impl<T, S> Shardable for Opaque<Option<T>, InOption<S>>
where
    Opaque<T, S>: Shardable,
{
    fn __visit(&self, visitor: &mut dyn Visitor) {
        if let Some(value) = &self.0 {
            Opaque::<T, S>::shared(value).__visit(visitor);
        }
    }

    fn __visit_mut(&mut self, visitor: &mut dyn Visitor) {
        if let Some(value) = &mut self.0 {
            Opaque::<T, S>::exclusive(value).__visit_mut(visitor);
        }
    }

    fn __census(census: &mut Census) {
        Opaque::<T, S>::__census(census);
    }
}

impl<T, S> Shardable for Opaque<Vec<T>, InVec<S>>
where
    Opaque<T, S>: Shardable,
{
    fn __visit(&self, visitor: &mut dyn Visitor) {
        Opaque::<T, S>::all(&self.0).__visit(visitor);
    }

    fn __visit_mut(&mut self, visitor: &mut dyn Visitor) {
        Opaque::<T, S>::all_mut(&mut self.0).__visit_mut(visitor);
    }

    fn __census(census: &mut Census) {
        census.list::<Opaque<T, S>>();
    }
}

impl<T: Clone, S> Clone for Opaque<T, S> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}
