//! A quantized weight that is kept off its device.
//!
//! A `QTensor` has no lock to make a reader wait. But only our own layers read this, so one that finds it away brings
//! in a copy for itself.

use std::sync::{Arc, Mutex};

use candle_core::quantized::QTensor;
use candle_core::{Device, Result};

use crate::sync::lock;

type Upload = Box<dyn Fn(&Device) -> Result<QTensor> + Send + Sync>;

pub(crate) struct AwayBlocks {
    upload: Upload,
    /// What it takes on the device.
    pub(super) bytes: u64,
    brought: Mutex<Option<Arc<QTensor>>>,
}

impl AwayBlocks {
    pub fn new(
        bytes: u64,
        upload: impl Fn(&Device) -> Result<QTensor> + Send + Sync + 'static,
    ) -> Self {
        Self {
            upload: Box::new(upload),
            bytes,
            brought: Mutex::default(),
        }
    }

    pub fn on(&self, device: &Device) -> Result<Arc<QTensor>> {
        let brought = lock(&self.brought).clone();
        match brought.filter(|blocks| blocks.device().location() == device.location()) {
            Some(blocks) => Ok(blocks),
            None => self.read(device).map(Arc::new),
        }
    }

    pub(super) fn read(&self, device: &Device) -> Result<QTensor> {
        (self.upload)(device)
    }

    pub(super) fn is_in(&self) -> bool {
        lock(&self.brought).is_some()
    }

    pub(super) fn put(&self, blocks: QTensor) {
        *lock(&self.brought) = Some(Arc::new(blocks));
    }

    /// Takes the blocks away, unless a layer is using them. A GPU may still be working on them.
    pub(super) fn withdraw(&self) -> Option<Arc<QTensor>> {
        lock(&self.brought).take_if(|blocks| Arc::strong_count(blocks) == 1)
    }
}
