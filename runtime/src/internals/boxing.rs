//! Copies a value that may be a trait object.
//!
//! An argument such as `&dyn Mask` must be copied to reach another device, and its trait is the user's. Only the
//! compiler can turn a copy into that trait's object, and stable Rust has no way to ask for that in generic code. So
//! the copy's address is put in the place of the original's, beside the same table of methods.

use crate::Shardable;

/// What lets a slice or a trait object be copied. It has no public path, so these impls are the only ones.
pub trait Erased {
    /// The data pointer of a `Box<Self>` that holds a copy.
    fn __duplicate_boxed(&self) -> Option<*mut ()> {
        None
    }
}

impl<T: Shardable> Erased for T {
    fn __duplicate_boxed(&self) -> Option<*mut ()> {
        Some(Box::into_raw(Box::new(self.__duplicate()?)).cast())
    }
}

impl<T: Shardable> Erased for [T] {
    fn __duplicate_boxed(&self) -> Option<*mut ()> {
        let copy: Box<Self> = self.iter().map(T::__duplicate).collect::<Option<_>>()?;
        Some(Box::into_raw(copy).cast())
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
