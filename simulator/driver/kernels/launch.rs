//! The arguments of one launch.

use std::ffi::c_void;

use bytemuck::Pod;

use super::Dtype;
use super::number::Number;
use crate::status::Status;
use crate::trap::trap;

const OTHER_SIGNATURE: &str =
    "has other parameters than in candle 0.11, so virtual GPUs cannot compute it";

/// A kernel takes its arguments from this in order.
pub struct Launch<'a> {
    arguments: &'a [*const c_void],
    next: usize,
    /// The number of blocks along each axis. Some kernels learn their size from nothing else.
    pub grid: [usize; 3],
}

impl Launch<'_> {
    /// # Safety
    /// `arguments` must hold a pointer to each of `count` arguments, which must then be read as
    /// types of their own widths.
    pub unsafe fn new(arguments: *const *const c_void, count: usize, grid: [u32; 3]) -> Self {
        Self {
            arguments: match count {
                0 => &[],
                // SAFETY: the caller's promise.
                _ => unsafe { std::slice::from_raw_parts(arguments, count) },
            },
            next: 0,
            grid: grid.map(|blocks| blocks as usize),
        }
    }

    pub fn argument<T: Pod>(&self, index: usize) -> T {
        let Some(pointer) = self.arguments.get(index) else {
            trap(Status::NotSupported, OTHER_SIGNATURE)
        };
        // SAFETY: the promise of `new`. Any bits are a valid `T`.
        unsafe { pointer.cast::<T>().read_unaligned() }
    }

    pub fn take<T: Pod>(&mut self) -> T {
        self.next += 1;
        self.argument(self.next - 1)
    }

    pub fn pointers<const N: usize>(&mut self) -> [u64; N] {
        std::array::from_fn(|_| self.take())
    }

    /// Arguments of type `size_t`.
    pub fn sizes<const N: usize>(&mut self) -> [usize; N] {
        std::array::from_fn(|_| self.take())
    }

    /// Sizes that are passed in 32 bits.
    pub fn ints<const N: usize>(&mut self) -> [usize; N] {
        std::array::from_fn(|_| self.take::<u32>() as usize)
    }

    pub fn flag(&mut self) -> bool {
        self.take::<u8>() != 0
    }

    /// An argument of the kernel's own type.
    pub fn scalar<N: Number>(&mut self, dtype: Dtype) -> N {
        let mut word = [0u64];
        let bytes = &mut bytemuck::cast_slice_mut(&mut word)[..dtype.width()];
        match bytes.len() {
            1 => bytes.copy_from_slice(&self.take::<[u8; 1]>()),
            2 => bytes.copy_from_slice(&self.take::<[u8; 2]>()),
            4 => bytes.copy_from_slice(&self.take::<[u8; 4]>()),
            _ => bytes.copy_from_slice(&self.take::<[u8; 8]>()),
        }
        dtype.decode(bytes, &super::layout::Positions::Run(1))[0]
    }

    pub fn require_all_read(&self) {
        if self.next != self.arguments.len() {
            trap(Status::NotSupported, OTHER_SIGNATURE);
        }
    }
}
