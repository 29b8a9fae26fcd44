//! A kernel fails by unwinding, as hardware abandons a launch, so its code needs no error handling.
//!
//! Kernels index slices that end where their buffers do. So a failed bounds check is an illegal address.

use std::cell::Cell;
use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;

use crate::status::Status;

pub struct Trap {
    pub status: Status,
    /// Continues a sentence that starts with the kernel's name.
    pub reason: String,
}

pub fn trap(status: Status, reason: impl Into<String>) -> ! {
    let reason = reason.into();
    panic::resume_unwind(Box::new(Trap { status, reason }))
}

thread_local! {
    static IN_KERNEL: Cell<bool> = const { Cell::new(false) };
}

pub fn catch<T>(kernel: impl FnOnce() -> T) -> Result<T, Trap> {
    // This library has its own copy of std, so the program's hook is untouched.
    static QUIET: Once = Once::new();
    QUIET.call_once(|| {
        let print = panic::take_hook();
        panic::set_hook(Box::new(move |info| {
            if !IN_KERNEL.get() {
                print(info);
            }
        }));
    });
    IN_KERNEL.set(true);
    let outcome = panic::catch_unwind(AssertUnwindSafe(kernel));
    IN_KERNEL.set(false);
    outcome.map_err(|payload| match payload.downcast::<Trap>() {
        Ok(trap) => *trap,
        Err(panic) => {
            let detail = panic.downcast_ref::<String>().map_or("", String::as_str);
            Trap {
                status: Status::IllegalAddress,
                reason: format!("reached outside its buffers: {detail}"),
            }
        }
    })
}
