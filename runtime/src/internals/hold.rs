//! What the runtime keeps alive, and may be the last to let go of, on any thread.
//!
//! A caller's own handle frees memory on the stream of the thread that drops it. The caller cannot know which thread
//! that is, so the runtime puts the free after the work of all threads.

use std::ops::Deref;
use std::sync::Arc;

use candle_core::{Storage, Tensor};

use super::lock::{StorageLock, lock_of};
use crate::hardware::{is_callers_own, prepare_to_free};

/// Keeps a storage alive, as a tensor on it does.
pub(crate) struct Hold(Option<Arc<StorageLock>>);

impl Hold {
    pub(super) fn new(storage: Arc<StorageLock>) -> Self {
        Self(Some(storage))
    }

    pub fn of(tensor: &Tensor) -> Self {
        Self::new(lock_of(tensor))
    }

    /// The storage, if nothing else holds it.
    pub fn into_last(mut self) -> Result<Storage, Self> {
        let storage = self.0.take().expect("only a drop takes the storage");
        let last = Arc::try_unwrap(storage).map_err(Self::new)?;
        Ok(last.into_inner())
    }
}

impl Deref for Hold {
    type Target = Arc<StorageLock>;

    fn deref(&self) -> &Self::Target {
        self.0.as_ref().expect("only a drop takes the storage")
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        if let Some(last) = self.0.take().and_then(Arc::into_inner) {
            prepare_to_free(&last.read().device());
        }
    }
}

/// A tensor that may outlive the caller's own.
pub(crate) struct Retained {
    tensor: Tensor,
    /// It is taken only for the drop, since holders are counted, and it goes after the tensor.
    last: Option<Hold>,
}

impl From<Tensor> for Retained {
    fn from(tensor: Tensor) -> Self {
        Self { tensor, last: None }
    }
}

impl Deref for Retained {
    type Target = Tensor;

    fn deref(&self) -> &Tensor {
        &self.tensor
    }
}

impl Drop for Retained {
    fn drop(&mut self) {
        // Any other is freed in order by itself. It may also be absent, and a hold would wait for its values.
        if is_callers_own(self.tensor.device()) {
            self.last = Some(Hold::of(&self.tensor));
        }
    }
}
