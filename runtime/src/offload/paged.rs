//! The storages that have a pager, in the whole process. Two pagers must never take turns with one lock.

use std::collections::BTreeSet;
use std::sync::Mutex;

use crate::sync::lock;

static PAGED: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());

/// A pager's claim on the storage at an address.
pub(super) struct Paged(usize);

impl Paged {
    /// `None` if the storage has a pager already.
    pub fn claim(address: usize) -> Option<Self> {
        let is_new = lock(&PAGED).insert(address);
        is_new.then(|| Self(address))
    }
}

impl Drop for Paged {
    fn drop(&mut self) {
        lock(&PAGED).remove(&self.0);
    }
}
