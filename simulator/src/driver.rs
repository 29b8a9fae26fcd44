//! The driver's control functions, which `driver/api/control.rs` defines.

use std::sync::OnceLock;

use libloading::Library;

use crate::{Error, Report, protocol};

/// The driver's file and soname. No real library has it, so a binary that was built for virtual
/// GPUs cannot start on real ones and run empty kernels there.
pub(crate) const DRIVER_FILE: &str = "libshardable_virtual_gpus.so";

pub(crate) struct Driver {
    pub begin: unsafe extern "C" fn(*const u8, usize),
    pub end: extern "C" fn(),
    pub reset: extern "C" fn(),
    pub report: extern "C" fn(&mut Report),
    pub inject: extern "C" fn(u32, usize, usize),
    keeps: extern "C" fn(u64) -> bool,
    now: extern "C" fn() -> usize,
    take: extern "C" fn(u32, usize, &mut [u8; 1024]) -> usize,
    _library: Library,
}

impl Driver {
    pub fn get() -> Result<&'static Self, Error> {
        static DRIVER: OnceLock<Result<Driver, String>> = OnceLock::new();
        if std::env::var_os(protocol::SETUP_VARIABLE).is_none() {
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
            let library = Library::new(DRIVER_FILE)?;
            Ok(Self {
                begin: *library.get("shardable_v4_begin")?,
                end: *library.get("shardable_v4_end")?,
                reset: *library.get("shardable_v4_reset")?,
                report: *library.get("shardable_v4_report")?,
                inject: *library.get("shardable_v4_inject")?,
                keeps: *library.get("shardable_v4_keeps")?,
                now: *library.get("shardable_v4_now")?,
                take: *library.get("shardable_v4_take")?,
                _library: library,
            })
        }
    }

    /// Removes and returns the entries that a log has gained since the driver's time `since`.
    pub fn take(&self, log: u32, since: usize) -> Vec<String> {
        let mut buffer = [0; 1024];
        std::iter::from_fn(|| {
            let length = (self.take)(log, since, &mut buffer);
            (length > 0).then(|| String::from_utf8_lossy(&buffer[..length]).into_owned())
        })
        .collect()
    }
}

/// Whether this process runs on virtual GPUs.
#[doc(hidden)]
pub fn is_virtual() -> bool {
    Driver::get().is_ok()
}

/// Whether a buffer of this size keeps its values. It does, unless virtual GPUs only keep accounts.
#[doc(hidden)]
pub fn keeps_values(bytes: u64) -> bool {
    Driver::get().map_or(true, |driver| (driver.keeps)(bytes))
}

/// Does `work`, and takes the races that any thread had meanwhile. Real GPUs report none.
///
/// The test kit uses this, since it must not need to hold the machine.
#[doc(hidden)]
pub fn races_during<T>(work: impl FnOnce() -> T) -> Result<(T, Vec<String>), Error> {
    let driver = match Driver::get() {
        Err(Error::NotSimulated) => return Ok((work(), Vec::new())),
        driver => driver?,
    };
    let start = (driver.now)();
    Ok((work(), driver.take(protocol::RACES, start)))
}
