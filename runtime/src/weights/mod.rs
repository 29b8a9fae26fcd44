//! Reads tensors from a checkpoint's files.

mod convert;
mod fill;

use std::fs::File;

use candle_core::{DType, Device, Error, Result, Tensor};
use memmap2::Mmap;
use shardable_checkpoint::{Checkpoint, Entry};

pub(crate) use self::convert::{Elements, is_plain, not_plain, with_plain};
pub(crate) use self::fill::{allocate, fill};

/// A checkpoint with its files mapped. Mapping reads nothing.
pub(crate) struct Weights {
    pub checkpoint: Checkpoint,
    files: Vec<Mmap>,
}

impl Weights {
    pub fn new(checkpoint: Checkpoint) -> Result<Self> {
        let map = |path| {
            // SAFETY: the mapping is only read. Like every safetensors loader, this relies on nobody
            // rewriting the file in place meanwhile, which the documentation of `Loader` states.
            File::open(path)
                .and_then(|file| unsafe { Mmap::map(&file) })
                .map_err(|error| Error::from(error).with_path(path))
        };
        let files = checkpoint.files().iter().map(map).collect::<Result<_>>()?;
        Ok(Self { checkpoint, files })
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

    /// The stored bytes of a tensor. They need not be aligned.
    pub fn bytes(&self, name: &str) -> Result<&[u8]> {
        let Entry { file, range, .. } = self.entry(name)?;
        self.files[*file]
            .get(range.start as usize..range.end as usize)
            .ok_or_else(|| {
                Error::Msg(format!(
                    "the file became shorter than `{name}` needs after its header was read"
                ))
                .with_path(&self.checkpoint.files()[*file])
            })
    }

    pub fn elements(&self, name: &str) -> Result<Elements<'_>> {
        let entry = self.entry(name)?;
        let dtype = DType::try_from(entry.dtype).map_err(|_| {
            Error::Msg(format!(
                "`{name}` is stored as {}, which candle lacks: convert the checkpoint",
                entry.dtype
            ))
            .with_path(&self.checkpoint.files()[entry.file])
        })?;
        Ok(Elements {
            bytes: self.bytes(name)?,
            dtype,
        })
    }

    /// Reads a tensor straight to a device, converting it on the way.
    pub fn read(&self, name: &str, dtype: DType, device: &Device) -> Result<Tensor> {
        let (source, shape) = (self.elements(name)?, self.entry(name)?.shape.as_slice());
        let tensor = if is_plain(dtype) && source.dtype.size_in_bytes() > 0 {
            let tensor = allocate(shape, dtype, device)?;
            fill(&tensor, 0, source)?;
            tensor
        } else {
            Tensor::from_raw_buffer(source.bytes, source.dtype, shape, &Device::Cpu)?
                .to_dtype(dtype)?
                .to_device(device)?
        };
        self.release(name);
        Ok(tensor)
    }

    /// Unmaps a tensor's pages, so that loading holds no more of the file than one tensor.
    pub fn release(&self, name: &str) {
        #[cfg(unix)]
        if let Some(entry) = self.checkpoint.get(name) {
            let (start, len) = (entry.range.start as usize, entry.bytes() as usize);
            // SAFETY: the mapping is shared and read-only, so the pages come back unchanged at the next read.
            // Failing to drop them costs only memory.
            let _ = unsafe {
                self.files[entry.file].unchecked_advise_range(
                    memmap2::UncheckedAdvice::DontNeed,
                    start,
                    len,
                )
            };
        }
    }
}
