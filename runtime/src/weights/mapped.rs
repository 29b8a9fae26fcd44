//! A `QTensor` whose blocks are still in their file.
//!
//! A constructor that reads GGUF passes candle's own `QTensor`s around, and most are only on their way to a layer. Such
//! a one takes no memory, and the layer can ask which weight it is. Code that computes with it gets the true values.

use std::borrow::Cow;
use std::cell::RefCell;
use std::sync::Arc;

use candle_core::quantized::{GgmlDType, QStorage, QTensor, QuantizedType};
use candle_core::{CpuStorage, Device, Result, Tensor, bail};
use half::f16;

use super::{Content, EmptyBlocks, Weights, ggml_dtype, zeroed};

#[derive(Clone)]
pub(crate) struct Mapped {
    pub weights: Arc<Weights>,
    pub name: String,
    pub dtype: GgmlDType,
    /// In a dry run, the tensor by which the survey learns who holds this one.
    pub stand_in: Option<Tensor>,
}

thread_local! {
    /// Set while [`Mapped::behind`] asks, since a `QTensor` does not show its storage.
    static ASKED: RefCell<Option<Option<Mapped>>> = const { RefCell::new(None) };
}

impl Mapped {
    pub fn new(weights: &Arc<Weights>, name: &str) -> Result<Self> {
        let Some(dtype) = ggml_dtype(weights.entry(name)?) else {
            bail!("`{name}` has none of candle's GGUF types");
        };
        weights.bytes(name)?;
        Ok(Self {
            weights: weights.clone(),
            name: name.into(),
            dtype,
            stand_in: None,
        })
    }

    pub fn behind(tensor: &QTensor) -> Option<Self> {
        ASKED.set(Some(None));
        tensor.storage_size_in_bytes();
        ASKED.take().flatten()
    }

    pub fn into_tensor(self) -> Result<QTensor> {
        let shape = self.weights.entry(&self.name)?.shape.clone();
        QTensor::new(QStorage::Cpu(Box::new(self)), shape)
    }

    /// An ordinary `QTensor` of these blocks.
    pub fn upload(&self, device: &Device) -> Result<QTensor> {
        let mut blocks =
            EmptyBlocks::new(&self.weights.entry(&self.name)?.shape, self.dtype, device)?;
        self.with_bytes(|bytes| blocks.fill(Content::Bytes(&bytes), None))
    }

    /// Tells it from every other weight, and from itself in another load.
    pub fn identity(&self) -> [usize; 2] {
        [Arc::as_ptr(&self.weights).addr(), self.as_ptr().addr()]
    }

    pub fn with_bytes<T>(&self, read: impl FnOnce(Cow<[u8]>) -> Result<T>) -> Result<T> {
        let result = read(self.weights.bytes(&self.name)?);
        self.weights.release(&self.name);
        self.weights.verify(&self.name).and(result)
    }

    fn with_copy<T>(&self, compute: impl FnOnce(&dyn QuantizedType) -> Result<T>) -> Result<T> {
        self.with_bytes(|bytes| compute(&*self.dtype.from_data(bytes)))
    }
}

impl QuantizedType for Mapped {
    fn dtype(&self) -> GgmlDType {
        self.dtype
    }

    fn block_size(&self) -> usize {
        self.dtype.block_size()
    }

    fn size(&self) -> usize {
        self.weights.unverified_bytes(&self.name).len()
    }

    fn storage_size_in_bytes(&self) -> usize {
        ASKED.with_borrow_mut(|asked| asked.iter_mut().for_each(|it| *it = Some(self.clone())));
        self.size()
    }

    fn as_ptr(&self) -> *const u8 {
        self.weights.unverified_bytes(&self.name).as_ptr()
    }

    fn matmul_t(&self, mkn: (usize, usize, usize), lhs: &[f32], dst: &mut [f32]) -> Result<()> {
        self.with_copy(|blocks| blocks.matmul_t(mkn, lhs, dst))
    }

    fn matmul_t_f16(&self, mkn: (usize, usize, usize), lhs: &[f16], dst: &mut [f16]) -> Result<()> {
        self.with_copy(|blocks| blocks.matmul_t_f16(mkn, lhs, dst))
    }

    fn embedding(&self, ids: &[u32], rows: usize, hidden: usize) -> Result<CpuStorage> {
        self.with_copy(|blocks| blocks.embedding(ids, rows, hidden))
    }

    fn dequantize(&self, count: usize) -> Result<CpuStorage> {
        match self.stand_in {
            Some(_) => zeroed(count).map(CpuStorage::F32),
            None => self.with_copy(|blocks| blocks.dequantize(count)),
        }
    }

    fn from_float(&mut self, _: &[f32]) {
        unreachable!("a `QTensor` never writes to the storage that it was given")
    }

    fn from_float_imatrix(&mut self, values: &[f32], _: &[f32], _: usize) {
        self.from_float(values);
    }
}
