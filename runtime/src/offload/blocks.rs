//! A quantized weight that is kept off its device.
//!
//! A `QTensor` has no lock to make a reader wait. But only our own layers read this, so one that finds it away brings
//! in a copy for itself.

use std::sync::{Arc, Mutex};

use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{Device, Result};

use crate::hardware::{CopyStream, is_same_stream};
use crate::sync::lock;
use crate::weights::EmptyBlocks;

type Fill = Box<dyn Fn(&mut EmptyBlocks, Option<&CopyStream>) -> Result<QTensor> + Send + Sync>;

pub(crate) struct AwayBlocks {
    shape: Vec<usize>,
    dtype: GgmlDType,
    pub(super) fill: Fill,
    /// What it takes on the device.
    pub(super) bytes: u64,
    brought: Mutex<Option<Arc<QTensor>>>,
}

impl AwayBlocks {
    pub fn new(
        shape: Vec<usize>,
        dtype: GgmlDType,
        bytes: u64,
        fill: impl Fn(&mut EmptyBlocks, Option<&CopyStream>) -> Result<QTensor> + Send + Sync + 'static,
    ) -> Self {
        Self {
            shape,
            dtype,
            fill: Box::new(fill),
            bytes,
            brought: Mutex::default(),
        }
    }

    pub fn on(&self, device: &Device) -> Result<Arc<QTensor>> {
        let brought = lock(&self.brought).clone();
        match brought.filter(|blocks| is_same_stream(&blocks.device(), device)) {
            Some(blocks) => Ok(blocks),
            None => (self.fill)(&mut self.allocate(device)?, None).map(Arc::new),
        }
    }

    pub(super) fn allocate(&self, device: &Device) -> Result<EmptyBlocks> {
        EmptyBlocks::new(&self.shape, self.dtype, device)
    }

    pub(super) fn is_in(&self) -> bool {
        lock(&self.brought).is_some()
    }

    pub(super) fn put(&self, blocks: QTensor) {
        *lock(&self.brought) = Some(Arc::new(blocks));
    }

    /// Frees the blocks, unless a layer is using them.
    pub(super) fn withdraw(&self) {
        lock(&self.brought).take_if(|blocks| Arc::strong_count(blocks) == 1);
    }
}
