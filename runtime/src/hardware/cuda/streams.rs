//! Puts the work of two streams in order. Only [`CopyStream::finish`] makes the host wait.
//!
//! A loader's handle has one stream. A handle from `Device::new_cuda` has one for each thread, and nothing tells which
//! of those made a tensor or will free it. But they all take turns with their GPU's legacy stream, so that stands for
//! them here.

use std::ops::Range;
use std::sync::Arc;

use candle_core::backend::{BackendDevice, BackendStorage};
use candle_core::cuda_backend::cudarc::driver::sys::CUdeviceptr;
use candle_core::cuda_backend::cudarc::driver::{CudaStream, DevicePtr, DevicePtrMut, result};
use candle_core::cuda_backend::{CudaStorageSlice, WrapErr};
use candle_core::{CudaDevice, CudaStorage, Device, Result, bail};

use crate::hardware::opened_gpus;

fn is_per_thread(stream: &CudaStream) -> bool {
    *stream == *stream.context().per_thread_stream()
}

/// Whether the work of two handles is in order by itself.
pub fn is_same_stream(one: &Device, other: &Device) -> bool {
    match (one, other) {
        (Device::Cuda(one), Device::Cuda(other)) => {
            one.id() == other.id() || one.cuda_stream() == other.cuda_stream()
        }
        _ => one.location() == other.location(),
    }
}

/// Makes later work on a handle wait for what any thread has queued on the callers' own handles of its GPU.
pub fn wait_for_callers(device: &Device) -> Result<()> {
    let Device::Cuda(gpu) = device else {
        return Ok(());
    };
    let stream = gpu.cuda_stream();
    stream.join(&stream.context().default_stream()).w()
}

/// Makes later work on the callers' own handles of a GPU wait for what is queued on this one.
pub fn make_callers_wait(device: &Device) -> Result<()> {
    let Device::Cuda(gpu) = device else {
        return Ok(());
    };
    let stream = gpu.cuda_stream();
    stream.context().default_stream().join(&stream).w()
}

/// Whether a handle has a stream for each thread.
pub fn is_callers_own(device: &Device) -> bool {
    matches!(device, Device::Cuda(gpu) if is_per_thread(&gpu.cuda_stream()))
}

/// Makes this thread's work on a handle wait for what any thread has queued on it.
pub fn catch_up(device: &Device) -> Result<()> {
    match is_callers_own(device) {
        true => wait_for_callers(device),
        false => Ok(()),
    }
}

/// Lets this thread free the memory of a caller's own handle: on that GPU, and after the work of all threads.
pub fn prepare_to_free(device: &Device) {
    // If this fails, so does the next operation on that GPU.
    drop(catch_up(device));
}

/// While it lives, a caller's own handle frees its memory in order with its own work.
///
/// cudarc frees on this thread's stream of whichever GPU it used last, and the pool could then give a model the memory
/// while the caller's work on it is still queued. But it returns to the handle's own GPU first if the handle has a
/// second stream.
pub struct OrderedFrees {
    _stream: Arc<CudaStream>,
}

impl OrderedFrees {
    pub fn on(device: &Device) -> Result<Option<Self>> {
        if !is_callers_own(device) {
            return Ok(None);
        }
        let _stream = device.as_cuda_device()?.cuda_stream().fork().w()?;
        Ok(Some(Self { _stream }))
    }
}

/// Copies a run of elements from one stream to another, on the same GPU or on another, in order with the work of both.
pub fn copy_run(
    source: &CudaStorage,
    run: Range<usize>,
    [origin, target]: [&CudaDevice; 2],
) -> Result<CudaStorage> {
    let (from, to) = (origin.cuda_stream(), target.cuda_stream());
    // SAFETY: the copy below writes all of it.
    let mut copy = unsafe { target.alloc_uninit(&run.len().into(), source.dtype()) }?;
    let bytes = run.len() * source.dtype().size_in_bytes();
    // If cudarc tracks a buffer, it adds a wait as the address is taken, and records an event when that is let go.
    macro_rules! send_as {
        ($($kind:ident)*) => {
            match (&source.slice, &mut copy.slice) {
                $((CudaStorageSlice::$kind(source), CudaStorageSlice::$kind(copy)) => {
                    let source = source.slice(run);
                    let ((source, _read), (copy, _write)) = (source.device_ptr(&from), copy.device_ptr_mut(&to));
                    // SAFETY: both runs are `bytes` long.
                    unsafe { send((source, &from), (copy, &to), bytes) }?
                })*
                _ => bail!("candle cannot copy {:?} between GPUs", source.dtype()),
            }
        };
    }
    send_as!(U8 U32 I16 I32 I64 F8E4M3 BF16 F16 F32 F64);
    Ok(copy)
}

/// Copies on the target's stream. The source's stream waits for that, before it can change or free the bytes.
///
/// # Safety
/// Both addresses must lead to so many bytes on their streams' GPUs.
unsafe fn send(
    (source, from): (CUdeviceptr, &CudaStream),
    (copy, to): (CUdeviceptr, &CudaStream),
    bytes: usize,
) -> Result<()> {
    to.join(from).w()?;
    // cudarc's own copy would bind the thread to the source's GPU, and so queue on the wrong one of a thread's streams.
    let (near, far) = (from.context(), to.context());
    far.bind_to_thread().w()?;
    // SAFETY: the caller's promise.
    let sent = unsafe {
        match near.ordinal() == far.ordinal() {
            true => result::memcpy_dtod_async(copy, source, bytes, to.cu_stream()),
            false => result::memcpy_peer_async(
                far.cu_ctx(),
                copy,
                near.cu_ctx(),
                source,
                bytes,
                to.cu_stream(),
            ),
        }
    };
    sent.w()?;
    let done = to.record_event(None).w()?;
    from.wait(&done).w()?;
    if is_per_thread(from) || is_per_thread(to) {
        // Such a buffer is freed by any thread, on whichever GPU that thread last used.
        for gpu in opened_gpus() {
            let stream = gpu.as_cuda_device()?.cuda_stream();
            stream.context().default_stream().wait(&done).w()?;
        }
    }
    Ok(())
}

/// A second stream of a GPU, on which weights arrive while the first computes. On the CPU it does nothing.
pub struct CopyStream(Option<Streams>);

struct Streams {
    copying: Arc<CudaStream>,
    computing: Arc<CudaStream>,
}

impl CopyStream {
    pub fn new(device: &Device) -> Result<Self> {
        let Device::Cuda(gpu) = device else {
            return Ok(Self(None));
        };
        let computing = gpu.cuda_stream();
        let copying = computing.fork().w()?;
        Ok(Self(Some(Streams { copying, computing })))
    }

    /// Makes later copies wait for the work that is queued now, which may allocate or read their targets.
    pub fn catch_up(&self) -> Result<()> {
        self.0
            .iter()
            .try_for_each(|Streams { copying, computing }| {
                copying.join(computing).w()?;
                copying.join(&computing.context().default_stream()).w()
            })
    }

    /// Waits for the copies. Only then may their targets be used or dropped.
    pub fn finish(&self) -> Result<()> {
        self.0
            .iter()
            .try_for_each(|streams| streams.copying.synchronize().w())
    }

    pub(super) fn stream(&self) -> Option<&Arc<CudaStream>> {
        self.0.as_ref().map(|streams| &streams.copying)
    }
}
