//! Shows that a long analysis is still running.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

/// A run that is shorter than this shows nothing.
const INTERVAL: Duration = Duration::from_secs(5);

static IS_QUIET: AtomicBool = AtomicBool::new(false);

/// `--quiet`
pub fn silence() {
    IS_QUIET.store(true, Ordering::Relaxed);
}

/// Runs `work`, and prints a line on stderr now and then. Lines suit the log of a CI job as well as a terminal.
pub fn with_progress<T>(verb: &str, work: impl FnOnce() -> T) -> T {
    let (start, (running, ended)) = (Instant::now(), mpsc::channel::<()>());
    std::thread::scope(|scope| {
        scope.spawn(move || {
            while ended.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout)
                && !IS_QUIET.load(Ordering::Relaxed)
            {
                eprintln!("{verb:>12} for {} s", start.elapsed().as_secs());
            }
        });
        let _running = running;
        work()
    })
}
