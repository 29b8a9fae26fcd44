//! Loading and dropping a model gives back all that it took. It counts allocations, so it has a program to itself.

use std::alloc::{GlobalAlloc, Layout, System};
use std::sync::atomic::{AtomicIsize, Ordering};
use std::time::Duration;

use shardable::Place;
use shardable_tests::toy::{Tower, checkpoint, pinned};

static LIVE: AtomicIsize = AtomicIsize::new(0);

struct Counting;

// SAFETY: every call is passed on to the system's allocator unchanged.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        LIVE.fetch_add(layout.size() as isize, Ordering::Relaxed);
        // SAFETY: the contract is the same.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, pointer: *mut u8, layout: Layout) {
        LIVE.fetch_sub(layout.size() as isize, Ordering::Relaxed);
        // SAFETY: the contract is the same.
        unsafe { System.dealloc(pointer, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn loads_and_drops_do_not_add_up() {
    const LOADS: isize = 400;
    let folder = checkpoint(Tower::new);
    let loader = pinned(&folder, Tower::new, |_| Place::Disk);
    let live_after = |loads| {
        for _ in 0..loads {
            loader
                .load(Tower::new)
                .unwrap()
                .forward(&Tower::ids())
                .unwrap();
        }
        // Threads are still ending, and rayon frees their queues later.
        std::thread::sleep(Duration::from_millis(200));
        LIVE.load(Ordering::Relaxed)
    };
    let before = live_after(LOADS);
    let each = (live_after(LOADS) - before) / LOADS;
    println!("{each} bytes for each load");
    assert!(each < 400, "{each} bytes for each load");
}
