//! Allocation and freeing. Both are work on a stream, and so can race.

use std::collections::HashMap;

use crate::machine::{LAST_FAILURE, Machine};
use crate::memory::Buffer;
use crate::order::{Access, Stream};
use crate::protocol::MEMORY_IS_REUSED;
use crate::report::size;
use crate::status::{Result, Status};

/// One GPU's memory pool.
#[derive(Default)]
pub struct Pool {
    /// The bytes in buffers. The report adds the overhead.
    pub used: u64,
    /// The high-water mark, which a program resets apart from the report's peak.
    pub peak: u64,
    /// A pool that holds more gives its free memory back at each synchronization.
    pub release_threshold: u64,
    has_paid_overhead: bool,
    /// The freed buffers of each size, if their contents are handed out again.
    freed: HashMap<u64, Vec<Buffer>>,
    /// By the stream that may still use a buffer, and the stream that freed it.
    early_frees: HashMap<(Stream, Stream), EarlyFree>,
}

/// A buffer that another GPU's stream freed, while work on it may still have been running.
///
/// A handle from `Device::new_cuda` frees on whichever GPU the thread last used, so programs often do this.
/// It is harmless until the memory is handed out again or given back, and is a race only then.
struct EarlyFree {
    used_at: u64,
    freed_at: u64,
    size: u64,
}

impl Machine {
    /// Allocates on `gpu`: in the order of `stream`, or at once if there is none.
    pub fn allocate(&mut self, gpu: usize, stream: Option<Stream>, bytes: u64) -> Result<u64> {
        let session = &mut self.session;
        let (pool, usage) = (&mut session.pools[gpu], &mut session.report.gpus[gpu]);
        if !std::mem::replace(&mut pool.has_paid_overhead, true) {
            usage.live += session.setup.overhead.min(usage.capacity);
            usage.peak = usage.peak.max(usage.live);
        }
        let fits = bytes <= usage.capacity - usage.live;
        let address = fits.then(|| self.memory.allocate(gpu, bytes, session.id));
        let Some(address) = address.flatten() else {
            usage.out_of_memory += 1;
            LAST_FAILURE.set(None);
            return Err(Status::OutOfMemory);
        };
        usage.live += bytes;
        usage.peak = usage.peak.max(usage.live);
        pool.used += bytes;
        pool.peak = pool.peak.max(pool.used);
        if let Some(freed) = pool.freed.get_mut(&bytes).and_then(Vec::pop) {
            self.memory.inherit(address, freed);
        }
        if let Some(stream) = stream {
            self.check_early_frees(gpu, Some(stream));
            self.touch("an allocation", stream, address, Access::Allocate);
        }
        Ok(address)
    }

    /// Frees a buffer, which must be on `gpu` if that is given: in the order of `stream`, or after
    /// all work on it if there is none.
    pub fn free(&mut self, address: u64, gpu: Option<usize>, stream: Option<Stream>) -> Result {
        let owner = match self.memory.find(address, 0) {
            _ if address == 0 => return Ok(()),
            Some((buffer, 0)) => buffer.gpu,
            _ => {
                let reason = "a free of memory that is not allocated";
                return Err(self.refuse(Status::InvalidValue, reason));
            }
        };
        if let Some(gpu) = gpu.filter(|&gpu| gpu != owner) {
            let reason = format!("a free on GPU {gpu} was given memory of GPU {owner}");
            return Err(self.refuse(Status::InvalidValue, &reason));
        }
        if let Some(stream) = stream.filter(|stream| stream.gpu == owner) {
            self.touch("a drop", stream, address, Access::Free);
        }
        let buffer = self.memory.free(address).ok_or(Status::InvalidValue)?;
        if let Some(stream) = stream.filter(|stream| stream.gpu != owner) {
            let freed_at = self.order.queue(stream);
            for (user, used_at) in buffer.history.uses() {
                if !self.order.precedes(user, used_at, Some(stream)) {
                    let early = EarlyFree {
                        used_at,
                        freed_at,
                        size: buffer.size,
                    };
                    self.session.pools[owner]
                        .early_frees
                        .insert((user, stream), early);
                }
            }
        }
        let mut sessions = std::iter::once(&mut self.session).chain(&mut self.suspended);
        if let Some(session) = sessions.find(|session| session.id == buffer.session) {
            session.report.gpus[owner].live -= buffer.size;
            session.pools[owner].used -= buffer.size;
        }
        if self
            .session
            .faults
            .contains(&(MEMORY_IS_REUSED, owner, owner))
        {
            self.session.pools[owner]
                .freed
                .entry(buffer.size)
                .or_default()
                .push(buffer);
        }
        Ok(())
    }

    /// Counts a thread's wait for a GPU. Each pool then gives back its free memory, unless told to keep it.
    pub fn note_synchronization(&mut self, awaited: usize) {
        self.usage(awaited).waits += 1;
        for gpu in 0..self.session.report.count {
            if self.session.pools[gpu].release_threshold < self.usage(gpu).capacity {
                self.check_early_frees(gpu, None);
            }
        }
    }

    /// Logs a race if the pool's free memory may still be in use, as it goes to an allocation on
    /// `taker`, or back to the system if there is none.
    pub fn check_early_frees(&mut self, gpu: usize, taker: Option<Stream>) {
        let (order, early_frees) = (&self.order, &mut self.session.pools[gpu].early_frees);
        early_frees.retain(|&(user, _), early| !order.precedes(user, early.used_at, None));
        let lost = early_frees.extract_if(|&(user, freer), early| match taker {
            Some(_) => !order.precedes(user, early.used_at, taker),
            None => order.precedes(freer, early.freed_at, None),
        });
        let fate = taker.map_or("given back", |_| "allocated again");
        let describe = |((_, freer), early): ((Stream, Stream), EarlyFree)| {
            format!(
                "a buffer of {} on GPU {gpu} was freed on a stream of GPU {}, and may be {fate} \
                 before the work on it has finished",
                size(early.size),
                freer.gpu,
            )
        };
        for race in lost.map(describe).collect::<Vec<_>>() {
            self.race(&race);
        }
    }
}
