//! A second handle of a GPU, for work that its first stream must not wait for.
//!
//! While a side is in use, cudarc tracks the buffers that are made on that GPU's handles: each operation then waits for
//! the last write to what it uses, on whichever stream that was. So the first stream waits for a value from the side
//! only if it uses that value, and only then.
//!
//! Some of candle's operations put that wait on the stream that owns the buffer, and record no read. So a buffer must
//! be owned by the stream that reads it, and is [handed over](hand_from_side).

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use candle_core::cuda_backend::cudarc::driver::{
    CudaSlice, CudaStream, DevicePtr, DevicePtrMut, SyncOnDrop,
};
use candle_core::cuda_backend::{CudaStorageSlice, WrapErr};
use candle_core::{CudaDevice, CudaStorage, Device, Result, Storage};

use super::streams::{is_callers_own, is_same_stream, wait_for_callers};
use crate::hardware::opened_gpus;
use crate::sync::lock;

static SIDES: Mutex<BTreeMap<usize, Opened>> = Mutex::new(BTreeMap::new());
/// Spares a pass the lock.
static IS_ANY_TRACKED: AtomicBool = AtomicBool::new(false);

struct Opened {
    handle: Device,
    main: Device,
    /// The owners of the side's stream while it has no tensor and no user.
    idle_owners: usize,
    /// cudarc tracks a caller's own handle only while that has a second stream.
    second_streams: Vec<Arc<CudaStream>>,
}

fn stream_of(device: &Device) -> Result<Arc<CudaStream>> {
    Ok(device.as_cuda_device()?.cuda_stream())
}

fn owners(device: &Device) -> usize {
    stream_of(device).map_or(0, |stream| Arc::strong_count(&stream))
}

/// The use of a GPU's side, for the sake of one handle. When it is dropped, the GPU's later work waits for the side.
pub struct Side {
    /// Taken as it is dropped.
    handle: Option<Device>,
    main: Device,
    served: Device,
}

impl Side {
    /// Nothing, unless the device is a loader's handle, or a caller's own that cudarc may track.
    pub fn of(device: &Device) -> Result<Option<Self>> {
        let main = (opened_gpus().into_iter()).find(|it| it.location() == device.location());
        let (Some(main), Device::Cuda(gpu)) = (main, device) else {
            return Ok(None);
        };
        let (stream, is_own) = (gpu.cuda_stream(), is_callers_own(device));
        if !(is_same_stream(device, &main) || (is_own && gpu.is_event_tracking())) {
            return Ok(None);
        }
        let mut sides = lock(&SIDES);
        let opened = match sides.entry(stream.context().ordinal()) {
            Entry::Occupied(opened) => opened.into_mut(),
            Entry::Vacant(entry) => {
                let handle = Device::new_cuda_with_stream(*entry.key())?;
                entry.insert(Opened {
                    idle_owners: owners(&handle),
                    handle,
                    main: main.clone(),
                    second_streams: Vec::new(),
                })
            }
        };
        let is_of_it = |other: &Arc<CudaStream>| Arc::ptr_eq(other.context(), stream.context());
        if is_own && !opened.second_streams.iter().any(is_of_it) {
            opened.second_streams.push(stream.fork().w()?);
        }
        // SAFETY: older buffers stay untracked. The side reads only weights among them, after `catch_up`, and its user
        // keeps those alive and unchanged.
        unsafe { stream_of(&main)?.context().enable_event_tracking() };
        IS_ANY_TRACKED.store(true, Ordering::Release);
        Ok(Some(Self {
            handle: Some(opened.handle.clone()),
            main,
            served: device.clone(),
        }))
    }

    pub fn serves(&self, device: &Device) -> bool {
        self.served.same_device(device)
    }

    fn handle(&self) -> &Device {
        self.handle.as_ref().unwrap_or(&self.main)
    }

    /// Makes the side wait for the GPU's other work, whose results it may read and whose memory it may be given.
    pub fn catch_up(&self) -> Result<&Device> {
        wait_for_callers(self.handle())?;
        join(self.handle(), &self.main).map(|()| self.handle())
    }

    /// Frees a buffer that was handed over, on the side. Its owner's stream would first wait for it to be written.
    pub fn free(&self, storage: Storage) -> Result<()> {
        let Storage::Cuda(storage) = storage else {
            return Ok(());
        };
        let side = stream_of(self.catch_up()?)?;
        // The side has waited for every use. Their events move to the owner, which then need not wait for them.
        macro_rules! free {
            ($($kind:ident)*) => {
                match storage.slice {
                    $(CudaStorageSlice::$kind(mut slice) => {
                        let owner = slice.stream().clone();
                        record_instead(slice.device_ptr_mut(&side).1, &owner)?;
                        record_instead(slice.device_ptr(&side).1, &owner)?;
                        drop(owned_by(slice, &side));
                    })*
                    _ => {}
                }
            };
        }
        free!(U8 U32 I16 I32 I64 F8E4M3 BF16 F16 F32 F64);
        Ok(())
    }
}

/// Records the event of a use on another stream than the user's.
fn record_instead(mut used: SyncOnDrop<'_>, stream: &CudaStream) -> Result<()> {
    match &mut used {
        SyncOnDrop::Record(event) => event
            .take()
            .map_or(Ok(()), |(event, _)| event.record(stream))
            .w(),
        SyncOnDrop::Sync(_) => Ok(()),
    }
}

/// The same memory, which another stream of its GPU will free.
fn owned_by<T>(slice: CudaSlice<T>, stream: &Arc<CudaStream>) -> CudaSlice<T> {
    let length = slice.len();
    // SAFETY: the address and the length are those of the buffer that is given up here.
    unsafe { stream.upgrade_device_ptr(slice.leak(), length) }
}

/// Gives a buffer that a side is writing to a handle that the side serves, whose first use of it waits for the write.
pub fn hand_from_side(storage: CudaStorage, target: &CudaDevice) -> CudaStorage {
    let (side, owner) = (storage.device.cuda_stream(), target.cuda_stream());
    macro_rules! hand {
        ($($kind:ident)*) => {
            match storage.slice {
                $(CudaStorageSlice::$kind(slice) => {
                    let mut slice = owned_by(slice, &owner);
                    // This records the write.
                    drop(slice.device_ptr_mut(&side));
                    CudaStorageSlice::$kind(slice)
                })*
                // `copy_run` makes no other.
                other => other,
            }
        };
    }
    CudaStorage {
        slice: hand!(U8 U32 I16 I32 I64 F8E4M3 BF16 F16 F32 F64),
        device: target.clone(),
    }
}

fn join(waiting: &Device, awaited: &Device) -> Result<()> {
    stream_of(waiting)?.join(&*stream_of(awaited)?).w()
}

impl Drop for Side {
    fn drop(&mut self) {
        // A GPU that fails here fails its next operation too.
        drop(join(&self.main, self.handle()));
        // A caller's own handle frees on whichever GPU its thread last used.
        let is_affected =
            |gpu: &Device| is_callers_own(&self.served) || gpu.same_device(&self.main);
        for gpu in opened_gpus().into_iter().filter(is_affected) {
            drop(stream_of(&gpu).and_then(|stream| {
                let callers = stream.context().default_stream();
                callers.join(&*stream_of(self.handle())?).w()
            }));
        }
        self.handle = None;
        end_needless_tracking();
    }
}

/// Stops the tracking on each GPU whose side has no user and no tensor left, since it costs several calls for each
/// operation.
pub fn end_needless_tracking() {
    if !IS_ANY_TRACKED.load(Ordering::Acquire) {
        return;
    }
    let mut sides = lock(&SIDES);
    let mut is_any_tracked = false;
    for side in sides.values_mut() {
        let Some(main) = (side.main.as_cuda_device().ok()).filter(|it| it.is_event_tracking())
        else {
            continue;
        };
        if owners(&side.handle) > side.idle_owners || join(&side.main, &side.handle).is_err() {
            is_any_tracked = true;
            continue;
        }
        side.second_streams.clear();
        // SAFETY: the handle has waited for the side, which has no buffer and no user.
        unsafe { main.disable_event_tracking() };
    }
    IS_ANY_TRACKED.store(is_any_tracked, Ordering::Release);
}
