//! `Shardable` for the types of std and candle.

mod caches;
mod cells;
mod containers;
mod layers;
mod opaque;
mod plain;
mod pointers;

pub(crate) use layers::holding;

/// Makes types that borrow nothing arguments: sending one is a walk through `&mut self`.
macro_rules! owned_arguments {
    ($($ty:ty),* $(,)?) => {$(
        impl $crate::call::Argument<'_> for $ty {
            type Copies = ();
        }
    )*};
}
pub(crate) use owned_arguments;

/// The `__duplicate` of a type that is `Clone`.
macro_rules! duplicate_by_clone {
    () => {
        fn __duplicate(&self) -> Option<Self> {
            Some(Clone::clone(self))
        }
    };
}
pub(crate) use duplicate_by_clone;
