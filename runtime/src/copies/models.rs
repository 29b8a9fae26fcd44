//! Counts the loaded models, since a copy is kept for a later call only while one may come.

use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

/// Tells one loaded model from all others.
pub(crate) type ModelId = u64;

static LOADED: AtomicUsize = AtomicUsize::new(0);

pub(crate) fn begin_model() -> ModelId {
    static COUNT: AtomicU64 = AtomicU64::new(0);
    LOADED.fetch_add(1, Ordering::Relaxed);
    COUNT.fetch_add(1, Ordering::Relaxed)
}

pub(super) fn forget_model() {
    LOADED.fetch_sub(1, Ordering::Relaxed);
}

pub(super) fn has_models() -> bool {
    LOADED.load(Ordering::Relaxed) > 0
}
