//! The source of weights, which the survey, the loader and the layers all read from.

mod convert;
#[allow(unsafe_code, reason = "it maps files, and advises the system on pages")]
mod file;
mod fill;
mod ggml;
mod mapped;
mod pytorch;
mod reads;
mod scales;
mod source;
mod strided;
mod values;

use std::borrow::Cow;
use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use candle_core::{DType, Device, Error, Result, Tensor};
use shardable_checkpoint::{Checkpoint, Entry, is_fp8};

pub(crate) use self::convert::{Elements, bytes_of};
use self::file::MappedFile;
pub(crate) use self::fill::{Content, EmptyBlocks, allocate, fill, zeroed};
pub(crate) use self::ggml::{bytes_on_gpu, ggml_dtype};
pub(crate) use self::mapped::Mapped;
pub(crate) use self::pytorch::open_checkpoint;
pub(crate) use self::reads::{Read, Reads};
use self::scales::Scaled;
pub(crate) use self::scales::{scales_of, tile, unread_scales};
pub(crate) use self::source::{ADAPTER_MATRICES, Source, is_under};
use self::strided::Strided;
pub(crate) use self::strided::offsets;
pub(crate) use self::values::Values;
use crate::elements::{is_plain, not_plain};
use crate::error::file_fault;

/// A checkpoint with its files mapped. Mapping reads nothing.
#[derive(Clone)]
pub(crate) struct Weights {
    pub checkpoint: Arc<Checkpoint>,
    files: Arc<[MappedFile]>,
    id: u64,
    /// For each weight that is read with its scales applied, the name of the tensor of scales.
    scaled: HashMap<String, String>,
    reads: Option<Arc<Reads>>,
}

impl Weights {
    pub fn new(checkpoint: Checkpoint) -> Result<Self> {
        static OPENED: AtomicU64 = AtomicU64::new(0);
        let is_quantized = |entry: &Entry| entry.is_in_blocks() || is_fp8(entry.dtype);
        (checkpoint.require_candle_types(is_quantized)).map_err(file_fault)?;
        let files = checkpoint.files().iter().map(|path| MappedFile::open(path));
        Ok(Self {
            files: files.collect::<Result<_>>()?,
            checkpoint: Arc::new(checkpoint),
            id: OPENED.fetch_add(1, Ordering::Relaxed),
            scaled: HashMap::new(),
            reads: None,
        })
    }

    pub fn with_scaled(&self, scaled: HashMap<String, String>) -> Self {
        Self {
            scaled,
            ..self.clone()
        }
    }

    /// The same weights, with each `read` noted.
    pub fn recording(&self, reads: Arc<Reads>) -> Self {
        Self {
            reads: Some(reads),
            ..self.clone()
        }
    }

    /// Whether a weight is read with its scales applied.
    pub fn is_scaled(&self, name: &str) -> bool {
        self.scaled.contains_key(name)
    }

    /// Tells it from every other checkpoint that this process has opened.
    pub fn id(&self) -> u64 {
        self.id
    }

    pub fn files(&self) -> &[MappedFile] {
        &self.files
    }

    pub fn entry(&self, name: &str) -> Result<&Entry> {
        self.checkpoint
            .get(name)
            .ok_or_else(|| Error::CannotFindTensor { path: name.into() })
    }

    /// Fails as candle's own loaders do if a tensor is absent or has another shape.
    pub fn check(&self, name: &str, shape: Option<&[usize]>) -> Result<()> {
        let got = self.entry(name)?.shape.as_slice();
        match shape.filter(|expected| *expected != got) {
            Some(expected) => Err(Error::UnexpectedShape {
                msg: format!("shape mismatch for {name}"),
                expected: expected.into(),
                got: got.into(),
            }),
            None => Ok(()),
        }
    }

    /// Fails if the file of a tensor has changed. Call it after a read too, which a writer may have overlapped.
    pub fn verify(&self, name: &str) -> Result<()> {
        self.files[self.entry(name)?.file].verify()
    }

    /// The stored bytes of a tensor, in the order of its elements. They are aligned only in a GGUF file.
    pub fn bytes(&self, name: &str) -> Result<Cow<'_, [u8]>> {
        let (entry, span) = (self.entry(name)?, self.span(name)?);
        match Strided::of(entry, span) {
            Some(strided) => strided.all().map(Cow::Owned),
            None => Ok(span.into()),
        }
    }

    /// The part of its file that a tensor lies in.
    fn span(&self, name: &str) -> Result<&[u8]> {
        let entry = self.entry(name)?;
        let file = &self.files[entry.file];
        if let Some((range, checksum)) = &entry.checksum
            && file.checksum(range)? != *checksum
        {
            return Err(file.fault(format!(
                "the values of `{name}` do not match their checksum, so the file is damaged; download it again"
            )));
        }
        file.bytes(&entry.range)
    }

    /// Like `span`, without checking that the file is unchanged. It is for callers that cannot return an error.
    fn unverified_bytes(&self, name: &str) -> &[u8] {
        let entry = self.checkpoint.get(name);
        (entry.and_then(|entry| self.files[entry.file].unverified_bytes(&entry.range)))
            .unwrap_or_default()
    }

    pub fn values(&self, name: &str) -> Result<Values<'_>> {
        let entry = self.entry(name)?;
        match (ggml_dtype(entry), self.scaled.get(name)) {
            (Some(dtype), _) if entry.is_in_blocks() => Ok(Values::Blocks(self.span(name)?, dtype)),
            (_, Some(scales)) => Scaled::read(self, name, scales).map(Values::Scaled),
            _ => {
                let (bytes, dtype) = (self.span(name)?, self.dtype(name)?);
                Ok(match Strided::of(entry, bytes) {
                    Some(strided) => Values::Strided(strided, dtype),
                    None => Values::Plain(Elements { bytes, dtype }),
                })
            }
        }
    }

    /// The stored type of a tensor that is not in blocks.
    pub fn dtype(&self, name: &str) -> Result<DType> {
        let entry = self.entry(name)?;
        DType::try_from(entry.dtype).map_err(|_| {
            self.files[entry.file].fault(format!(
                "`{name}` is stored as {}, which candle lacks: convert the checkpoint",
                entry.dtype
            ))
        })
    }

    /// Reads a tensor straight to a device, converting it on the way.
    pub fn read(&self, name: &str, dtype: DType, device: &Device) -> Result<Tensor> {
        let shape = self.entry(name)?.shape.as_slice();
        let from_host = |stored| {
            Tensor::from_raw_buffer(&self.bytes(name)?, stored, shape, &Device::Cpu)?
                .to_dtype(dtype)?
                .to_device(device)
        };
        let tensor = match self.values(name)? {
            Values::Plain(Elements { dtype: stored, .. }) | Values::Strided(_, stored)
                if !is_plain(dtype) || stored.size_in_bytes() == 0 =>
            {
                from_host(stored)?
            }
            _ if !is_plain(dtype) => return Err(not_plain()),
            values => {
                let tensor = allocate(shape, dtype, device)?;
                fill(&tensor, Content::Values(&values, dtype), None)?;
                tensor
            }
        };
        self.release(name);
        self.verify(name)?;
        match &self.reads {
            Some(reads) => reads.note(name, tensor),
            None => Ok(tensor),
        }
    }

    /// Whether two tensors are stored, with the same shape and the same values.
    pub fn are_equal(&self, one: &str, other: &str) -> Result<bool> {
        let (Some(a), Some(b)) = (self.checkpoint.get(one), self.checkpoint.get(other)) else {
            return Ok(false);
        };
        // PyTorch stores tied tensors once.
        if a == b {
            return Ok(true);
        }
        let widened = |name| self.values(name)?.converted(DType::F32);
        let are_equal = a.shape == b.shape
            && match (a.dtype, a.ggml) == (b.dtype, b.ggml) {
                true => self.bytes(one)? == self.bytes(other)?,
                false => widened(one)? == widened(other)?,
            };
        self.release(one);
        self.release(other);
        Ok(are_equal)
    }

    /// Unmaps a tensor's pages, so that loading holds no more of the file than one tensor.
    pub fn release(&self, name: &str) {
        if let Some(entry) = self.checkpoint.get(name) {
            self.files[entry.file].release(&entry.range);
        }
    }
}
