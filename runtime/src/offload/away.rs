//! A weight that is kept off its device, and that only our own code reads.
//!
//! It needs no lock to make a reader wait, which a `QTensor` lacks: one that finds it away brings in a copy for itself.

use std::sync::{Arc, Mutex};

use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{Device, Result};

use crate::hardware::{CopyStream, is_same_stream};
use crate::sync::lock;
use crate::weights::EmptyBlocks;

type Allocate<B> = Box<dyn Fn(&Device) -> Result<B> + Send + Sync>;
type Fill<B, T> = Box<dyn Fn(&mut B, Option<&CopyStream>) -> Result<T> + Send + Sync>;

/// A `T` that is made by filling a `B`.
pub(crate) struct Away<B, T> {
    allocate: Allocate<B>,
    fill: Fill<B, T>,
    /// What it takes on the device.
    bytes: u64,
    brought: Mutex<Option<(Device, Arc<T>)>>,
}

pub(crate) type AwayBlocks = Away<EmptyBlocks, QTensor>;

impl AwayBlocks {
    pub fn of_blocks(
        shape: Vec<usize>,
        dtype: GgmlDType,
        bytes: u64,
        fill: impl Fn(&mut EmptyBlocks, Option<&CopyStream>) -> Result<QTensor> + Send + Sync + 'static,
    ) -> Self {
        Self::new(
            bytes,
            move |device| EmptyBlocks::new(&shape, dtype, device),
            fill,
        )
    }
}

impl<B, T> Away<B, T> {
    pub fn new(
        bytes: u64,
        allocate: impl Fn(&Device) -> Result<B> + Send + Sync + 'static,
        fill: impl Fn(&mut B, Option<&CopyStream>) -> Result<T> + Send + Sync + 'static,
    ) -> Self {
        Self {
            allocate: Box::new(allocate),
            fill: Box::new(fill),
            bytes,
            brought: Mutex::default(),
        }
    }

    pub fn on(&self, device: &Device) -> Result<Arc<T>> {
        let brought = lock(&self.brought).clone();
        match brought.filter(|(home, _)| is_same_stream(home, device)) {
            Some((_, weight)) => Ok(weight),
            None => (self.fill)(&mut (self.allocate)(device)?, None).map(Arc::new),
        }
    }

    /// Brings it in anew, in the place of what is there.
    pub fn renew(&self, device: &Device) -> Result<Arc<T>> {
        lock(&self.brought).take();
        let weight = self.on(device)?;
        *lock(&self.brought) = Some((device.clone(), weight.clone()));
        Ok(weight)
    }
}

/// What a pager asks of an [`Away`] of any type.
pub(crate) trait Pageable: Send + Sync {
    fn bytes(&self) -> u64;

    fn is_in(&self) -> bool;

    /// Frees it, unless a layer is using it.
    fn withdraw(&self);

    fn allocate(self: Arc<Self>, device: &Device) -> Result<Box<dyn Arrival>>;
}

/// The memory of a weight that is on its way in.
pub(crate) trait Arrival {
    /// Queues the copies. This must then live until they have finished.
    fn read(&mut self, stream: &CopyStream) -> Result<()>;

    /// Hands the weight to its readers.
    fn put(self: Box<Self>);
}

struct Arriving<B, T> {
    away: Arc<Away<B, T>>,
    device: Device,
    buffer: B,
    filled: Option<T>,
}

impl<B: 'static, T: Send + Sync + 'static> Pageable for Away<B, T> {
    fn bytes(&self) -> u64 {
        self.bytes
    }

    fn is_in(&self) -> bool {
        lock(&self.brought).is_some()
    }

    fn withdraw(&self) {
        lock(&self.brought).take_if(|(_, weight)| Arc::strong_count(weight) == 1);
    }

    fn allocate(self: Arc<Self>, device: &Device) -> Result<Box<dyn Arrival>> {
        let buffer = (self.allocate)(device)?;
        Ok(Box::new(Arriving {
            away: self,
            device: device.clone(),
            buffer,
            filled: None,
        }))
    }
}

impl<B, T> Arrival for Arriving<B, T> {
    fn read(&mut self, stream: &CopyStream) -> Result<()> {
        self.filled = Some((self.away.fill)(&mut self.buffer, Some(stream))?);
        Ok(())
    }

    fn put(self: Box<Self>) {
        let Self {
            away,
            device,
            filled,
            ..
        } = *self;
        *lock(&away.brought) = filled.map(|weight| (device, Arc::new(weight)));
    }
}
