//! Tensors whose values are elsewhere until they are needed.
//!
//! The lock around an absent tensor's storage is held, so an operation on the tensor, or on any view or clone
//! of it, waits. Whoever has the [`Absent`] sees that, and swaps the values in.

use std::sync::{Arc, Weak};

use candle_core::op::BackpropOp;
use candle_core::{CpuStorage, DType, Device, Result, Storage, Tensor};
use parking_lot::{ArcRwLockUpgradableReadGuard, ArcRwLockWriteGuard, RawRwLock};

use super::lock::{StorageLock, Watch, is_awaited, lock_of};
use crate::elements::zeroed_storage;

type Writing = ArcRwLockWriteGuard<RawRwLock, Storage>;
type Upgradable = ArcRwLockUpgradableReadGuard<RawRwLock, Storage>;

/// Holds a tensor's storage locked until `fill` supplies the values. Like any guard, it stays on the thread that took
/// the lock.
///
/// If it is dropped, the tensor is left with a storage that every operation refuses.
pub(crate) struct Absent(Writing);

/// Tells any thread whether an absent tensor, or a view of it, still exists.
pub(crate) struct Holders(Weak<StorageLock>);

/// A handle to a tensor that has been filled.
pub(crate) struct Present {
    storage: Arc<StorageLock>,
    watch: Watch,
    /// Whether an earlier watch saw a write.
    is_changed: bool,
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
        let sample = zeroed_storage(&1.into(), dtype, device)?;
        let tensor = Tensor::from_storage(sample, shape, BackpropOp::none(), false);
        let mut held = lock_of(&tensor).write_arc();
        *held = Storage::Cpu(CpuStorage::F8E8M0(Vec::new()));
        Ok((tensor, Self(held)))
    }

    fn storage(&self) -> &Arc<StorageLock> {
        Writing::rwlock(&self.0)
    }

    pub fn holders(&self) -> Holders {
        Holders(Arc::downgrade(self.storage()))
    }

    /// Whether the tensor, or a view of it, still exists.
    pub fn is_alive(&self) -> bool {
        Arc::strong_count(self.storage()) > 1
    }

    /// Whether a thread is waiting for the values.
    pub fn is_awaited(&self) -> bool {
        is_awaited(self.storage())
    }

    /// Swaps in `values`: a contiguous tensor of the same shape, type and device, with no clone and no view.
    /// With none, those who wait get an error.
    pub fn fill(mut self, values: Option<Tensor>) -> Present {
        self.swap(values.as_ref());
        let storage = self.storage().clone();
        // This keeps writers out until the watch has begun.
        let _reading = Writing::downgrade(self.0);
        Present {
            watch: Watch::of(&storage),
            is_changed: false,
            storage,
            donor: values,
        }
    }

    fn swap(&mut self, other: Option<&Tensor>) {
        if let Some(other) = other {
            std::mem::swap(&mut *self.0, &mut *lock_of(other).write());
        }
    }
}

impl Holders {
    /// That of the storage, as `storage_address` gives it, but with no wait.
    pub fn address(&self) -> usize {
        self.0.as_ptr().addr()
    }

    pub fn are_left(&self) -> bool {
        self.0.strong_count() > 1
    }
}

impl Present {
    /// Takes over an ordinary tensor whose storage has `count` elements. Its values count as changed.
    pub fn adopt(tensor: &Tensor, count: usize) -> Result<(Self, Holders)> {
        let (donor, _) = Absent::new(&[count], tensor.dtype(), tensor.device())?;
        let storage = lock_of(tensor);
        let (watch, holders) = (Watch::of(&storage), Holders(Arc::downgrade(&storage)));
        Ok((
            Self {
                storage,
                watch,
                is_changed: true,
                donor: Some(donor),
            },
            holders,
        ))
    }

    /// Whether the values have been written to since they came.
    pub fn is_changed(&self) -> bool {
        self.is_changed || self.watch.is_written()
    }

    /// Whether the tensor, or a view of it, still exists.
    pub fn is_alive(&self) -> bool {
        Arc::strong_count(&self.storage) > 1
    }

    /// The watch that began as the values came.
    pub fn into_watch(self) -> Watch {
        self.watch
    }

    pub fn has_values(&self) -> bool {
        self.donor.is_some()
    }

    /// Makes the tensor absent again, unless an operation is using it. A GPU may still be working on the values.
    pub fn withdraw(&mut self) -> Option<Withdrawn> {
        let held = self.storage.try_upgradable_read_arc()?;
        self.is_changed |= self.watch.is_written();
        // The watch's bit must go, or it would pass for a waiter. Stepping down clears it, and lets no writer in.
        let held = Upgradable::try_upgrade(held).map(Writing::downgrade_to_upgradable);
        // If it stays, writers are queued, and one before them has left it set.
        self.is_changed |= held.is_ok() && is_awaited(&self.storage);
        match held.and_then(Upgradable::try_upgrade) {
            Ok(held) => {
                let (mut absent, values) = (Absent(held), self.donor.take());
                absent.swap(values.as_ref());
                Some(Withdrawn {
                    absent,
                    values,
                    is_changed: self.is_changed,
                })
            }
            Err(held) => {
                let _reading = Upgradable::downgrade(held);
                self.watch = Watch::of(&self.storage);
                None
            }
        }
    }
}
