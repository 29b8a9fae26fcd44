//! What the layers of `nn` may ask while a constructor runs. A `VarBuilder` gives no way to reach its backend.

use std::cell::RefCell;
use std::sync::Arc;

use super::Options;
use super::build::Builder;
use crate::survey::DryRun;
use crate::weights::Weights;

thread_local! {
    static CURRENT: RefCell<Option<Context>> = const { RefCell::new(None) };
}

/// Which of the constructor's two runs this is.
#[derive(Clone)]
#[allow(dead_code)]
pub(crate) enum Stage {
    Dry(Arc<DryRun>),
    Real(Arc<Builder>),
}

#[derive(Clone)]
#[allow(dead_code)]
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

    /// That of the `Loader` whose constructor is running on this thread.
    #[allow(dead_code)]
    pub fn current() -> Option<Self> {
        CURRENT.with_borrow(Clone::clone)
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
