//! The handle by which other threads ask for the offloaded weights of one device.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::thread::ThreadId;

use candle_core::{DType, Device, Error, Result, Tensor};

use super::away::Pageable;
use super::budget::{Budget, Stay};
use super::host::HostCopy;
use super::paged::Paged;
use super::policy::Policy;
use super::room::Room;
use super::weight::Witness;
use super::worker::{Message, Worker};
use crate::elements::not_plain;
use crate::hardware::CopyStream;
use crate::internals::{Lookout, storage_address, stored_elements};
use crate::weights::Source;

thread_local! {
    /// The pagers that this thread's pass has asked for a unit. Each is known by its budget.
    static ASKED: RefCell<Vec<(Arc<Budget>, Sender<Message>)>> = const { RefCell::new(Vec::new()) };
}

/// Tells the pagers that other passes need no longer wait for this thread's.
pub(crate) fn end_pass() {
    for (_, worker) in ASKED.take() {
        drop(worker.send(Message::EndPass(std::thread::current().id())));
    }
}

/// Brings in the offloaded weights of one device, on a thread that runs until the pager and its weights are dropped.
pub(crate) struct Pager {
    device: Device,
    source: Source,
    room: u64,
    budget: Arc<Budget>,
    worker: Sender<Message>,
}

impl Pager {
    /// At most `room` bytes are on the device at once, unless single operations need more.
    pub fn start(device: &Device, room: u64, source: &Source) -> Result<Self> {
        Self::with_policy(device, room, source, Policy::in_turn())
    }

    /// Like `start`, for experts. The room keeps those that were used most.
    pub fn for_experts(device: &Device, room: u64, source: &Source) -> Result<Self> {
        Self::with_policy(device, room, source, Policy::MostUsed(Default::default()))
    }

    fn with_policy(device: &Device, room: u64, source: &Source, policy: Policy) -> Result<Self> {
        let (sender, messages) = channel();
        // The pager has its own thread pool, since the threads of any other may all be waiting for a weight. It takes
        // half the cores, because taking all of them slows the model's own arithmetic.
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let pool = rayon::ThreadPoolBuilder::new()
            .num_threads(cores.div_ceil(2))
            .thread_name(|_| "shardable-pager".into())
            .panic_handler(drop)
            .build()
            .map_err(Error::wrap)?;
        let (on, stream, from) = (device.clone(), CopyStream::new(device)?, source.clone());
        pool.spawn(move || {
            Worker::new(Room::new(on, stream, room, from, policy)).run(Lookout::new(messages))
        });
        Ok(Self {
            device: device.clone(),
            source: source.clone(),
            room,
            budget: Arc::default(),
            worker: sender,
        })
    }

    /// Makes calls fail while the replacements that stay on the device overrun this budget.
    pub fn within(mut self, budget: Budget) -> Self {
        self.budget = Arc::new(budget);
        self
    }

    pub fn budget(&self) -> &Budget {
        &self.budget
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    pub fn room(&self) -> u64 {
        self.room
    }

    /// A weight of a unit. It waits in host memory if `in_memory`, and else in the checkpoint.
    pub fn weight(&self, unit: usize, name: &str, dtype: DType, in_memory: bool) -> Result<Tensor> {
        let Source {
            weights,
            max_pinned,
            ..
        } = &self.source;
        let stored = weights.values(name)?;
        let copy = in_memory
            .then(|| HostCopy::new(&stored, dtype, &self.device, *max_pinned))
            .transpose()?;
        weights.release(name);
        weights.verify(name)?;
        let (name, shape) = (name.to_owned(), weights.entry(name)?.shape.clone());
        self.ask(|reply| Message::AddDense {
            unit,
            name,
            shape,
            dtype,
            copy,
            reply,
        })?
    }

    /// Brings a weight that only our own code reads in with the others of its unit.
    pub fn add_away(&self, unit: usize, name: &str, away: Arc<dyn Pageable>) -> Result<()> {
        let name = name.to_owned();
        self.worker
            .send(Message::AddAway { unit, name, away })
            .map_err(stopped)
    }

    /// Offloads a tensor that is on the device, and all its views, as a weight of a unit. It will wait in host memory.
    ///
    /// Returns `false` if its storage is offloaded already.
    pub fn adopt(&self, unit: usize, name: &str, tensor: &Tensor) -> Result<bool> {
        let Some(paged) = Paged::claim(storage_address(tensor)) else {
            return Ok(false);
        };
        // On the CPU it is in host memory as it is.
        if !self.device.is_cpu() {
            let count = stored_elements(tensor).ok_or_else(not_plain)?;
            let (name, tensor) = (name.to_owned(), tensor.clone());
            self.ask(|reply| Message::Adopt {
                unit,
                name,
                tensor,
                count,
                paged,
                reply,
            })??;
        }
        Ok(true)
    }

    /// Takes a weight out of its unit. From then on it is brought in only when it is read.
    pub fn retire(&self, name: String) {
        drop(self.worker.send(Message::Retire(name)));
    }

    /// A count that rises when a weight is written in place.
    pub fn writes(&self, name: &str) -> Result<u64> {
        self.ask(|reply| Message::Writes(name.into(), reply))
    }

    /// Waits until a unit's weights are on the device. They stay until the lease is dropped, if there is room.
    ///
    /// `next` is the unit to bring in meanwhile, if the caller knows it. If the call is in a pass, [`end_pass`] must
    /// follow.
    pub fn lease(&self, unit: usize, next: Option<usize>, is_in_pass: bool) -> Result<Lease> {
        self.budget.check()?;
        ASKED.with_borrow_mut(|asked| {
            if is_in_pass && !asked.iter().any(|it| Arc::ptr_eq(&it.0, &self.budget)) {
                asked.push((self.budget.clone(), self.worker.clone()));
            }
        });
        let thread = std::thread::current().id();
        let weights = self.ask(|reply| Message::Enter {
            unit,
            next,
            thread,
            is_in_pass,
            reply,
        })??;
        Ok(Lease {
            worker: self.worker.clone(),
            budget: self.budget.clone(),
            weights,
            unit,
            thread,
        })
    }

    /// The name of a weight that something still holds.
    pub fn any_held(&self) -> Result<Option<String>> {
        self.ask(Message::AnyHeld)
    }

    /// Brings in, for good, each weight that something still holds.
    pub fn keep_held(&self) -> Result<()> {
        self.ask(Message::KeepHeld)?
    }

    fn ask<T>(&self, message: impl FnOnce(Sender<T>) -> Message) -> Result<T> {
        let (reply, answer) = channel();
        self.worker.send(message(reply)).map_err(stopped)?;
        answer.recv().map_err(stopped)
    }
}

fn stopped<E>(_: E) -> Error {
    Error::Msg("the thread that reads offloaded weights has stopped: load the model again".into())
}

impl Drop for Pager {
    /// Waits for the thread, so that a model's memory is free once the model is dropped.
    fn drop(&mut self) {
        drop(self.ask(Message::Tidy));
    }
}

/// A call of an offloaded unit that is in progress.
pub(crate) struct Lease {
    worker: Sender<Message>,
    budget: Arc<Budget>,
    /// The unit's weights as the call began, with their sizes.
    weights: Vec<(Witness, u64)>,
    unit: usize,
    thread: ThreadId,
}

impl Drop for Lease {
    fn drop(&mut self) {
        // What the call has dropped, it has most likely replaced.
        let dropped = self.weights.iter().filter(|(weight, _)| !weight.is_held());
        self.budget.add(
            self.unit,
            Stay::Unseen,
            dropped.map(|(_, bytes)| bytes).sum(),
        );
        drop(self.worker.send(Message::Leave {
            unit: self.unit,
            thread: self.thread,
        }));
    }
}
