//! Finds the machine's devices and their free memory.

#[cfg_attr(feature = "cuda", path = "cuda.rs")]
#[cfg_attr(not(feature = "cuda"), path = "no_cuda.rs")]
mod driver;
mod trial;

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::{Arc, Mutex};
use std::thread::ThreadId;

use candle_core::{Device, DeviceLocation};
use shardable_planner::{MaxMemory, Place};
use sysinfo::{ProcessRefreshKind, ProcessesToUpdate, System};

pub(crate) use self::driver::{Pinned, wait_for, while_bound};
pub(crate) use self::trial::try_kernels;
use crate::error::{Error, Result};
use crate::sync::lock;

/// What a GPU takes after it is probed: kernels that load lazily, library workspaces, and the pool's rounding.
const RESERVE: u64 = 512 << 20;

/// Each GPU is opened once, since candle never frees a handle's workspaces.
static GPUS: Mutex<BTreeMap<usize, Arc<Gpu>>> = Mutex::new(BTreeMap::new());

/// What all the models on one GPU share.
pub(crate) struct Gpu {
    device: Device,
    /// The GPUs to which its direct copy was found to be wrong.
    #[cfg(feature = "cuda")]
    pub broken_links: Mutex<Vec<DeviceLocation>>,
    /// The thread that last used the scratch buffer of candle's quantized kernels.
    scratch_user: Mutex<Option<ThreadId>>,
}

impl Gpu {
    /// The GPU behind any handle, if a loader has opened it.
    pub fn of(device: &Device) -> Option<Arc<Self>> {
        match device.location() {
            DeviceLocation::Cuda { gpu_id } => lock(&GPUS).get(&gpu_id).cloned(),
            _ => None,
        }
    }
}

/// Launches a quantized product. candle gives all threads one scratch buffer, though each has its own stream.
pub(crate) fn with_scratch<T>(
    device: &Device,
    launch: impl FnOnce() -> candle_core::Result<T>,
) -> candle_core::Result<T> {
    let Some(gpu) = Gpu::of(device) else {
        return launch();
    };
    let (mut user, this) = (lock(&gpu.scratch_user), std::thread::current().id());
    if user.is_some_and(|last| last != this) {
        wait_for(device)?;
    }
    *user = Some(this);
    launch()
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
        return Ok(MaxMemory::new().cpu(free_host_memory().unwrap_or(1 << 50)));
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

/// What the host has free, or what the process's cgroup may still take if that is less.
fn free_host_memory() -> Option<u64> {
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
    let allowed = limits.map_or(u64::MAX, |limits| {
        limits.total_memory.saturating_sub(limits.rss)
    });
    (system.total_memory() > 0).then(|| system.available_memory().min(allowed))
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
        return Err(Error::refused(format!(
            "the plan uses GPU {ordinal}, but {cause}: change the budgets or the device map to match"
        )));
    }
    let device = match lock(&GPUS).entry(ordinal) {
        Entry::Occupied(opened) => opened.get().device.clone(),
        Entry::Vacant(entry) => {
            let gpu = Gpu {
                device: Device::new_cuda(ordinal)?,
                #[cfg(feature = "cuda")]
                broken_links: Mutex::default(),
                scratch_user: Mutex::default(),
            };
            entry.insert(Arc::new(gpu)).device.clone()
        }
    };
    driver::keep_freed_memory(&device)?;
    Ok(device)
}

/// Gives the memory that tensors have freed back to the system.
pub(crate) fn release_freed_memory<'d>(
    devices: impl Iterator<Item = &'d Device> + Clone,
) -> Result<()> {
    // A buffer may have been freed on any GPU's stream.
    devices.clone().try_for_each(wait_for)?;
    devices
        .filter(|device| device.is_cuda())
        .try_for_each(driver::trim)
}
