//! Lets this crate's layers reach the loader while a constructor runs, since a `VarBuilder` hides its backend.

use std::cell::RefCell;
use std::sync::Arc;

use candle_core::quantized::QTensor;
use candle_core::{DType, Result, Tensor};
use candle_nn::VarBuilder;

use super::{Blocks, Options, Packed};
use crate::weights::{Mapped, Source, Weights};

/// The run of a constructor that is in progress on a thread.
struct Current {
    context: Context,
    /// The name last passed to `contains_tensor` on one of the loader's backends.
    probed: Option<String>,
}

thread_local! {
    static CURRENT: RefCell<Option<Current>> = const { RefCell::new(None) };
}

/// A run of the constructor: a dry one reserves a weight, and a real one reads it.
pub(crate) trait Stage {
    /// As the `VarBuilder` gives it.
    fn dense(&self, name: &str, dtype: DType) -> Result<Tensor>;

    /// For one of our own layers.
    fn packed(&self, blocks: Blocks, dtype: DType) -> Result<Packed>;

    /// For code that may keep it, or may only pass it on.
    fn quantized(&self, weight: Mapped) -> Result<QTensor>;

    /// Learns that a weight is to be read with these scales applied.
    fn scale(&self, _weight: &str, _scales: &str) {}
}

#[derive(Clone)]
pub(crate) struct Context {
    pub source: Source,
    pub options: Options,
    pub stage: Arc<dyn Stage>,
}

impl Context {
    pub fn current() -> Option<Self> {
        CURRENT.with_borrow(|current| Some(current.as_ref()?.context.clone()))
    }

    /// The context of the constructor that is running on this thread, and the checkpoint's name for `vb`'s `tensor`.
    /// The name is found by asking `vb`, which may rename tensors. Returns `None` if `vb` does not lead to a loader.
    pub fn locate(vb: &VarBuilder, tensor: &str) -> Option<(Self, String)> {
        let take_probed = || CURRENT.with_borrow_mut(|current| current.as_mut()?.probed.take());
        let context = Self::current()?;
        take_probed();
        vb.contains_tensor(tensor);
        Some((context, take_probed()?))
    }

    /// A backend's `contains_tensor`, which [`Context::locate`] listens to.
    pub fn probe(weights: &Weights, name: &str) -> bool {
        CURRENT.with_borrow_mut(|current| {
            current
                .iter_mut()
                .for_each(|current| current.probed = Some(name.into()))
        });
        weights.checkpoint.get(name).is_some()
    }

    pub fn during<T>(self, construct: impl FnOnce() -> T) -> T {
        struct Restore(Option<Current>);
        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(self.0.take());
            }
        }
        let _restore = Restore(CURRENT.replace(Some(Current {
            context: self,
            probed: None,
        })));
        construct()
    }
}
