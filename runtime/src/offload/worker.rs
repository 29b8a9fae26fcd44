//! The thread that decides which weights to bring in next.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::thread::ThreadId;
use std::time::{Duration, Instant};

use candle_core::{DType, Result, Tensor};

use super::away::Pageable;
use super::convoy::Convoy;
use super::host::HostCopy;
use super::paged::Paged;
use super::policy::{Next, Policy};
use super::room::{Reservation, Room};
use super::weight::{Dense, Form, Weight, Witness};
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
    AddAway {
        unit: usize,
        name: String,
        away: Arc<dyn Pageable>,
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
        /// The unit that the thread will ask for next, if it knows.
        next: Option<usize>,
        thread: ThreadId,
        is_in_pass: bool,
        reply: Admission,
    },
    EndPass(ThreadId),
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
    next: Option<usize>,
    thread: ThreadId,
    reply: Admission,
    since: Instant,
    /// The worker's count of started calls as it began to wait.
    starts: usize,
}

pub(super) struct Worker {
    room: Room,
    running: Vec<(usize, ThreadId)>,
    waiting: Vec<Waiting>,
    convoy: Convoy,
    starts: usize,
    last_start: Instant,
}

impl Worker {
    pub fn new(room: Room) -> Self {
        Self {
            room,
            running: Vec::new(),
            waiting: Vec::new(),
            convoy: Convoy::default(),
            starts: 0,
            last_start: Instant::now(),
        }
    }

    pub fn run(mut self, mut lookout: Lookout<Message>) {
        while let Some(duty) = lookout.next(self.room.weights().len()) {
            match duty {
                Duty::Handle(message) => self.handle(message),
                Duty::Look => {
                    self.room.forget_dropped();
                    if self.serve_awaited() {
                        lookout.alert();
                    }
                }
            }
            // Calls that came during an upload may want the weights that the next would send away.
            loop {
                while let Some(message) = lookout.pending() {
                    self.handle(message);
                }
                if !self.admit() {
                    break;
                }
            }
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
            Message::AddAway { unit, name, away } => self.add(unit, name, Form::Away(away)),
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
            Message::Retire(name) => self.room.retire(&name),
            Message::Writes(name, reply) => {
                let named = self
                    .room
                    .weights()
                    .iter()
                    .filter(|weight| weight.name == name);
                reply.send(named.map(Weight::writes).sum()).unwrap_or(())
            }
            Message::Enter {
                unit,
                next,
                thread,
                is_in_pass,
                reply,
            } => {
                // Passes choose different experts, so they have nothing to wait for each other for.
                if is_in_pass && matches!(self.room.policy, Policy::InTurn { .. }) {
                    self.convoy.note(thread, unit);
                }
                self.waiting.push(Waiting {
                    unit,
                    next,
                    thread,
                    reply,
                    since: Instant::now(),
                    starts: self.starts,
                });
            }
            Message::EndPass(thread) => {
                self.convoy.end(thread);
                self.room.policy.end_pass();
            }
            Message::Leave { unit, thread } => {
                if let Some(at) = self.running.iter().position(|call| *call == (unit, thread)) {
                    self.running.swap_remove(at);
                }
            }
            Message::AnyHeld(reply) => drop(
                reply.send(
                    self.room
                        .weights()
                        .first()
                        .map(|weight| weight.name.clone()),
                ),
            ),
            Message::KeepHeld(reply) => drop(reply.send(self.room.keep_all())),
            Message::Tidy(reply) => reply.send(()).unwrap_or(()),
        }
    }

    fn add(&mut self, unit: usize, name: String, form: Form) {
        self.room.add(Weight {
            unit,
            name,
            form,
            rank: Default::default(),
        });
    }

    fn fits_beside_running(&self, unit: usize) -> bool {
        let running = self.running.iter().map(|call| call.0);
        self.room
            .holds(&running.chain([unit]).collect::<BTreeSet<_>>())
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

    /// Whether a waiting call may start. A nested one may at once, since its outer call cannot end first.
    fn may_start(&self, call: &Waiting) -> bool {
        self.running.iter().any(|running| running.1 == call.thread)
            || (self.fits_beside_running(call.unit) && !self.is_ahead(call))
    }

    /// Whether a call's upload would send away weights that a pass behind it has yet to use.
    fn is_ahead(&self, call: &Waiting) -> bool {
        let before = self.room.units().range(..call.unit).next_back();
        before.is_some_and(|(before, _)| self.convoy.lags_behind(call.thread, *before))
            && !self.room.has(call.unit)
            // Passes that never come this far must not hold it up for ever.
            && self.starts - call.starts < self.convoy.passes() * self.room.units().len()
    }

    /// Starts one waiting call, and tells whether there was one. Those whose weights are there come first, and then
    /// those that are furthest behind.
    fn admit(&mut self) -> bool {
        let ready = (0..self.waiting.len()).filter(|&at| self.may_start(&self.waiting[at]));
        let first = ready.min_by_key(|&at| {
            let unit = self.waiting[at].unit;
            (!self.room.has(unit), unit)
        });
        let Some(call) = first.or_else(|| self.out_of_patience()) else {
            return false;
        };
        let call = self.waiting.remove(call);
        self.room.count(call.unit);
        let own = self.room.of_unit(call.unit);
        self.starts += 1;
        let outcome = self.bring(&own).map(|()| {
            let weights = own.iter().map(|index| &self.room.weights()[*index]);
            weights
                .map(|weight| (weight.witness(), weight.bytes()))
                .collect()
        });
        let mut next = None;
        if outcome.is_ok() {
            self.running.push((call.unit, call.thread));
            // The copies wait for the work that is queued by now, so room is made before the call queues its own.
            next = self
                .likely_after(&call)
                .and_then(|unit| self.reserve(&self.room.of_unit(unit)).ok());
        }
        drop(call.reply.send(outcome));
        // The unit's own call tries again after a failure, and reports it.
        drop(next.map(|reservation| self.room.fill(reservation)));
        self.last_start = Instant::now();
        true
    }

    /// A call that has waited for too long: for room, or for passes that do not move.
    fn out_of_patience(&mut self) -> Option<usize> {
        let call = self.waiting.first()?;
        if !self.fits_beside_running(call.unit) {
            return (call.since.elapsed() > PATIENCE).then_some(0);
        }
        (call.since.max(self.last_start).elapsed() > PATIENCE).then(|| {
            self.convoy.pause();
            0
        })
    }

    /// Notes that a call starts, and gives the unit to prefetch. Of passes in step, the last to come prefetches.
    fn likely_after(&mut self, call: &Waiting) -> Option<usize> {
        let unit = call.unit;
        if self.convoy.lags_behind(call.thread, unit) {
            return None;
        }
        let next = match (call.next, self.room.policy.after(unit)) {
            (Some(next), _) | (_, Next::Unit(next)) => next,
            (_, Next::InOrder) => {
                let units = self.room.units();
                *units.range(unit + 1..).chain(units).next()?.0
            }
            (_, Next::Nothing) => return None,
        };
        let is_wanted_next = |waiting: &Waiting| waiting.unit == next;
        (self.waiting.iter().all(is_wanted_next) && self.fits_beside_running(next)).then_some(next)
    }

    /// Brings in the weights that are being read outside their unit's call, and tells whether there were any.
    fn serve_awaited(&mut self) -> bool {
        let awaited: Vec<_> = (0..self.room.weights().len())
            .filter(|index| self.room.weights()[*index].is_awaited())
            .collect();
        if !awaited.is_empty()
            && let Err(error) = self.bring(&awaited)
        {
            for index in &awaited {
                let weight = &self.room.weights()[*index];
                // The reader is inside candle, which can only say that the tensor's type is wrong.
                crate::log::error(format_args!(
                    "shardable could not read the offloaded `{}`: {error}",
                    weight.name
                ));
                self.room.release(*index, None);
            }
        }
        !awaited.is_empty()
    }
}
