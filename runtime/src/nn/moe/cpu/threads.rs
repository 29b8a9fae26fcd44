//! Shares work among the threads of candle's quantized products.
//!
//! They spin for a while after each job, so they start at once, and a second pool would compete with them for cores.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering};

use candle_core::utils::barrier_pool;

use crate::sync::lock;

/// Fewer multiplications than this take less time than handing them out.
const SHARED_FROM: usize = 1 << 18;

/// Does `work` on every item. `cost` is the number of multiplications for them all.
pub(super) fn for_each<T: Send>(items: &mut [T], cost: usize, work: impl Fn(&mut T) + Sync) {
    if cost < SHARED_FROM {
        return items.iter_mut().for_each(work);
    }
    // Experts differ widely in their number of tokens, so a thread takes one item at a time. No lock is contended.
    let items: Vec<_> = items.iter_mut().map(Mutex::new).collect();
    let (pool, next) = (barrier_pool(), AtomicUsize::new(0));
    pool.execute_chunked(pool.n_workers() + 1, |_| {
        while let Some(item) = items.get(next.fetch_add(1, Ordering::Relaxed)) {
            work(&mut lock(item));
        }
    });
}
