//! Finds the machine's devices and their free memory.

#[cfg_attr(
    feature = "cuda",
    path = "cuda/mod.rs",
    allow(unsafe_code, reason = "it calls the driver")
)]
#[cfg_attr(not(feature = "cuda"), path = "no_cuda.rs")]
mod driver;
mod numbering;
mod seeds;
mod trial;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::{LazyLock, Mutex};

use candle_core::Device;
use shardable_planner::{MaxMemory, Place};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

pub(crate) use self::driver::{
    CopyStream, OrderedFrees, Pinned, Side, bytes_in_use, catch_up, empty_blocks,
    end_needless_tracking, is_callers_own, is_same_stream, make_callers_wait, prepare_to_free,
    release_staging, take_peak, upload_blocks, wait_for_callers,
};
#[cfg(feature = "cuda")]
pub(crate) use self::driver::{copy_run, hand_from_side, set_peer_access, upload};
pub(crate) use self::numbering::Numbering;
pub(crate) use self::seeds::{SameDraws, Seeds};
#[cfg(feature = "cuda")]
pub(crate) use self::trial::fresh_number;
pub(crate) use self::trial::{Kernels, is_out_of_memory, try_kernels};
use crate::error::{Error, Result};
use crate::sync::lock;

/// What a GPU takes after it is probed: kernels that load lazily, library workspaces, and the pool's rounding.
const RESERVE: u64 = 512 << 20;

/// The one handle of each GPU, which all models and all threads share.
static GPUS: Mutex<BTreeMap<usize, Device>> = Mutex::new(BTreeMap::new());

/// Where the bytes of an upload come from.
#[cfg_attr(not(feature = "cuda"), allow(dead_code))]
pub(crate) enum Upload<'a> {
    Pinned(&'a Pinned),
    /// `read` is given a piece to fill, and the position of its first byte.
    InPieces {
        length: usize,
        read: &'a dyn Fn(usize, &mut [u8]) -> candle_core::Result<()>,
    },
}

#[cfg(feature = "cuda")]
fn opened_gpus() -> Vec<Device> {
    lock(&GPUS).values().cloned().collect()
}

/// The budgets for a new plan: the free memory, less a reserve on each GPU.
pub(crate) fn usable_memory() -> Result<MaxMemory> {
    let free = free_memory()?;
    Ok(free.gpus().fold(free.clone(), |budgets, (gpu, bytes)| {
        budgets.gpu(gpu, bytes - RESERVE.min(bytes / 16))
    }))
}

/// The free memory of every visible GPU, or that of the host if there is none.
pub(crate) fn free_memory() -> Result<MaxMemory> {
    let count = driver::count()?;
    if count == 0 {
        return Ok(MaxMemory::new().cpu(host_memory().map_or(1 << 50, |host| host.free)));
    }
    let mut budgets = MaxMemory::new();
    for ordinal in 0..count {
        budgets = budgets.gpu(ordinal, free_on(ordinal));
    }
    if budgets.gpus().all(|(_, free)| free == 0) {
        open(Place::Gpu(0))?;
        return Err(Error::refused(
            "the driver reports no free memory on any GPU: stop what fills them, or, if the report is wrong, \
             give the budgets with `Loader::max_memory`",
        ));
    }
    Ok(budgets)
}

pub(crate) fn free_on(ordinal: usize) -> u64 {
    // A GPU that another process has filled cannot even be opened.
    let free = open(Place::Gpu(ordinal)).and_then(|device| driver::free(&device));
    free.unwrap_or(0)
}

/// The most host memory to pin unless the user says otherwise: a quarter of it. The system cannot page pinned memory
/// out, and WSL2 freezes when it has too much.
pub(crate) fn default_max_pinned() -> u64 {
    static LIMIT: LazyLock<u64> = LazyLock::new(|| host_memory().map_or(0, |host| host.total / 4));
    *LIMIT
}

/// The host's memory, or that of the process's cgroup where that is less.
struct HostMemory {
    total: u64,
    free: u64,
}

fn host_memory() -> Option<HostMemory> {
    let (mut system, process) = (System::new().ok()?, sysinfo::get_current_pid().ok()?);
    system.refresh_memory();
    system.refresh_processes_specifics(
        ProcessesToUpdate::Some(&[process]),
        false,
        ProcessRefreshKind::nothing(),
    );
    let limits = system
        .process(process)
        .and_then(|process| process.cgroup_limits());
    // A cgroup's `free_memory` leaves out the page cache, which the checkpoint fills and which is given back.
    let (allowed, used) = limits.map_or((u64::MAX, 0), |limits| (limits.total_memory, limits.rss));
    (system.total_memory() > 0).then(|| HostMemory {
        total: system.total_memory().min(allowed),
        free: system.available_memory().min(allowed.saturating_sub(used)),
    })
}

/// Whether what is put on a device can be read back, which is not so on a virtual GPU that only keeps accounts.
pub(crate) fn keeps_values(device: &Device) -> bool {
    keeps_buffer(device, usize::MAX)
}

/// The same for one buffer of this size, since such a GPU does keep small ones.
pub(crate) fn keeps_buffer(device: &Device, bytes: usize) -> bool {
    device.is_cpu() || driver::keeps_values(bytes as u64)
}

/// The device that computes for a place.
pub(crate) fn open(place: Place) -> Result<Device> {
    let Place::Gpu(ordinal) = place else {
        return Ok(Device::Cpu);
    };
    let count = driver::count()?;
    if ordinal >= count {
        let cause = if cfg!(feature = "cuda") {
            format!("this machine shows {count}")
        } else {
            "this build lacks shardable's `cuda` feature".into()
        };
        return Err(Error::refused_device(
            place,
            format!(
                "the plan uses GPU {ordinal}, but {cause}: change the budgets or the device map to match"
            ),
        ));
    }
    let device = match lock(&GPUS).entry(ordinal) {
        Entry::Occupied(opened) => opened.get().clone(),
        Entry::Vacant(entry) => {
            let device = driver::open(ordinal).map_err(|error| trial::unopened(place, &error))?;
            seeds::scatter(&device)?;
            entry.insert(device).clone()
        }
    };
    driver::keep_freed_memory(&device)?;
    Ok(device)
}

/// A handle with the streams of those that users open, so that its tensors and theirs mix with no copy between them.
pub(crate) fn open_as_users_do(place: Place) -> Result<Device> {
    static HANDLES: Mutex<BTreeMap<usize, Device>> = Mutex::new(BTreeMap::new());
    open(place)?;
    let Place::Gpu(ordinal) = place else {
        return Ok(Device::Cpu);
    };
    Ok(match lock(&HANDLES).entry(ordinal) {
        Entry::Occupied(opened) => opened.get().clone(),
        Entry::Vacant(entry) => {
            let device =
                Device::new_cuda(ordinal).map_err(|error| trial::unopened(place, &error))?;
            seeds::scatter(&device)?;
            entry.insert(device).clone()
        }
    })
}

/// Gives the memory that tensors have freed back to the system.
pub(crate) fn release_freed_memory<'d>(devices: impl Iterator<Item = &'d Device>) -> Result<()> {
    release_staging();
    devices
        .filter(|device| device.is_cuda())
        .try_for_each(driver::trim)
}
