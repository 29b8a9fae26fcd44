//! The thread that decides which weights to bring in next.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use candle_core::{DType, Result, Tensor};

use super::blocks::AwayBlocks;
use super::host::HostCopy;
use super::paged::Paged;
use super::room::{Reservation, Room};
use super::weight::{Dense, Form, NO_UNIT, Weight, Witness};
use crate::internals::{Absent, Duty, Lookout, Present};

/// How long a call waits for room before it takes that of a running call, which may be waiting for it in turn.
const PATIENCE: Duration = Duration::from_secs(1);

/// Tells a call that it may start, and which weights its unit has.
type Admission = Sender<Result<Vec<(Witness, u64)>>>;

pub(super) enum Message {
    /// Asks for an absent tensor. The thread makes it, since a lock is released where it was taken.
    AddDense {
        unit: usize,
        name: String,
        shape: Vec<usize>,
        dtype: DType,
        copy: Option<HostCopy>,
        reply: Sender<Result<Tensor>>,
    },
    AddBlocks {
        unit: usize,
        name: String,
        blocks: Arc<AwayBlocks>,
    },
    /// Hands over a tensor that is on the device, whose storage has `count` elements.
    Adopt {
        unit: usize,
        name: String,
        tensor: Tensor,
        count: usize,
        paged: Paged,
        reply: Sender<Result<()>>,
    },
    Retire(String),
    Writes(String, Sender<u64>),
    Enter {
        unit: usize,
        thread: ThreadId,
        reply: Admission,
    },
    Leave {
        unit: usize,
        thread: ThreadId,
    },
    AnyHeld(Sender<Option<String>>),
    KeepHeld(Sender<Result<()>>),
    Tidy(Sender<()>),
}

struct Waiting {
    unit: usize,
    thread: ThreadId,
    reply: Admission,
    since: Instant,
}

pub(super) struct Worker {
    room: Room,
    running: Vec<(usize, ThreadId)>,
    waiting: VecDeque<Waiting>,
    /// The unit that followed each one the last time, so that a decoder's loop is prefetched too.
    successors: HashMap<usize, usize>,
    latest: Option<usize>,
}

impl Worker {
    pub fn new(room: Room) -> Self {
        Self {
            room,
            running: Vec::new(),
            waiting: VecDeque::new(),
            successors: HashMap::new(),
            latest: None,
        }
    }

    pub fn run(mut self, mut lookout: Lookout<Message>) {
        while let Some(duty) = lookout.next(self.room.weights.len()) {
            match duty {
                Duty::Handle(message) => self.handle(message),
                Duty::Look => {
                    self.room.forget_dropped();
                    if self.serve_awaited() {
                        lookout.alert();
                    }
                }
            }
            self.admit();
        }
    }

    fn handle(&mut self, message: Message) {
        if matches!(
            message,
            Message::Adopt { .. } | Message::AnyHeld(_) | Message::KeepHeld(_) | Message::Tidy(_)
        ) {
            self.room.forget_dropped();
        }
        // A reply fails only if no one waits for it.
        match message {
            Message::AddDense {
                unit,
                name,
                shape,
                dtype,
                copy,
                reply,
            } => {
                let made = Absent::new(&shape, dtype, &self.room.device).map(|(tensor, absent)| {
                    let holders = Arc::new(absent.holders());
                    let dense = Dense {
                        _paged: Paged::claim(holders.address()),
                        holders,
                        writes: 0,
                        shape,
                        dtype,
                        copy,
                        absent: Some(absent),
                        present: None,
                    };
                    self.add(unit, name, Form::Dense(Box::new(dense)));
                    tensor
                });
                drop(reply.send(made));
            }
            Message::AddBlocks { unit, name, blocks } => self.add(unit, name, Form::Blocks(blocks)),
            Message::Adopt {
                unit,
                name,
                tensor,
                count,
                paged,
                reply,
            } => {
                let adopted = Present::adopt(&tensor, count).and_then(|(present, holders)| {
                    let dense = Dense {
                        _paged: Some(paged),
                        holders: Arc::new(holders),
                        writes: 0,
                        shape: vec![count],
                        dtype: tensor.dtype(),
                        copy: None,
                        absent: None,
                        present: Some(present),
                    };
                    self.add(unit, name, Form::Dense(Box::new(dense)));
                    // Asking for nothing sends away whatever is beyond the room.
                    self.bring(&[])
                });
                drop(tensor);
                drop(reply.send(adopted));
            }
            Message::Retire(name) => {
                let named = self
                    .room
                    .weights
                    .iter_mut()
                    .filter(|weight| weight.name == name);
                named.for_each(|weight| weight.unit = NO_UNIT);
            }
            Message::Writes(name, reply) => {
                let named = self
                    .room
                    .weights
                    .iter()
                    .filter(|weight| weight.name == name);
                reply.send(named.map(Weight::writes).sum()).unwrap_or(())
            }
            Message::Enter {
                unit,
                thread,
                reply,
            } => {
                self.waiting.push_back(Waiting {
                    unit,
                    thread,
                    reply,
                    since: Instant::now(),
                });
            }
            Message::Leave { unit, thread } => {
                if let Some(at) = self.running.iter().position(|call| *call == (unit, thread)) {
                    self.running.swap_remove(at);
                }
            }
            Message::AnyHeld(reply) => {
                drop(reply.send(self.room.weights.first().map(|weight| weight.name.clone())))
            }
            Message::KeepHeld(reply) => drop(reply.send(self.room.keep_all())),
            Message::Tidy(reply) => reply.send(()).unwrap_or(()),
        }
    }

    fn add(&mut self, unit: usize, name: String, form: Form) {
        self.room.weights.push(Weight {
            unit,
            name,
            form,
            last_used: 0,
        });
    }

    fn fits_beside_running(&self, unit: usize) -> bool {
        self.room
            .holds(|other| other == unit || self.running.iter().any(|call| call.0 == other))
    }

    fn reserve(&mut self, wanted: &[usize]) -> Result<Reservation> {
        self.room.reserve(wanted, |unit| {
            self.running.iter().any(|call| call.0 == unit)
        })
    }

    fn bring(&mut self, wanted: &[usize]) -> Result<()> {
        let reservation = self.reserve(wanted)?;
        self.room.fill(reservation)
    }

    /// Starts the waiting calls whose weights fit. A nested call starts at once, since its outer call cannot end first.
    fn admit(&mut self) {
        while let Some(call) = (self.waiting.iter())
            .position(|call| {
                self.running.iter().any(|running| running.1 == call.thread)
                    || self.fits_beside_running(call.unit)
                    || call.since.elapsed() > PATIENCE
            })
            .and_then(|at| self.waiting.remove(at))
        {
            let own = self.room.of_unit(call.unit);
            let outcome = self.bring(&own).map(|()| {
                let weights = own.iter().map(|index| &self.room.weights[*index]);
                weights
                    .map(|weight| (weight.witness(), weight.bytes()))
                    .collect()
            });
            let mut next = None;
            if outcome.is_ok() {
                self.running.push((call.unit, call.thread));
                // The copies wait for the work that is queued by now, so room is made before the call queues its own.
                next = self
                    .likely_after(call.unit)
                    .and_then(|unit| self.reserve(&self.room.of_unit(unit)).ok());
            }
            drop(call.reply.send(outcome));
            // The unit's own call tries again after a failure, and reports it.
            drop(next.map(|reservation| self.room.fill(reservation)));
        }
    }

    /// Notes that `unit` is called, and gives the one to prefetch.
    fn likely_after(&mut self, unit: usize) -> Option<usize> {
        if let Some(previous) = self
            .latest
            .replace(unit)
            .filter(|previous| *previous != unit)
        {
            self.successors.insert(previous, unit);
        }
        let units = || {
            self.room
                .weights
                .iter()
                .map(|weight| weight.unit)
                .filter(|unit| *unit != NO_UNIT)
        };
        let in_order = || {
            units()
                .filter(|other| *other > unit)
                .min()
                .or_else(|| units().min())
        };
        let next = self.successors.get(&unit).copied().or_else(in_order)?;
        (self.waiting.is_empty() && self.fits_beside_running(next)).then_some(next)
    }

    /// Brings in the weights that are being read outside their unit's call, and tells whether there were any.
    fn serve_awaited(&mut self) -> bool {
        let awaited: Vec<_> = (0..self.room.weights.len())
            .filter(|index| self.room.weights[*index].is_awaited())
            .collect();
        if !awaited.is_empty()
            && let Err(error) = self.bring(&awaited)
        {
            for index in &awaited {
                let weight = &mut self.room.weights[*index];
                // The reader is inside candle, which can only say that the tensor's type is wrong.
                crate::log::error(format_args!(
                    "shardable could not read the offloaded `{}`: {error}",
                    weight.name
                ));
                weight
                    .dense_mut()
                    .into_iter()
                    .for_each(|dense| dense.release(None));
            }
        }
        !awaited.is_empty()
    }
}
