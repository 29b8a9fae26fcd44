//! Keeps the passes of several threads in step, so that one upload of a unit serves them all.
//!
//! A pass that is ahead waits before it has more weights brought in, until those behind have caught up.

use std::collections::HashMap;
use std::thread::ThreadId;
use std::time::{Duration, Instant};

/// How long passes go their own ways after one was waited for in vain. It may have been waiting for the others in turn.
const PAUSE: Duration = Duration::from_secs(600);

#[derive(Default)]
pub(super) struct Convoy {
    /// The unit that each running pass asked for last.
    places: HashMap<ThreadId, usize>,
    paused_at: Option<Instant>,
}

impl Convoy {
    pub fn note(&mut self, thread: ThreadId, unit: usize) {
        self.places.insert(thread, unit);
    }

    pub fn end(&mut self, thread: ThreadId) {
        self.places.remove(&thread);
    }

    pub fn passes(&self) -> usize {
        self.places.len()
    }

    pub fn pause(&mut self) {
        self.paused_at = Some(Instant::now());
    }

    /// Whether this thread has a pass, and another pass has yet to reach a unit.
    pub fn lags_behind(&self, thread: ThreadId, unit: usize) -> bool {
        let is_behind = |(other, place): (&ThreadId, &usize)| *other != thread && *place < unit;
        self.places.contains_key(&thread)
            && self.places.iter().any(is_behind)
            && self.paused_at.is_none_or(|at| at.elapsed() > PAUSE)
    }
}
