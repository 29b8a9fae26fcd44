//! A test's handle on the virtual machine.

use std::cell::Cell;
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use libloading::Library;

use crate::{Error, MAX_GPUS, Report, protocol};

/// A hardware fault that the virtual GPUs can imitate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// A direct copy in this direction returns an error. Going through the host works.
    CopyFails {
        /// The source GPU.
        from: usize,
        /// The destination GPU.
        to: usize,
    },
    /// A direct copy in this direction reports success and writes zeros.
    CopyDeliversZeros {
        /// The source GPU.
        from: usize,
        /// The destination GPU.
        to: usize,
    },
    /// Asked for its free and total memory, the GPU answers zero. It still allocates.
    ProbeReturnsZero {
        /// The GPU.
        gpu: usize,
    },
}

/// The driver's control functions; `driver/api/control.rs` defines them.
struct Driver {
    begin: unsafe extern "C" fn(*const u64, usize),
    end: extern "C" fn(),
    reset: extern "C" fn(),
    report: extern "C" fn(&mut Report),
    inject: extern "C" fn(u32, usize, usize),
    take: extern "C" fn(u32, &mut [u8; 1024]) -> usize,
    _library: Library,
}

impl Driver {
    fn get() -> Result<&'static Self, Error> {
        static DRIVER: OnceLock<Result<Driver, String>> = OnceLock::new();
        if std::env::var_os(protocol::CAPACITIES_VARIABLE).is_none() {
            return Err(Error::NotSimulated);
        }
        let driver = DRIVER.get_or_init(|| Self::open().map_err(|error| error.to_string()));
        driver.as_ref().map_err(|why| Error::Driver(why.clone()))
    }

    fn open() -> Result<Self, libloading::Error> {
        // Opening by its own name finds the instance that candle is already linked to.
        // SAFETY: the library has no initialisers, and the version in each name fixes that
        // function's signature. The pointers are stored beside the library that they point into.
        unsafe {
            let library = Library::new(crate::toolkit::DRIVER_FILE)?;
            Ok(Self {
                begin: *library.get("shardable_v1_begin")?,
                end: *library.get("shardable_v1_end")?,
                reset: *library.get("shardable_v1_reset")?,
                report: *library.get("shardable_v1_report")?,
                inject: *library.get("shardable_v1_inject")?,
                take: *library.get("shardable_v1_take")?,
                _library: library,
            })
        }
    }
}

thread_local! {
    static HELD: Cell<bool> = const { Cell::new(false) };
}

/// Exclusive use of a fresh virtual machine, for the length of one test.
///
/// A process has one driver, so every test of a binary that touches a GPU should hold one of
/// these; they then take turns. Dropping it prints the report, which the test harness shows for
/// a failed test, and restores the GPUs that `--gpus` gave.
///
/// # Panics
/// When dropped, if the driver refused a call that [`take_violations`](Self::take_violations) has
/// not collected. candle cannot report every such error: a failed free has no caller.
#[must_use = "the machine is released when this is dropped"]
pub struct VirtualGpus {
    driver: &'static Driver,
    count: usize,
    _turn: MutexGuard<'static, ()>,
}

impl VirtualGpus {
    /// Waits for the machine, then gives it one empty GPU for each capacity, in bytes.
    pub fn exclusive(capacities: &[u64]) -> Result<Self, Error> {
        static TURN: Mutex<()> = Mutex::new(());
        let count = capacities.len();
        if count > MAX_GPUS {
            return Err(Error::TooManyGpus(count));
        }
        let driver = Driver::get()?;
        if HELD.replace(true) {
            return Err(Error::AlreadyHeld);
        }
        // A test that failed while it held the machine leaves nothing behind.
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        // SAFETY: the pointer and the length are those of one slice.
        unsafe { (driver.begin)(capacities.as_ptr(), count) };
        Ok(Self {
            driver,
            count,
            _turn,
        })
    }

    /// The accounts since the machine was taken, or since the last [`reset`](Self::reset).
    pub fn report(&self) -> Report {
        let mut report = Report::default();
        (self.driver.report)(&mut report);
        report
    }

    /// Zeroes every count, and lowers each peak to the bytes that are live now.
    pub fn reset(&self) {
        (self.driver.reset)();
    }

    /// Starts a fault, which lasts until the machine is released.
    ///
    /// # Panics
    /// If the fault names a GPU that the machine lacks.
    pub fn inject(&self, fault: Fault) {
        let (kind, first, second) = match fault {
            Fault::CopyFails { from, to } => (protocol::COPY_FAILS, from, to),
            Fault::CopyDeliversZeros { from, to } => (protocol::COPY_DELIVERS_ZEROS, from, to),
            Fault::ProbeReturnsZero { gpu } => (protocol::PROBE_RETURNS_ZERO, gpu, gpu),
        };
        let count = self.count;
        assert!(first.max(second) < count, "{fault:?} on {count} GPUs");
        (self.driver.inject)(kind, first, second);
    }

    /// Removes and returns the descriptions of the calls that the driver refused as misuse:
    /// a launch, a copy or a free on the wrong GPU, or of memory that is not allocated.
    pub fn take_violations(&self) -> Vec<String> {
        self.take(protocol::VIOLATIONS)
    }

    /// Removes and returns the descriptions of races: two streams used one buffer, at least one
    /// wrote to it, and no event or synchronization put them in order. Each thread has a stream
    /// of its own on each GPU.
    pub fn take_races(&self) -> Vec<String> {
        self.take(protocol::RACES)
    }

    fn take(&self, log: u32) -> Vec<String> {
        let mut buffer = [0; 1024];
        std::iter::from_fn(|| {
            let length = (self.driver.take)(log, &mut buffer);
            (length > 0).then(|| String::from_utf8_lossy(&buffer[..length]).into_owned())
        })
        .collect()
    }
}

impl Drop for VirtualGpus {
    fn drop(&mut self) {
        eprintln!("{}", self.report());
        let violations = self.take_violations();
        (self.driver.end)();
        HELD.set(false);
        assert!(
            violations.is_empty() || std::thread::panicking(),
            "the virtual GPUs were misused:\n{}",
            violations.join("\n")
        );
    }
}
