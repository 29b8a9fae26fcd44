//! What the layers of `nn` may ask while a constructor runs. A `VarBuilder` gives no way to reach its backend.

use std::cell::RefCell;
use std::sync::Arc;

use candle_nn::VarBuilder;

use super::Options;
use super::build::Builder;
use crate::survey::DryRun;
use crate::weights::Weights;

thread_local! {
    static CURRENT: RefCell<Option<Context>> = const { RefCell::new(None) };
    /// The name that a backend of the loader was last asked whether it has.
    static PROBED: RefCell<Option<String>> = const { RefCell::new(None) };
}

/// Which of the constructor's two runs this is.
#[derive(Clone)]
pub(crate) enum Stage {
    Dry(Arc<DryRun>),
    Real(Arc<Builder>),
}

#[derive(Clone)]
pub(crate) struct Context {
    pub weights: Arc<Weights>,
    pub options: Arc<Options>,
    pub stage: Stage,
}

impl Context {
    pub fn dry(weights: &Arc<Weights>, options: &Arc<Options>, run: &Arc<DryRun>) -> Self {
        Self {
            weights: weights.clone(),
            options: options.clone(),
            stage: Stage::Dry(run.clone()),
        }
    }

    /// That of the `Loader` whose constructor is running on this thread, and the checkpoint's name for
    /// one of `vb`'s tensors. The name passes through `vb`, which may rename it, or not be the loader's at all.
    pub fn locate(vb: &VarBuilder, tensor: &str) -> Option<(Self, String)> {
        let context = CURRENT.with_borrow(Clone::clone)?;
        PROBED.take();
        vb.contains_tensor(tensor);
        Some((context, PROBED.take()?))
    }

    /// A backend's `contains_tensor`, which [`Context::locate`] listens to.
    pub fn probe(weights: &Weights, name: &str) -> bool {
        PROBED.set(Some(name.into()));
        weights.checkpoint.get(name).is_some()
    }

    pub fn during<T>(self, construct: impl FnOnce() -> T) -> T {
        struct Restore(Option<Context>);
        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(self.0.take());
            }
        }
        let _restore = Restore(CURRENT.replace(Some(self)));
        construct()
    }
}
