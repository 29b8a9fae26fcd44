//! The source of weights, which the survey, the loader and the layers all read from.

mod convert;
mod file;
mod fill;
mod source;

use candle_core::{DType, Device, Error, Result, Tensor};
use shardable_checkpoint::{Checkpoint, Entry};

pub(crate) use self::convert::{Elements, bytes_of, is_plain};
use self::file::MappedFile;
pub(crate) use self::fill::{allocate, fill, zeroed};
pub(crate) use self::source::{ADAPTER_MATRICES, Source, is_under};

/// A checkpoint with its files mapped. Mapping reads nothing.
pub(crate) struct Weights {
    pub checkpoint: Checkpoint,
    files: Vec<MappedFile>,
}

impl Weights {
    pub fn new(checkpoint: Checkpoint) -> Result<Self> {
        let files = checkpoint
            .files()
            .iter()
            .map(|path| MappedFile::open(path))
            .collect::<Result<_>>()?;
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

    /// Fails if the file of a tensor has changed. Call it after a read too, which a writer may have overlapped.
    pub fn verify(&self, name: &str) -> Result<()> {
        self.files[self.entry(name)?.file].verify()
    }

    /// The stored elements of a tensor. They need not be aligned.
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
            bytes: self.files[entry.file].bytes(&entry.range)?,
            dtype,
        })
    }

    /// Reads a tensor straight to a device, converting it on the way.
    pub fn read(&self, name: &str, dtype: DType, device: &Device) -> Result<Tensor> {
        let (source, shape) = (self.elements(name)?, self.entry(name)?.shape.as_slice());
        let tensor = if is_plain(dtype) && source.dtype.size_in_bytes() > 0 {
            let tensor = allocate(shape, dtype, device)?;
            fill(&tensor, source)?;
            tensor
        } else {
            Tensor::from_raw_buffer(source.bytes, source.dtype, shape, &Device::Cpu)?
                .to_dtype(dtype)?
                .to_device(device)?
        };
        self.release(name);
        self.verify(name)?;
        Ok(tensor)
    }

    /// Unmaps a tensor's pages, so that loading holds no more of the file than one tensor.
    pub fn release(&self, name: &str) {
        if let Some(entry) = self.checkpoint.get(name) {
            self.files[entry.file].release(&entry.range);
        }
    }
}
