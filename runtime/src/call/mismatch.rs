//! Names the cause of a device mismatch that a call saw coming.
//!
//! None of these is sure to end in one: the callee may not touch the tensor. So the call is made, and only its error is
//! changed.

use candle_core::Error;

use crate::internals::as_candle_error;

/// Why a callee may meet a tensor on another device.
#[derive(Clone, Copy)]
pub(super) enum Doubt {
    /// The tensors in a lock or a cell of this type could not be reached.
    Held(&'static str),
    /// They were moved, but it is a lock, so another thread may move them again.
    Shared(&'static str),
    /// The callee was recognised by its address.
    KnownByAddress,
    /// The callee hides its weights, and no loaded model knows it.
    Unknown,
}

impl Doubt {
    /// The likelier of two causes.
    pub fn or(self, other: Option<Self>) -> Self {
        match (other, self) {
            (Some(first @ Self::Held(_)), _) | (Some(first), Self::Shared(_)) => first,
            _ => self,
        }
    }

    fn cause(self) -> String {
        match self {
            Self::Held(cell) => format!(
                "a `{cell}` was locked or borrowed when the call began, so its tensors could not be moved: release it \
                 before the call, or take the lock in the caller and pass what it holds"
            ),
            Self::Shared(cell) => format!(
                "it was given a `{cell}`, whose tensors another thread may have moved or replaced meanwhile: take the \
                 lock in the caller for the whole call, and pass what it holds"
            ),
            Self::KnownByAddress => "it is opaque, and so known only by its place in the model: if its list was \
                pruned, reordered or replaced after loading, do that in the constructor, or make its type `Shardable`"
                .into(),
            Self::Unknown => "it hides its weights, and no loaded model knows its device: if it is from a clone of the \
                model, keep the `Loaded` value alive as long as the clone, and if it was added or moved after loading, \
                do that in the constructor"
                .into(),
        }
    }

    /// Rewrites a mismatch. An error of another type cannot be read, so its possible cause is logged.
    pub fn explain<E>(self, error: &mut E, callee: &str) {
        match as_candle_error(error) {
            Some(error) => {
                if let Some(places) = mismatch_in(error) {
                    *error = Error::Msg(format!(
                        "{callee} met tensors on {places}, because {}",
                        self.cause()
                    ));
                }
            }
            None if matches!(self, Self::Shared(_) | Self::KnownByAddress) => {}
            None => crate::log::warn(format_args!(
                "{callee} failed. If it met tensors on two devices, that is because {}",
                self.cause()
            )),
        }
    }
}

fn mismatch_in(error: &Error) -> Option<String> {
    match error {
        Error::DeviceMismatchBinaryOp { lhs, rhs, op } => {
            Some(format!("{lhs:?} and {rhs:?} in `{op}`"))
        }
        Error::WithBacktrace { inner, .. }
        | Error::Context { inner, .. }
        | Error::WithPath { inner, .. } => mismatch_in(inner),
        _ => None,
    }
}
