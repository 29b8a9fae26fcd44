//! Threads with stacks that are deep enough to recurse on syntax.

use std::sync::atomic::{AtomicUsize, Ordering};

/// Only the part that is used takes memory.
const STACK_BYTES: usize = 512 << 20;

/// Drops a value on another thread. Freeing the syntax of a large crate is slow, and nobody needs to wait for it.
pub(super) fn drop_in_background(value: impl Send + 'static) {
    // If no thread starts, the closure and its value are dropped here.
    let builder = std::thread::Builder::new().stack_size(STACK_BYTES);
    drop(builder.spawn(move || drop(value)));
}

/// Maps the items in order, on threads with deep stacks.
pub fn in_parallel<I: Sync, T: Send>(items: &[I], work: impl Fn(&I) -> T + Sync) -> Vec<T> {
    if items.is_empty() {
        return Vec::new();
    }
    let next = AtomicUsize::new(0);
    let threads = std::thread::available_parallelism()
        .map_or(1, usize::from)
        .min(items.len())
        .min(8);
    let batches = on_threads(threads, || {
        let claimed = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        claimed
            .map_while(|at| Some((at, work(items.get(at)?))))
            .collect::<Vec<_>>()
    });
    let mut done: Vec<_> = batches.into_iter().flatten().collect();
    done.sort_by_key(|(at, _)| *at);
    done.into_iter().map(|(_, result)| result).collect()
}

/// Runs `work` on each of `count` threads with deep stacks, and gives one result at least.
pub fn on_threads<T: Send>(count: usize, work: impl Fn() -> T + Sync) -> Vec<T> {
    std::thread::scope(|scope| {
        let spawn = |_| {
            std::thread::Builder::new()
                .stack_size(STACK_BYTES)
                .spawn_scoped(scope, &work)
                .ok()
        };
        let threads: Vec<_> = (0..count).filter_map(spawn).collect();
        if threads.is_empty() {
            return vec![work()];
        }
        threads
            .into_iter()
            .map(|thread| {
                thread
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
            })
            .collect()
    })
}
