//! Which work is known to finish before which. Calls here complete at once, so a missing
//! synchronization could never corrupt anything; vector clocks find it instead.

use std::collections::HashMap;

/// A queue of work. A thread's implicit stream is a different one on each GPU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Stream {
    pub gpu: usize,
    pub id: usize,
    pub kind: Kind,
}

/// The legacy stream of a GPU and its blocking streams wait for each other's earlier work without being told to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    Legacy,
    Blocking,
    NonBlocking,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Access {
    Read,
    Write,
    Allocate,
    Free,
}

impl Access {
    pub fn verb(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Allocate => "allocate",
            Self::Free => "free",
        }
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::Allocate => "allocation of it",
            other => other.verb(),
        }
    }
}

/// For each stream, the time of the latest work known to be complete. Such a time only counts pieces of work.
#[derive(Clone, Default)]
pub struct Clock {
    known: HashMap<Stream, u64>,
    /// When all that work ends on the virtual clock.
    pub end: u64,
}

impl Clock {
    fn merge(&mut self, other: &Self) {
        self.end = self.end.max(other.end);
        for (&stream, &time) in &other.known {
            let known = self.known.entry(stream).or_default();
            *known = time.max(*known);
        }
    }

    fn covers(&self, stream: Stream, time: u64) -> bool {
        self.known.get(&stream).is_some_and(|&known| known >= time)
    }
}

/// A buffer's allocation or last write, and each stream's last read since.
#[derive(Default)]
pub struct History(Vec<(Stream, u64, Access)>);

impl History {
    pub fn uses(&self) -> impl Iterator<Item = (Stream, u64)> {
        self.0.iter().map(|&(stream, time, _)| (stream, time))
    }
}

#[derive(Default)]
pub struct Order {
    now: u64,
    streams: HashMap<Stream, Clock>,
    /// What some thread has waited for, and so precedes all later work.
    finished: Clock,
}

impl Order {
    /// Makes a stream wait for what its kind waits for.
    pub fn catch_up(&mut self, stream: Stream) {
        let awaited = match stream.kind {
            Kind::Legacy => Kind::Blocking,
            Kind::Blocking => Kind::Legacy,
            Kind::NonBlocking => return,
        };
        let mut earlier = Clock::default();
        for (other, clock) in &self.streams {
            if (other.gpu, other.kind) == (stream.gpu, awaited) {
                earlier.merge(clock);
            }
        }
        self.wait(stream, &earlier);
    }

    /// Queues a piece of work, and returns its time.
    pub fn queue(&mut self, stream: Stream) -> u64 {
        self.now += 1;
        self.streams
            .entry(stream)
            .or_default()
            .known
            .insert(stream, self.now);
        self.now
    }

    /// Whether the work of `stream` at `time` is finished, or will be before `later`'s next starts.
    pub fn precedes(&self, stream: Stream, time: u64, later: Option<Stream>) -> bool {
        let clock = later.and_then(|later| self.streams.get(&later));
        clock.is_some_and(|clock| clock.covers(stream, time)) || self.finished.covers(stream, time)
    }

    /// Queues an access. Returns an earlier, conflicting one that may still be running.
    pub fn access(
        &mut self,
        stream: Stream,
        access: Access,
        history: &mut History,
    ) -> Option<Access> {
        let now = self.queue(stream);
        let conflict = history.0.iter().find(|&&(other, time, earlier)| {
            (access != Access::Read || earlier != Access::Read)
                && !self.precedes(other, time, Some(stream))
        });
        let conflict = conflict.map(|&(_, _, earlier)| earlier);
        history.0.retain(|&(other, _, earlier)| {
            access == Access::Read && (earlier != Access::Read || other != stream)
        });
        history.0.push((stream, now, access));
        conflict
    }

    /// The work that is complete once `stream` has drained.
    pub fn record(&self, stream: Stream) -> Clock {
        self.streams.get(&stream).cloned().unwrap_or_default()
    }

    pub fn wait(&mut self, stream: Stream, event: &Clock) {
        self.streams.entry(stream).or_default().merge(event);
    }

    pub fn finish(&mut self, event: &Clock) {
        self.finished.merge(event);
    }

    /// Waits on the host for each stream that `chosen` accepts, and returns when their work ends. A stream is kept
    /// until that is `past`, since a thread whose time is earlier may still queue behind it.
    pub fn drain(&mut self, past: u64, chosen: impl Fn(Stream) -> bool) -> u64 {
        let mut end = 0;
        self.streams.retain(|&stream, clock| {
            if chosen(stream) {
                self.finished.merge(clock);
                clock.known.clear();
                end = end.max(clock.end);
            }
            !clock.known.is_empty() || clock.end > past
        });
        end
    }

    /// When a stream's work ends on the virtual clock.
    pub fn end_of(&self, stream: Stream) -> u64 {
        self.streams.get(&stream).map_or(0, |clock| clock.end)
    }

    pub fn extend(&mut self, stream: Stream, end: u64) {
        self.streams.entry(stream).or_default().end = end;
    }

    pub fn latest_end(&self) -> u64 {
        let ends = self.streams.values().map(|clock| clock.end);
        ends.fold(self.finished.end, u64::max)
    }
}
