//! The virtual clock, in nanoseconds. It runs when the GPUs are known cards.
//!
//! Work gets its start and its end as it is queued. `turns.rs` makes threads queue it in the order of their own times,
//! so no later call can change either.

mod engine;
mod threads;
mod timeline;
mod turns;

use std::collections::{HashMap, VecDeque};

use self::engine::Engine;
use self::timeline::{Timeline, Track};
pub use self::turns::{Turns, in_turn};
use crate::machine::Machine;
use crate::order::Stream;
use crate::protocol::{LAUNCH_NANOSECONDS, QUEUE_DEPTH};
use crate::setup::Speed;

/// What the smallest kernel or copy takes on its GPU.
const LEAST_WORK: u64 = 3_000;
/// What it costs a thread to record an event, to make a stream wait for one, or to ask whether work has finished.
const SMALL_CALL: u64 = 1_000;
/// The largest upload that travels with the stream's commands. It needs neither pinned memory nor a free link.
pub const LARGEST_BUFFERED: usize = 64 << 10;

/// What a kernel reads and writes, and its arithmetic, counted in operations on 16-bit floats.
#[derive(Clone, Copy, Default)]
pub struct Cost {
    pub bytes: u64,
    pub operations: u64,
}

impl Cost {
    pub fn of_bytes(bytes: usize) -> Self {
        Self {
            bytes: bytes as u64,
            operations: 0,
        }
    }
}

/// The parts of a GPU that do one thing at a time.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Part {
    Cores,
    LinkIn,
    LinkOut,
}

/// The times of one session.
#[derive(Default)]
pub struct Schedule {
    /// The time of the latest reset.
    pub start: u64,
    engines: HashMap<(usize, Part), Engine>,
    /// When each stream's unfinished work ends.
    queues: HashMap<Stream, VecDeque<u64>>,
    pub timeline: Timeline,
}

fn nanoseconds(amount: u64, each_second: u64) -> u64 {
    (amount as f64 * 1e9 / each_second as f64) as u64
}

impl Machine {
    fn speed(&self, gpu: usize) -> Option<&Speed> {
        self.session.setup.speed(gpu)
    }

    /// Queues a kernel, which takes as long as the slower of its memory traffic and its arithmetic.
    pub fn time_kernel(&mut self, what: &str, stream: Stream, cost: Cost) {
        let Some(speed) = self.speed(stream.gpu) else {
            return;
        };
        let traffic = nanoseconds(cost.bytes, speed.memory);
        let length = LEAST_WORK + traffic.max(nanoseconds(cost.operations, speed.arithmetic));
        self.usage(stream.gpu).busy += length;
        self.schedule(what, stream, &[(Some((stream.gpu, Part::Cores)), length)]);
    }

    /// Queues a copy over the links of GPUs. `None` is the host. Between two GPUs that are not peers, it takes one link
    /// after the other.
    pub fn time_copy(
        &mut self,
        stream: Stream,
        [from, to]: [Option<usize>; 2],
        bytes: usize,
        are_peers: bool,
    ) {
        let leg = |gpu: Option<usize>, part| {
            let length = nanoseconds(bytes as u64, self.speed(gpu?)?.link);
            let part = (bytes > LARGEST_BUFFERED).then_some((gpu?, part));
            Some((part, LEAST_WORK + length))
        };
        let (what, legs) = match (leg(from, Part::LinkOut), leg(to, Part::LinkIn)) {
            (None, None) => return,
            (None, Some(up)) => ("an upload", vec![up]),
            (Some(down), None) => ("a download", vec![down]),
            (Some(down), Some(up)) if are_peers => ("a copy", vec![(up.0, up.1.max(down.1))]),
            (Some(down), Some(up)) => ("a copy through the host", vec![down, up]),
        };
        self.schedule(what, stream, &legs);
    }

    /// Queues work whose steps each take so long, on a part of a GPU or on none.
    fn schedule(&mut self, what: &str, stream: Stream, steps: &[(Option<(usize, Part)>, u64)]) {
        let queue = self.session.schedule.queues.entry(stream).or_default();
        if queue.len() == QUEUE_DEPTH
            && let Some(oldest) = queue.pop_front()
        {
            self.block("a full queue", stream.gpu, oldest);
        }
        let queued = self.turns.spend(LAUNCH_NANOSECONDS);
        let schedule = &mut self.session.schedule;
        let mut time = queued.max(self.order.end_of(stream));
        for &(part, length) in steps {
            if let Some(part) = part {
                let engine = schedule.engines.entry(part).or_default();
                time = engine.book(time, length, self.turns.past());
            }
            (schedule.timeline).add(Track::Stream(stream), what, time..time + length);
            time += length;
        }
        schedule.queues.entry(stream).or_default().push_back(time);
        self.order.extend(stream, time);
    }

    /// Makes this thread wait until a GPU's work ends.
    pub fn block(&mut self, what: &str, gpu: usize, until: u64) {
        if self.session.setup.is_timed()
            && let Some(since) = self.turns.sleep_until(until)
        {
            let what = format!("waits for {what} of GPU {gpu}");
            (self.session.schedule.timeline).add(Track::Thread, &what, since..until);
        }
    }

    /// Charges this thread for a call that queues no work.
    pub fn time_call(&mut self) {
        if self.session.setup.is_timed() {
            self.turns.spend(SMALL_CALL);
        }
    }

    /// Whether work that ends at this time has ended, as this thread asks.
    pub fn has_ended(&mut self, end: u64) -> bool {
        !self.session.setup.is_timed() || self.turns.spend(SMALL_CALL) >= end
    }

    /// The time at which every thread has done, and all their work has ended.
    pub fn latest(&self) -> u64 {
        self.turns.latest().max(self.order.latest_end())
    }

    /// Lets all work end, and counts the session's time from then.
    pub fn restart_clock(&mut self) {
        let now = self.latest();
        self.turns.skip_to(now);
        self.session.schedule.start = now;
    }
}
