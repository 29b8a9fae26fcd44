//! Makes the passes of several threads go through a model's GPUs one behind the other.
//!
//! A GPU does its work in the order in which it was queued. If threads queued at once, all would finish the first GPU
//! together and move on together, and no two GPUs would work at one time. So a pass has a GPU to itself while it
//! queues, and keeps it until it has sent its arguments to the next. Turns decide only speed, never values.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread::{self, ThreadId};
use std::time::{Duration, Instant};

use candle_core::{Device, Result};

use super::chunks;
use crate::sync::lock;
use crate::transfer::MUST_NOT_BLOCK;

/// How long a line may stand still. After that, the pass at its front is taken to wait for one of those behind it.
const PATIENCE: Duration = Duration::from_secs(2);
/// How long passes then go without turns.
const PAUSE: Duration = Duration::from_secs(600);
/// After so many passes that began alone, the model is taken to have one caller.
const MEMORY: usize = 4;

/// The turns at the GPUs of one model.
pub(crate) struct Line {
    /// In the order in which the model first uses them. A pass waits only for a later one than it has, so passes never
    /// wait in a circle.
    gpus: Vec<Device>,
    /// Four for each unit. A pass that makes more calls than this on one GPU is in a loop, and lets others in.
    most_calls: usize,
    /// Rises with each call.
    progress: AtomicU64,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    /// For each GPU, the thread that has the turn, and then those that wait for it.
    queues: Vec<VecDeque<ThreadId>>,
    passes: usize,
    /// The passes that wait for a GPU to finish.
    blocked: usize,
    /// For how many more passes others are expected, since two ran at once.
    crowded_for: usize,
    paused_at: Option<Instant>,
}

/// Where this thread's pass is.
struct Place {
    line: Arc<Line>,
    gpu: usize,
    /// The calls that it has made there.
    calls: usize,
}

thread_local! {
    static PLACE: RefCell<Option<Place>> = const { RefCell::new(None) };
}

impl Line {
    /// `devices` are those of the units, in order. With fewer than two GPUs there is no line.
    pub fn new<'d>(devices: impl ExactSizeIterator<Item = &'d Device>) -> Option<Arc<Self>> {
        let (units, mut gpus) = (devices.len(), Vec::<Device>::new());
        for device in devices.filter(|device| device.is_cuda()) {
            if !gpus.iter().any(|known| known.same_device(device)) {
                gpus.push(device.clone());
            }
        }
        let state = State {
            queues: vec![VecDeque::new(); gpus.len()],
            ..State::default()
        };
        (gpus.len() > 1).then(|| {
            Arc::new(Self {
                gpus,
                most_calls: 4 * units,
                progress: AtomicU64::new(0),
                state: Mutex::new(state),
                changed: Condvar::new(),
            })
        })
    }

    fn take_turn(&self, gpu: usize) {
        let (me, mut state) = (thread::current().id(), lock(&self.state));
        state.queues[gpu].push_back(me);
        if state.crowded_for > 0 {
            MUST_NOT_BLOCK.set(true);
        }
        while state.queues[gpu][0] != me && state.paused_at.is_none_or(|at| at.elapsed() > PAUSE) {
            let progress = self.progress.load(Ordering::Relaxed);
            let woken = self.changed.wait_timeout(state, PATIENCE);
            let (guard, wait) = woken.unwrap_or_else(PoisonError::into_inner);
            state = guard;
            if wait.timed_out()
                && state.blocked == 0
                && progress == self.progress.load(Ordering::Relaxed)
            {
                self.progress.fetch_add(1, Ordering::Relaxed);
                state.paused_at = Some(Instant::now());
                self.changed.notify_all();
                crate::log::warn(
                    "one thread's call of a model has stood still while others waited for its GPU, so for ten \
                     minutes requests do not take turns, and may overlap less; do not wait for another thread \
                     inside a `#[shardable]` method",
                );
            }
        }
    }

    /// Gives up this thread's turns, but for the one at `keep`.
    fn release(&self, keep: Option<usize>) {
        let (me, mut state) = (thread::current().id(), lock(&self.state));
        let mut is_awaited = false;
        for (gpu, queue) in state.queues.iter_mut().enumerate() {
            if Some(gpu) != keep
                && let Some(at) = queue.iter().position(|thread| *thread == me)
            {
                queue.remove(at);
                is_awaited |= !queue.is_empty();
            }
        }
        if is_awaited {
            self.changed.notify_all();
        }
    }
}

impl Place {
    fn join(line: &Arc<Line>, gpu: usize) -> Self {
        let mut state = lock(&line.state);
        state.passes += 1;
        state.crowded_for = match state.passes {
            1 => state.crowded_for.saturating_sub(1),
            _ => MEMORY,
        };
        drop(state);
        line.take_turn(gpu);
        Self {
            line: line.clone(),
            gpu,
            calls: 0,
        }
    }

    fn wait_for_gpu(&self) -> Result<()> {
        let mut state = lock(&self.line.state);
        if state.crowded_for == 0 || chunks::is_ahead() {
            return Ok(());
        }
        state.blocked += 1;
        drop(state);
        let finished = self.line.gpus[self.gpu].synchronize();
        self.line.progress.fetch_add(1, Ordering::Relaxed);
        lock(&self.line.state).blocked -= 1;
        finished
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.line.release(None);
        MUST_NOT_BLOCK.set(chunks::is_ahead());
        lock(&self.line.state).passes -= 1;
    }
}

/// Waits until this thread's pass may queue a call on a device. A model with no line leaves any other.
pub(super) fn arrive(line: Option<&Arc<Line>>, device: &Device) {
    let gpu = line.and_then(|line| line.gpus.iter().position(|it| it.same_device(device)));
    let (Some(line), Some(gpu)) = (line, gpu) else {
        return leave();
    };
    line.progress.fetch_add(1, Ordering::Relaxed);
    let place = PLACE.take().filter(|place| Arc::ptr_eq(&place.line, line));
    let mut place = place.unwrap_or_else(|| Place::join(line, gpu));
    let is_looping = gpu == place.gpu && place.calls >= line.most_calls;
    if is_looping {
        line.release(None);
    }
    if is_looping || gpu > place.gpu {
        line.take_turn(gpu);
    }
    if is_looping || gpu != place.gpu {
        (place.gpu, place.calls) = (gpu, 0);
    }
    place.calls += 1;
    PLACE.set(Some(place));
}

/// Lets the next pass have the GPU that this one has come from.
pub(super) fn has_sent_arguments() {
    PLACE.with_borrow(|place| place.iter().for_each(|it| it.line.release(Some(it.gpu))));
}

/// Comes before a result or a tied head's input is copied to an earlier GPU. If other threads use the model, this one
/// waits for its values, because that GPU would otherwise wait for them, and so would all that the others queue on it.
pub(super) fn before_going_back() -> Result<()> {
    PLACE.with_borrow(|place| place.as_ref().map_or(Ok(()), Place::wait_for_gpu))
}

pub(super) fn leave() {
    drop(PLACE.take());
}
