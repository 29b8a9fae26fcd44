//! Tensors whose values are elsewhere until they are needed.
//!
//! The lock around an absent tensor's storage is held, so an operation on the tensor, or on any view or clone
//! of it, waits. Whoever has the [`Absent`] sees that, and swaps the values in.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Weak};
use std::time::Duration;

use candle_core::backend::BackendDevice;
use candle_core::cpu_backend::CpuDevice;
use candle_core::op::BackpropOp;
use candle_core::{CpuStorage, DType, Device, Result, Shape, Storage, Tensor};
use parking_lot::lock_api::{RawRwLock, RawRwLockDowngrade};

use super::lock::{PARKED, StorageLock, Watch, lock_of, state_of};

/// A handle that holds a tensor's storage locked until `fill` supplies the values. It does not keep the tensor alive.
///
/// If it is dropped, the tensor is left with a storage that every operation refuses.
pub(crate) struct Absent(Weak<StorageLock>);

/// A handle to a tensor that has been filled. It keeps the values alive, so that its owner can free them once the GPU
/// has finished with them.
pub(crate) struct Present {
    storage: Arc<StorageLock>,
    watch: Watch,
    /// The tensor that the values came in. It holds the placeholder until they go back.
    donor: Option<Tensor>,
}

/// What was taken out of a tensor.
pub(crate) struct Withdrawn {
    pub absent: Absent,
    pub values: Option<Tensor>,
    /// Whether they were written to since they came.
    pub is_changed: bool,
}

impl Absent {
    pub fn new(shape: &[usize], dtype: DType, device: &Device) -> Result<(Tensor, Self)> {
        // A tensor takes its type and its device from the storage that it is made with.
        let one = Shape::from(1);
        let sample = match device {
            Device::Cpu => Storage::Cpu(CpuDevice.zeros_impl(&one, dtype)?),
            Device::Cuda(gpu) => Storage::Cuda(gpu.zeros_impl(&one, dtype)?),
            Device::Metal(gpu) => Storage::Metal(gpu.zeros_impl(&one, dtype)?),
        };
        let tensor = Tensor::from_storage(sample, shape, BackpropOp::none(), false);
        let storage = lock_of(&tensor);
        let mut held = storage.write();
        *held = Storage::Cpu(CpuStorage::F8E8M0(Vec::new()));
        std::mem::forget(held);
        Ok((tensor, Self(Arc::downgrade(&storage))))
    }

    /// How long to sleep between looks at [`Absent::is_awaited`], since a thread that parks tells no one.
    pub fn pause(since_last_wait: Duration) -> Duration {
        (since_last_wait / 20).clamp(Duration::from_micros(100), Duration::from_millis(10))
    }

    /// Whether the tensor, or a view of it, still exists.
    pub fn is_alive(&self) -> bool {
        self.0.strong_count() > 0
    }

    /// Whether a thread is waiting for the values.
    pub fn is_awaited(&self) -> bool {
        (self.0.upgrade())
            .is_some_and(|storage| state_of(&storage).load(Ordering::Relaxed) & PARKED != 0)
    }

    /// Swaps in `values`: a contiguous tensor of the same shape, type and device, with no clone and no view.
    /// With none, those who wait get an error.
    pub fn fill(mut self, values: Option<Tensor>) -> Option<Present> {
        let storage = std::mem::take(&mut self.0).upgrade()?;
        if let Some(values) = &values {
            // SAFETY: an `Absent` holds the lock for writing.
            unsafe { swap(&storage, values) };
        }
        // SAFETY: it is held for writing, and then for reading, which keeps writers out until the watch has begun.
        let watch = unsafe {
            storage.raw().downgrade();
            let watch = Watch::of(&storage);
            storage.raw().unlock_shared();
            watch
        };
        Some(Present {
            storage,
            watch,
            donor: values,
        })
    }
}

impl Drop for Absent {
    fn drop(&mut self) {
        if let Some(storage) = self.0.upgrade() {
            // SAFETY: an `Absent` holds the lock for writing.
            unsafe { storage.force_unlock_write() };
        }
    }
}

impl Present {
    /// Whether the tensor, or a view of it, still exists.
    pub fn is_alive(&self) -> bool {
        Arc::strong_count(&self.storage) > 1
    }

    pub fn has_values(&self) -> bool {
        self.donor.is_some()
    }

    /// Makes the tensor absent again, unless an operation is using it. A GPU may still be working on the values.
    pub fn withdraw(&mut self) -> Option<Withdrawn> {
        let is_changed = self.watch.try_lock(&self.storage)?;
        let values = self.donor.take();
        if let Some(donor) = &values {
            // SAFETY: the lock was just taken for writing.
            unsafe { swap(&self.storage, donor) };
        }
        Some(Withdrawn {
            absent: Absent(Arc::downgrade(&self.storage)),
            values,
            is_changed,
        })
    }
}

/// # Safety
///
/// The caller must hold `storage` for writing.
unsafe fn swap(storage: &StorageLock, other: &Tensor) {
    // SAFETY: the caller's hold makes this the only reference.
    std::mem::swap(
        unsafe { &mut *storage.data_ptr() },
        &mut *lock_of(other).write(),
    );
}
