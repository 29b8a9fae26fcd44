//! The state of the driver, and the checks that its calls share.

use std::cell::Cell;
use std::collections::{HashMap, HashSet, VecDeque};
use std::io::Write;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use crate::memory::Memory;
use crate::order::{Access, Clock, Order, Stream};
use crate::protocol::CAPACITIES_VARIABLE;
use crate::ptx::{Module, Signature};
use crate::report::{MAX_GPUS, Report, Usage, size};
use crate::status::{Result, Status};

/// The handles `CU_STREAM_LEGACY` (which a null handle also means) and `CU_STREAM_PER_THREAD`.
pub const LEGACY_STREAM: usize = 1;
pub const PER_THREAD_STREAM: usize = 2;
/// A fault in a loop repeats without end; the first few say everything.
const LOG_LIMIT: usize = 100;

thread_local! {
    /// The GPU whose context is current. A context's handle is that ordinal plus one.
    pub static CURRENT: Cell<Option<usize>> = const { Cell::new(None) };
    static THREAD: usize = fresh_id();
}

pub fn fresh_id() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

pub fn current_gpu() -> Result<usize> {
    CURRENT.get().ok_or(Status::InvalidContext)
}

/// Writes to the terminal. `eprintln!` would abort the process if that is closed.
pub fn say(text: &str) {
    let _ = writeln!(std::io::stderr(), "{text}");
}

/// One set of GPUs and its accounts: the command line's, or a test's.
#[derive(Default)]
pub struct Session {
    pub id: u64,
    pub report: Report,
    /// The memory pools' high-water marks, which a program resets apart from the report's peaks.
    pub pool_peaks: [u64; MAX_GPUS],
    /// Each is a kind from the protocol and two ordinals.
    pub faults: HashSet<(u32, usize, usize)>,
    /// Failures of launches that could return none. The GPU's next piece of work reports them.
    pub deferred: HashMap<usize, Status>,
    pub violations: VecDeque<String>,
    pub races: VecDeque<String>,
}

impl Session {
    pub fn new(capacities: impl IntoIterator<Item = u64>) -> Self {
        let mut session = Self {
            id: fresh_id() as u64,
            ..Self::default()
        };
        for (gpu, capacity) in session.report.gpus.iter_mut().zip(capacities) {
            gpu.capacity = capacity;
            session.report.count += 1;
        }
        session
    }
}

pub struct Kernel {
    pub name: String,
    pub signature: Signature,
}

/// What a handle stands for.
pub enum Object {
    Stream,
    Event(Clock),
    Module(Module, HashMap<String, usize>),
    Function(Arc<Kernel>),
    /// A cuBLAS handle or a cuRAND generator, with the handle of its stream.
    Library(usize),
}

#[derive(Default)]
pub struct Machine {
    pub session: Session,
    /// The command line's session, while a test holds the machine.
    pub suspended: Option<Session>,
    pub memory: Memory,
    pub order: Order,
    /// Each object, with the GPU that it was made on.
    pub objects: HashMap<usize, (usize, Object)>,
}

impl Machine {
    pub fn lock() -> MutexGuard<'static, Self> {
        static MACHINE: LazyLock<Mutex<Machine>> = LazyLock::new(|| {
            let capacities = std::env::var(CAPACITIES_VARIABLE).unwrap_or_default();
            let session = Session::new(capacities.split(',').map_while(|c| c.parse().ok()));
            Mutex::new(Machine {
                session,
                ..Machine::default()
            })
        });
        MACHINE.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn usage(&mut self, gpu: usize) -> &mut Usage {
        &mut self.session.report.gpus[gpu]
    }

    pub fn device(&self, ordinal: i32) -> Result<usize> {
        let ordinal = usize::try_from(ordinal).ok();
        ordinal
            .filter(|&gpu| gpu < self.session.report.count)
            .ok_or(Status::InvalidDevice)
    }

    /// Makes an object on the current GPU and returns its handle.
    pub fn create(&mut self, object: Object) -> Result<usize> {
        let handle = fresh_id();
        self.objects.insert(handle, (current_gpu()?, object));
        Ok(handle)
    }

    pub fn destroy(&mut self, handle: usize) -> Result<Object> {
        let (_, object) = self.objects.remove(&handle).ok_or(Status::InvalidHandle)?;
        Ok(object)
    }

    /// The implicit streams are those of the current context.
    pub fn stream(&self, handle: usize) -> Result<Stream> {
        let (gpu, id) = match (handle, self.objects.get(&handle)) {
            (0 | LEGACY_STREAM, _) => (current_gpu()?, LEGACY_STREAM),
            (PER_THREAD_STREAM, _) => (current_gpu()?, THREAD.with(|id| *id)),
            (_, Some((gpu, Object::Stream))) => (*gpu, handle),
            _ => return Err(Status::InvalidHandle),
        };
        Ok(Stream { gpu, id })
    }

    /// A stream that is about to take work, or the failure of earlier work on its GPU.
    pub fn queue(&mut self, handle: usize) -> Result<Stream> {
        let stream = self.stream(handle)?;
        self.session
            .deferred
            .remove(&stream.gpu)
            .map_or(Ok(stream), Err)
    }

    /// Records a misuse. A status alone cannot say what was wrong, so it is printed too.
    pub fn refuse(&mut self, status: Status, reason: String) -> Status {
        if self.session.violations.len() < LOG_LIMIT {
            if self.suspended.is_none() {
                say(&format!("error: virtual GPUs: {reason}"));
            }
            self.session.violations.push_back(reason);
        }
        status
    }

    pub fn allocate(&mut self, stream: Stream, size: u64) -> Result<u64> {
        let Usage { capacity, live, .. } = *self.usage(stream.gpu);
        let fits = size <= capacity - live;
        let address = fits.then(|| self.memory.allocate(stream.gpu, size, self.session.id));
        let usage = self.usage(stream.gpu);
        let Some(address) = address.flatten() else {
            usage.out_of_memory += 1;
            return Err(Status::OutOfMemory);
        };
        usage.live += size;
        usage.peak = usage.peak.max(usage.live);
        let pool_peak = &mut self.session.pool_peaks[stream.gpu];
        *pool_peak = (live + size).max(*pool_peak);
        Ok(address)
    }

    /// Frees a buffer, which must be on `gpu` if that is given.
    pub fn free(&mut self, address: u64, gpu: Option<usize>) -> Result {
        let owner = match self.memory.find(address, 0) {
            _ if address == 0 => return Ok(()),
            Some((buffer, 0)) => buffer.gpu,
            _ => {
                let reason = "a free of memory that is not allocated".to_owned();
                return Err(self.refuse(Status::InvalidValue, reason));
            }
        };
        if let Some(gpu) = gpu.filter(|&gpu| gpu != owner) {
            let reason = format!("a free on GPU {gpu} was given memory of GPU {owner}");
            return Err(self.refuse(Status::InvalidValue, reason));
        }
        let buffer = self.memory.free(address).ok_or(Status::InvalidValue)?;
        let mut sessions = std::iter::once(&mut self.session).chain(&mut self.suspended);
        if let Some(session) = sessions.find(|session| session.id == buffer.session) {
            session.report.gpus[owner].live -= buffer.size;
        }
        Ok(())
    }

    /// Checks that `length` bytes at `address` are allocated on `gpu`.
    pub fn check(&mut self, what: &str, gpu: usize, address: u64, length: usize) -> Result {
        let given = match self.memory.find(address, length as u64) {
            Some((buffer, _)) if buffer.gpu == gpu => return Ok(()),
            Some((buffer, _)) => format!("memory of GPU {}", buffer.gpu),
            None => "memory that is not allocated".to_owned(),
        };
        Err(self.refuse(
            Status::InvalidValue,
            format!("{what} on GPU {gpu} was given {given}"),
        ))
    }

    /// Notes that work on `stream` uses the buffer at `address`, and logs a race if there is one.
    pub fn touch(&mut self, what: &str, stream: Stream, address: u64, access: Access) {
        let verb = |access| {
            if access == Access::Read {
                "read"
            } else {
                "write"
            }
        };
        if let Some((buffer, _)) = self.memory.find(address, 0)
            && let Some(earlier) = self.order.access(stream, access, &mut buffer.history)
            && self.session.races.len() < LOG_LIMIT
        {
            self.session.races.push_back(format!(
                "{what} may {} a buffer of {} on GPU {} before another stream's {} has finished",
                verb(access),
                size(buffer.size),
                buffer.gpu,
                verb(earlier),
            ));
        }
    }

    /// Checks and counts a kernel of `gpu` whose arguments include these possible pointers.
    pub fn launch(
        &mut self,
        what: &str,
        gpu: usize,
        stream: usize,
        pointers: &[(u64, Access)],
    ) -> Result {
        let stream = self.queue(stream)?;
        let mut used = [current_gpu()?, stream.gpu].into_iter();
        if let Some(other) = used.find(|&other| other != gpu) {
            let reason = format!("{what} belongs to GPU {gpu} and was launched on GPU {other}");
            return Err(self.refuse(Status::InvalidHandle, reason));
        }
        for &(address, access) in pointers {
            if self.memory.is_address(address) {
                self.check(what, gpu, address, 0)
                    .or(Err(Status::IllegalAddress))?;
                self.touch(what, stream, address, access);
            }
        }
        self.usage(gpu).launches += 1;
        Ok(())
    }
}
