//! Sees a value as the type of candle's that it is known to be.

use std::any::TypeId;

use candle_core::quantized::k_quants;
use candle_core::{Error, Tensor, Var};

/// A tensor, or a container of tensors. None of these has a lifetime.
pub(crate) trait Tensors: sealed::Sealed + 'static {}

impl<T: sealed::Sealed + 'static> Tensors for T {}

mod sealed {
    pub trait Sealed {}
}

impl sealed::Sealed for Tensor {}
impl<T: Tensors> sealed::Sealed for Option<T> {}
impl<T: Tensors> sealed::Sealed for Vec<T> {}
impl<T: Tensors> sealed::Sealed for [T; 2] {}
impl<A: Tensors, B: Tensors> sealed::Sealed for (A, B) {}
impl<A: Tensors, B: Tensors, C: Tensors> sealed::Sealed for (A, B, C) {}

/// The value as a `U`, if it is one, and else as it was. `Any` cannot tell, since a `T` may borrow.
pub(crate) fn as_tensors<T, U: Tensors>(value: &mut T) -> Result<&mut U, &mut T> {
    cast(value)
}

/// The error as candle's, if it is.
pub(crate) fn as_candle_error<E>(error: &mut E) -> Option<&mut Error> {
    cast(error).ok()
}

/// The tensor of a `Var`, which may be replaced by any other.
pub(crate) fn tensor_in(variable: &mut Var) -> &mut Tensor {
    const { assert!(size_of::<Var>() == size_of::<Tensor>()) };
    // SAFETY: a `Var` derefs to a tensor of its own size, which `check.rs` shows to be inside it.
    unsafe { &mut *std::ptr::from_mut(variable).cast() }
}

/// `U` must have no lifetime.
fn cast<T, U: 'static>(value: &mut T) -> Result<&mut U, &mut T> {
    if typeid::of::<T>() != TypeId::of::<U>() {
        return Err(value);
    }
    // SAFETY: the two are one type, lifetimes aside, and a `U` has none.
    Ok(unsafe { &mut *std::ptr::from_mut(value).cast() })
}

/// A block of weights that is only integers and floats, with no padding.
pub(crate) trait PlainBlock {}

impl PlainBlock for f32 {}
impl PlainBlock for half::f16 {}
impl PlainBlock for half::bf16 {}
impl PlainBlock for k_quants::BlockQ4_0 {}
impl PlainBlock for k_quants::BlockQ4_1 {}
impl PlainBlock for k_quants::BlockQ5_0 {}
impl PlainBlock for k_quants::BlockQ5_1 {}
impl PlainBlock for k_quants::BlockQ8_0 {}
impl PlainBlock for k_quants::BlockQ8_1 {}
impl PlainBlock for k_quants::BlockQ2K {}
impl PlainBlock for k_quants::BlockQ3K {}
impl PlainBlock for k_quants::BlockQ4K {}
impl PlainBlock for k_quants::BlockQ5K {}
impl PlainBlock for k_quants::BlockQ6K {}
impl PlainBlock for k_quants::BlockQ8K {}

/// The blocks in these bytes, if they are aligned and whole.
pub(crate) fn as_blocks<Block: PlainBlock>(bytes: &[u8]) -> Option<&[Block]> {
    // SAFETY: any bytes are a valid block of these types.
    match unsafe { bytes.align_to() } {
        ([], blocks, []) => Some(blocks),
        _ => None,
    }
}
