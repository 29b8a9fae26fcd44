//! The exported functions, under the names and signatures of the CUDA headers.
//!
//! Handles are `usize`, device pointers are `u64`, and each function trusts its caller's host
//! pointers as the real one does. Exporting these names is sound because nothing else in a
//! process that is linked against this library defines them.

#![allow(non_snake_case)]

mod control;
mod cublas;
mod curand;
mod device;
mod launch;
mod libraries;
mod memory;
mod peers;
mod static_kernels;
mod stream;

use std::mem::MaybeUninit;

use crate::machine::Machine;
use crate::status::{Result, Status};
use crate::time::in_turn;

/// A pointer through which a function returns a value.
type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

fn put<T>(out: Out<T>, value: T) -> Result {
    out.ok_or(Status::InvalidValue)?.write(value);
    Ok(())
}

/// Runs a call under the lock, and returns its `CUresult`.
fn call(body: impl FnOnce(&mut Machine) -> Result) -> u32 {
    in_turn(body).map_or_else(|status| status as u32, |()| 0)
}

/// Defines exported functions whose bodies get the locked machine and return a `Result`.
macro_rules! exports {
    ($($(#[$doc:meta])* fn $name:ident($machine:pat_param $(, $arg:ident: $type:ty)* $(,)?) $body:block)*) => {$(
        $(#[$doc])*
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($arg: $type),*) -> u32 {
            $crate::api::call(|$machine| $body)
        }
    )*};
}
use exports;
