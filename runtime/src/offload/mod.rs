//! Streams the weights of offloaded units through two slots on the device that runs them.
//!
//! An offloaded unit's tensors are views of its slot, so the model's code and types are unchanged.
//! Units take the slots in turn: while one computes, a thread fills the other slot with the next.

mod slots;
mod turns;

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;

use candle_core::{Error, Result, Tensor};

pub(crate) use self::slots::{Slots, Spec};
use self::turns::Turns;

thread_local! {
    /// The streamers, by address, and units that this thread is inside a call of.
    static HELD: RefCell<Vec<(usize, usize)>> = const { RefCell::new(Vec::new()) };
}

struct Shared {
    slots: Slots,
    turns: Turns,
}

/// The offloaded units of one device.
pub(crate) struct Streamer {
    shared: Arc<Shared>,
    prefetcher: Option<(Sender<usize>, JoinHandle<()>)>,
}

impl Streamer {
    pub fn start(slots: Slots) -> Result<Self> {
        let shared = Arc::new(Shared {
            turns: Turns::new(slots.units()),
            slots,
        });
        let (sender, requests) = channel();
        let worker = shared.clone();
        let thread = std::thread::Builder::new()
            .name("shardable-prefetch".into())
            .spawn(move || {
                for unit in requests {
                    // The unit's own call tries again after a failure, and reports it.
                    worker.turns.filled(unit, worker.slots.fill(unit).is_ok());
                }
            })?;
        Ok(Self {
            shared,
            prefetcher: Some((sender, thread)),
        })
    }

    pub fn slots(&self) -> &Slots {
        &self.shared.slots
    }

    /// Waits until a unit's weights are in its slot, and keeps them there until the lease is dropped.
    pub fn lease(self: &Arc<Self>, unit: usize) -> Result<Lease> {
        let Shared { slots, turns } = &*self.shared;
        let me = Arc::as_ptr(self).addr();
        if let Some(outer) = HELD.with_borrow(|held| {
            held.iter()
                .copied()
                .find(|held| held.0 == me && held.1 != unit)
        }) {
            return Err(Error::Msg(format!(
                "the offloaded `{}` is called from inside the offloaded `{}`, and they may need one buffer: \
                 keep either resident in the device map",
                slots.name(unit),
                slots.name(outer.1),
            )));
        }
        turns.acquire(unit, || slots.fill(unit))?;
        HELD.with_borrow_mut(|held| held.push((me, unit)));
        self.prefetch_after(unit);
        Ok(Lease {
            streamer: self.clone(),
            unit,
        })
    }

    fn prefetch_after(&self, unit: usize) {
        if let Some((sender, _)) = &self.prefetcher
            && let Some(next) = self.shared.turns.claim_next(unit)
            && sender.send(next).is_err()
        {
            self.shared.turns.filled(next, false);
        }
    }
}

impl Drop for Streamer {
    /// Waits for the thread, so that the slots are freed when the model is.
    fn drop(&mut self) {
        if let Some((sender, thread)) = self.prefetcher.take() {
            drop(sender);
            drop(thread.join());
        }
    }
}

/// The right to read one unit's weights.
pub(crate) struct Lease {
    streamer: Arc<Streamer>,
    unit: usize,
}

impl Lease {
    /// Whether a tensor is a view of a slot.
    pub fn backs(&self, tensor: &Tensor) -> bool {
        self.streamer.shared.slots.backs(tensor)
    }

    pub fn unit_name(&self) -> &str {
        self.streamer.shared.slots.name(self.unit)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let Shared { slots, turns } = &*self.streamer.shared;
        // Kernels run after their launch returns, and the prefetch thread's stream does not wait for this
        // one's. A device that fails here fails its next operation too, which reports it.
        drop(slots.device().synchronize());
        HELD.with_borrow_mut(Vec::pop);
        turns.release(self.unit);
        self.streamer.prefetch_after(self.unit);
    }
}
