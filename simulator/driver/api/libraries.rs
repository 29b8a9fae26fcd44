//! What cuBLAS and cuRAND share. A handle belongs to the GPU that was current when it was made.

use super::{Out, put};
use crate::kernels::random::Generator;
use crate::machine::{Machine, Object};
use crate::memory::Memory;
use crate::order::Access;
use crate::status::{Result, Status};
use crate::time::{Cost, in_turn};

/// A library's own codes for a bad handle and for a failed launch.
pub struct Library {
    pub not_initialized: u32,
    pub failed: u32,
}

impl Library {
    fn code(&self, outcome: Result) -> u32 {
        outcome.map_or(self.not_initialized, |()| 0)
    }

    pub fn create(&self, handle: Out<usize>) -> u32 {
        let made = Machine::lock().create(Object::Library(0, Generator::default()));
        self.code(made.and_then(|made| put(handle, made)))
    }

    pub fn destroy(&self, handle: usize) -> u32 {
        self.code(Machine::lock().destroy(handle).map(drop))
    }

    /// Changes a handle's stream or its generator.
    pub fn configure(&self, handle: usize, change: impl FnOnce(&mut usize, &mut Generator)) -> u32 {
        self.code(match Machine::lock().objects.get_mut(&handle) {
            Some((_, Object::Library(stream, generator))) => {
                change(stream, generator);
                Ok(())
            }
            _ => Err(Status::InvalidHandle),
        })
    }

    /// Checks and counts a call, and does its work if the GPUs compute.
    pub fn launch(
        &self,
        what: &str,
        handle: usize,
        pointers: &[(u64, Access)],
        cost: Cost,
        work: impl FnOnce(&mut Memory),
    ) -> u32 {
        in_turn(|machine| {
            let Some(&(gpu, Object::Library(stream, _))) = machine.objects.get(&handle) else {
                return self.not_initialized;
            };
            let mut outcome = machine.launch(what, gpu, stream, pointers, |_| cost);
            if outcome.is_ok() && machine.memory.computes() {
                outcome = machine.execute(what, work);
            }
            outcome.map_or(self.failed, |()| 0)
        })
    }
}

/// Defines exported functions that return a library's own status.
macro_rules! library {
    ($($name:ident $parameters:tt => $body:expr;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $name $parameters -> u32 {
            $body
        }
    )*};
}
pub(super) use library;
