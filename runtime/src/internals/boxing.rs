//! Copies a value that may be a trait object, and walks two such values side by side.
//!
//! An argument such as `&dyn Mask` must be copied to reach another device, and its trait is the user's. Only the
//! compiler can turn a copy into that trait's object, and stable Rust has no way to ask for that in generic code. So
//! the copy's address is put in the place of the original's, beside the same table of methods.

use crate::Shardable;
use crate::pairs::Route;

/// What lets a slice or a trait object be copied. It has no public path, so these impls are the only ones.
pub trait Erased {
    /// The data pointer of a `Box<Self>` that holds a copy.
    fn __duplicate_boxed(&self) -> Option<*mut ()> {
        None
    }

    /// `Shardable::__swap`, for code that cannot ask for `Sized`.
    ///
    /// # Safety
    /// `other` comes from a `&mut` to a value of this one's concrete type.
    unsafe fn __swap_erased(&mut self, _other: *mut (), _route: Route<'_>) {}

    /// `Shardable::__write_back`, likewise.
    ///
    /// # Safety
    /// `copy` comes from a `&` to a value of this one's concrete type.
    unsafe fn __write_back_erased(&self, _copy: *const (), _route: Route<'_>) {}
}

impl<T: Shardable> Erased for T {
    fn __duplicate_boxed(&self) -> Option<*mut ()> {
        Some(Box::into_raw(Box::new(self.__duplicate()?)).cast())
    }

    unsafe fn __swap_erased(&mut self, other: *mut (), route: Route<'_>) {
        // SAFETY: the caller's promise.
        self.__swap(unsafe { &mut *other.cast() }, route);
    }

    unsafe fn __write_back_erased(&self, copy: *const (), route: Route<'_>) {
        // SAFETY: the caller's promise.
        self.__write_back(unsafe { &*copy.cast() }, route);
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

/// One impl must serve both `Arc<T>` and `Arc<dyn Trait>`, and stable Rust cannot ask in it whether `T` is `Sized`. But
/// only a sized type has a thin pointer.
const fn is_sized<T: ?Sized>() -> bool {
    size_of::<&T>() == size_of::<&()>()
}

/// Goes on with a swap if `T` is sized, and tells whether it is.
pub(crate) fn swap_if_sized<T: Shardable + ?Sized>(
    one: &mut T,
    other: &mut T,
    route: Route<'_>,
) -> bool {
    if is_sized::<T>() {
        // SAFETY: a sized `T` is the concrete type of both.
        unsafe { one.__swap_erased(std::ptr::from_mut(other).cast(), route) };
    }
    is_sized::<T>()
}

/// Goes on with a write-back if `T` is sized, and tells whether it is.
pub(crate) fn write_back_if_sized<T: Shardable + ?Sized>(
    original: &T,
    copy: &T,
    route: Route<'_>,
) -> bool {
    if is_sized::<T>() {
        // SAFETY: a sized `T` is the concrete type of both.
        unsafe { original.__write_back_erased(std::ptr::from_ref(copy).cast(), route) };
    }
    is_sized::<T>()
}
