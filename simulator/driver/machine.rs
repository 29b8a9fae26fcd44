//! The state of the driver, and the checks that its calls share.

use std::cell::Cell;
use std::collections::HashMap;
use std::ffi::{CStr, CString};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use crate::kernels::Routine;
use crate::kernels::random::Generator;
use crate::memory::Memory;
use crate::order::{Access, Clock, Kind, Order, Stream};
use crate::pinned::Pinned;
use crate::ptx::{Module, Signature};
use crate::report::{Usage, size};
use crate::session::{Session, announce_race, fresh_id, say};
use crate::setup::Setup;
use crate::status::{Result, Status};
use crate::time::{Cost, Turns};
use crate::trap;

/// The handles `CU_STREAM_LEGACY` (which a null handle also means) and `CU_STREAM_PER_THREAD`.
pub const LEGACY_STREAM: usize = 1;
pub const PER_THREAD_STREAM: usize = 2;

thread_local! {
    /// The GPU whose context is current. A context's handle is that ordinal plus one.
    pub static CURRENT: Cell<Option<usize>> = const { Cell::new(None) };
    static THREAD: usize = fresh_id();
    /// Why this thread's last kernel failed. It replaces the description of that status.
    pub static LAST_FAILURE: Cell<Option<(Status, &'static CStr)>> = const { Cell::new(None) };
}

pub fn current_gpu() -> Result<usize> {
    CURRENT.get().ok_or(Status::InvalidContext)
}

pub struct Kernel {
    pub name: String,
    pub signature: Signature,
    /// What computes it, if anything does.
    pub routine: Option<Routine>,
}

/// What a handle stands for.
pub enum Object {
    Stream(Kind),
    Event(Clock),
    Module(Module, HashMap<String, usize>),
    Function(Arc<Kernel>),
    /// A cuBLAS handle or a cuRAND generator: the handle of its stream, and cuRAND's state.
    Library(usize, Generator),
}

#[derive(Default)]
pub struct Machine {
    pub session: Session,
    /// The command line's session, while a test holds the machine.
    pub suspended: Option<Session>,
    pub memory: Memory,
    pub order: Order,
    pub pinned: Pinned,
    pub turns: Turns,
    /// Each object, with the GPU that it was made on.
    pub objects: HashMap<usize, (usize, Object)>,
}

impl Machine {
    pub fn lock() -> MutexGuard<'static, Self> {
        static MACHINE: LazyLock<Mutex<Machine>> = LazyLock::new(|| {
            let mut machine = Machine::default();
            machine.switch_to(Session::new(Setup::of_command_line()));
            Mutex::new(machine)
        });
        MACHINE.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Returns the session that it replaces.
    pub fn switch_to(&mut self, session: Session) -> Session {
        self.memory.set_computing(session.setup.computes);
        self.session.schedule.timeline.flush();
        std::mem::replace(&mut self.session, session)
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
    pub fn stream(&mut self, handle: usize) -> Result<Stream> {
        let (gpu, id, kind) = match (handle, self.objects.get(&handle)) {
            (0 | LEGACY_STREAM, _) => (current_gpu()?, LEGACY_STREAM, Kind::Legacy),
            (PER_THREAD_STREAM, _) => (current_gpu()?, THREAD.with(|id| *id), Kind::Blocking),
            (_, Some((gpu, Object::Stream(kind)))) => (*gpu, handle, *kind),
            _ => return Err(Status::InvalidHandle),
        };
        let stream = Stream { gpu, id, kind };
        self.order.catch_up(stream);
        Ok(stream)
    }

    /// A stream that is about to take work, or the failure of earlier work on its GPU.
    pub fn queue(&mut self, handle: usize) -> Result<Stream> {
        let stream = self.stream(handle)?;
        self.session
            .deferred
            .remove(&stream.gpu)
            .map_or(Ok(stream), Err)
    }

    /// Makes this thread wait for each stream of a GPU that `chosen` accepts.
    pub fn drain(&mut self, what: &str, gpu: usize, chosen: impl Fn(Stream) -> bool) {
        let chosen = |stream: Stream| stream.gpu == gpu && chosen(stream);
        let end = self.order.drain(self.turns.past(), chosen);
        self.block(what, gpu, end);
    }

    /// Records a misuse. A status alone cannot say what was wrong, so it is printed too.
    pub fn refuse(&mut self, status: Status, reason: &str) -> Status {
        LAST_FAILURE.set(None);
        if self.session.violations.add(reason) && self.suspended.is_none() {
            say(&format!("error: virtual GPUs: {reason}"));
        }
        status
    }

    /// Records a race, and announces it unless a test holds the machine. Such a test checks its own races.
    pub fn race(&mut self, description: &str) {
        if self.session.races.add(description) && self.suspended.is_none() {
            announce_race(description);
        }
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
            &format!("{what} on GPU {gpu} was given {given}"),
        ))
    }

    /// Notes that work on `stream` uses the buffer at `address`, and logs a race if there is one.
    pub fn touch(&mut self, what: &str, stream: Stream, address: u64, access: Access) {
        if let Some((buffer, _)) = self.memory.find(address, 0)
            && let Some(earlier) = self.order.access(stream, access, &mut buffer.history)
        {
            let race = format!(
                "{what} may {} a buffer of {} on GPU {} before another stream's {} has finished",
                access.verb(),
                size(buffer.size),
                buffer.gpu,
                earlier.noun(),
            );
            self.race(&race);
        }
    }

    /// Checks and counts a kernel of `gpu` whose arguments include these possible pointers.
    pub fn launch(
        &mut self,
        what: &str,
        gpu: usize,
        stream: usize,
        pointers: &[(u64, Access)],
        cost: impl FnOnce(&mut Memory) -> Cost,
    ) -> Result {
        let stream = self.queue(stream)?;
        let mut used = [current_gpu()?, stream.gpu].into_iter();
        if let Some(other) = used.find(|&other| other != gpu) {
            let reason = format!("{what} belongs to GPU {gpu} and was launched on GPU {other}");
            return Err(self.refuse(Status::InvalidHandle, &reason));
        }
        for &(address, access) in pointers {
            if self.memory.is_address(address) {
                self.check(what, gpu, address, 0)
                    .or(Err(Status::IllegalAddress))?;
                self.touch(what, stream, address, access);
            }
        }
        self.usage(gpu).launches += 1;
        if self.session.setup.is_timed() {
            let cost = trap::catch(|| cost(&mut self.memory));
            self.time_kernel(what, stream, cost.unwrap_or_default());
        }
        Ok(())
    }

    /// Does the work of a kernel or a copy that has passed its checks.
    pub fn execute(&mut self, what: &str, work: impl FnOnce(&mut Memory)) -> Result {
        trap::catch(|| work(&mut self.memory)).map_err(|trap| {
            let reason = format!("{what} {}", trap.reason);
            // The driver's descriptions live for ever.
            let text = CString::new(reason.as_str()).unwrap_or_default();
            let status = self.refuse(trap.status, &reason);
            LAST_FAILURE.set(Some((status, Box::leak(text.into_boxed_c_str()))));
            status
        })
    }
}
