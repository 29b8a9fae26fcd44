//! A test's handle on the virtual machine.

use std::cell::Cell;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::driver::Driver;
use crate::{Error, MAX_GPUS, Report, Setup, protocol};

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
    /// The GPU's streams do not wait for events, as if the code that orders them were missing.
    WaitsAreIgnored {
        /// The GPU.
        gpu: usize,
    },
    /// The two GPUs have no peer access, as GeForce cards have none.
    NoPeerAccess {
        /// The GPUs.
        between: [usize; 2],
    },
    /// A direct copy in this direction writes zeros, but only while peer access is on.
    PeerAccessDeliversZeros {
        /// The source GPU.
        from: usize,
        /// The destination GPU.
        to: usize,
    },
    /// A new buffer holds what the last freed one of its size held, as a real pool's may, and not garbage.
    MemoryIsReused {
        /// The GPU.
        gpu: usize,
    },
    /// No kernel loads, since the driver is older than the toolkit that built them.
    DriverIsTooOld {
        /// The GPU.
        gpu: usize,
    },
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
/// When dropped, if there was a refused call that [`take_violations`](Self::take_violations) has
/// not collected, or a race that [`take_races`](Self::take_races) has not. candle reports no race,
/// and not every refusal: a failed free has no caller.
#[must_use = "the machine is released when this is dropped"]
pub struct VirtualGpus {
    driver: &'static Driver,
    count: usize,
    _turn: MutexGuard<'static, ()>,
}

impl VirtualGpus {
    /// Waits for the machine, then gives it one empty GPU for each capacity, in bytes. They
    /// compute if `simulate` was given `--compute`.
    pub fn exclusive(capacities: &[u64]) -> Result<Self, Error> {
        Self::with(&Setup::new(capacities))
    }

    /// Waits for the machine, then gives it these GPUs, empty.
    pub fn with(setup: &Setup) -> Result<Self, Error> {
        static TURN: Mutex<()> = Mutex::new(());
        let count = setup.capacities.len();
        if count > MAX_GPUS {
            return Err(Error::TooManyGpus(count));
        }
        let driver = Driver::get()?;
        if HELD.replace(true) {
            return Err(Error::AlreadyHeld);
        }
        // A test that failed while it held the machine leaves nothing behind.
        let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let text = setup.encode();
        // SAFETY: the pointer and the length are those of one string.
        unsafe { (driver.begin)(text.as_ptr(), text.len()) };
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

    /// Zeroes every count, and lowers each peak to the bytes that are live now. Queued work finishes, and the clock
    /// starts again.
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
            Fault::WaitsAreIgnored { gpu } => (protocol::WAITS_ARE_IGNORED, gpu, gpu),
            Fault::NoPeerAccess { between } => (protocol::NO_PEER_ACCESS, between[0], between[1]),
            Fault::PeerAccessDeliversZeros { from, to } => {
                (protocol::PEER_ACCESS_DELIVERS_ZEROS, from, to)
            }
            Fault::MemoryIsReused { gpu } => (protocol::MEMORY_IS_REUSED, gpu, gpu),
            Fault::DriverIsTooOld { gpu } => (protocol::DRIVER_IS_TOO_OLD, gpu, gpu),
        };
        let count = self.count;
        assert!(first.max(second) < count, "{fault:?} on {count} GPUs");
        (self.driver.inject)(kind, first, second);
    }

    /// Removes and returns the descriptions of the calls that the driver refused as misuse:
    /// a launch, a copy or a free on the wrong GPU, or of memory that is not allocated, and a
    /// kernel that failed.
    pub fn take_violations(&self) -> Vec<String> {
        self.driver.take(protocol::VIOLATIONS, 0)
    }

    /// Removes and returns the descriptions of races: two streams used one buffer, at least one
    /// allocated, wrote or freed it, and no event or synchronization put them in order. On a
    /// handle from `Device::new_cuda`, each thread has a stream of its own.
    pub fn take_races(&self) -> Vec<String> {
        self.driver.take(protocol::RACES, 0)
    }
}

impl Drop for VirtualGpus {
    fn drop(&mut self) {
        eprintln!("{}", self.report());
        let mut faults = self.take_violations();
        faults.extend(self.take_races().iter().map(|race| format!("race: {race}")));
        (self.driver.end)();
        HELD.set(false);
        assert!(
            faults.is_empty() || std::thread::panicking(),
            "the virtual GPUs were misused:\n{}",
            faults.join("\n")
        );
    }
}
