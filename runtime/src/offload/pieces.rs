//! A fused weight that stays on the host, and whose experts go to its GPU one by one.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};

use candle_core::quantized::QTensor;
use candle_core::{DType, Device, Error, Result, Storage, Tensor, bail};

use super::away::{Away, AwayBlocks, Pageable};
use super::host::HostCopy;
use super::pager::{Lease, Pager};
use crate::hardware::CopyStream;
use crate::internals::{CloneCounter, Watch};
use crate::sync::lock;
use crate::weights::{
    Content, EmptyBlocks, Mapped, Values, allocate, bytes_of, bytes_on_gpu, fill,
};

/// The pager knows each piece as a unit. Their numbers are beyond those of any plan's units.
const UNITS_FOR_EACH_WEIGHT: usize = 1 << 32;

pub(crate) struct Pieces {
    device: Device,
    /// It comes first, so that the pager frees the pieces as it is dropped.
    form: Form,
    /// With the unit of the first expert. If there is none, all the pieces are on the device for good.
    pager: Option<(Arc<Pager>, usize)>,
}

enum Form {
    Blocks(Vec<Arc<AwayBlocks>>),
    Dense {
        /// Each with the version that it was read at.
        pieces: Vec<Arc<Away<Tensor, (Tensor, u64)>>>,
        /// It rises when the weight is found to have been written in place.
        version: Arc<AtomicU64>,
        watch: Mutex<Watch>,
    },
}

/// One expert's matrix, on the GPU. Its shape is the weight's, with one expert.
pub(crate) enum Piece {
    Blocks(Arc<QTensor>),
    Dense(Tensor),
}

impl Pieces {
    /// Those of a weight of a GGUF file. `max_pinned` is given if they are to wait in host memory, and not in the file.
    /// With `are_matrices`, they have no first dimension.
    pub fn of_file(
        weight: &Mapped,
        device: &Device,
        max_pinned: Option<u64>,
        are_matrices: bool,
    ) -> Result<Self> {
        let shape = &weight.weights.entry(&weight.name)?.shape;
        let piece_shape = [1, shape[1], shape[2]][usize::from(are_matrices)..].to_vec();
        let size = shape[1] * shape[2] / weight.dtype.block_size() * weight.dtype.type_size();
        let piece = |bytes: &[u8], expert: usize| {
            let range = expert * size..(expert + 1) * size;
            let to_host = |limit| {
                HostCopy::new(
                    &Values::bytes(&bytes[range.clone()]),
                    DType::U8,
                    device,
                    limit,
                )
            };
            let (copy, file) = (max_pinned.map(to_host).transpose()?, weight.clone());
            let fill = move |empty: &mut EmptyBlocks, beside: Option<&CopyStream>| match &copy {
                Some(copy) => empty.fill(copy.content(), beside),
                None => file
                    .with_bytes(|bytes| empty.fill(Content::Bytes(&bytes[range.clone()]), beside)),
            };
            let on_gpu = bytes_on_gpu(size as u64, weight.dtype);
            Ok(Arc::new(AwayBlocks::of_blocks(
                piece_shape.clone(),
                weight.dtype,
                on_gpu,
                fill,
            )))
        };
        let pieces = weight
            .with_bytes(|bytes| (0..shape[0]).map(|expert| piece(&bytes, expert)).collect())?;
        Ok(Self {
            device: device.clone(),
            pager: None,
            form: Form::Blocks(pieces),
        })
    }

    /// Those of a tensor on the CPU.
    pub fn of_tensor(weight: &Tensor, device: &Device) -> Result<Self> {
        let ((experts, rows, columns), dtype) = (weight.dims3()?, weight.dtype());
        let (size, version) = (
            rows * columns * dtype.size_in_bytes(),
            Arc::new(AtomicU64::new(0)),
        );
        let piece = |expert: usize| {
            let (source, version) = (CloneCounter::of(weight), version.clone());
            let fill = move |buffer: &mut Tensor, beside: Option<&CopyStream>| {
                let version = version.load(Ordering::SeqCst);
                let source = source
                    .upgrade()
                    .ok_or_else(|| Error::Msg("the weight has been dropped".into()))?;
                with_bytes(&source, |bytes| {
                    fill(
                        buffer,
                        Content::Bytes(&bytes[expert * size..][..size]),
                        beside,
                    )
                })?;
                Ok((buffer.clone(), version))
            };
            Arc::new(Away::new(
                size as u64,
                move |device| allocate(&[1, rows, columns], dtype, device),
                fill,
            ))
        };
        let (pieces, watch) = (
            (0..experts).map(piece).collect(),
            Mutex::new(Watch::new(weight)),
        );
        Ok(Self {
            device: device.clone(),
            pager: None,
            form: Form::Dense {
                pieces,
                version,
                watch,
            },
        })
    }

    /// Has them brought in when they are chosen. `unit` is the weight's.
    pub fn paged_by(mut self, pager: Arc<Pager>, unit: usize, name: &str) -> Result<Self> {
        let first = (unit + 1) * UNITS_FOR_EACH_WEIGHT;
        let pieces: Vec<Arc<dyn Pageable>> = match &self.form {
            Form::Blocks(pieces) => pieces.iter().map(|piece| piece.clone() as _).collect(),
            Form::Dense { pieces, .. } => pieces.iter().map(|piece| piece.clone() as _).collect(),
        };
        (pieces.into_iter().zip(first..))
            .try_for_each(|(piece, unit)| pager.add_away(unit, name, piece))?;
        self.pager = Some((pager, first));
        Ok(self)
    }

    /// Brings them all in for good. Only a quantized weight that no fused kernel takes is in pieces with no pager.
    pub fn resident(self) -> Result<Self> {
        if let Form::Blocks(pieces) = &self.form {
            for piece in pieces {
                piece.renew(&self.device)?;
            }
        }
        Ok(self)
    }

    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Waits for an expert, which stays while the lease is held. The one that is wanted `next` then comes meanwhile.
    pub fn get(
        &self,
        expert: usize,
        next: Option<usize>,
        is_in_pass: bool,
    ) -> Result<(Piece, Option<Lease>)> {
        let lease = |(pager, first): &(Arc<Pager>, usize)| {
            pager.lease(first + expert, next.map(|next| first + next), is_in_pass)
        };
        let lease = self.pager.as_ref().map(lease).transpose()?;
        let piece = match &self.form {
            Form::Blocks(pieces) => Piece::Blocks(pieces[expert].on(&self.device)?),
            Form::Dense {
                pieces,
                version,
                watch,
            } => {
                let current = {
                    let mut watch = lock(watch);
                    let rise = u64::from(watch.is_written() && watch.restart());
                    version.fetch_add(rise, Ordering::SeqCst) + rise
                };
                let fresh =
                    Some(pieces[expert].on(&self.device)?).filter(|piece| piece.1 >= current);
                Piece::Dense(
                    fresh
                        .map_or_else(|| pieces[expert].renew(&self.device), Ok)?
                        .0
                        .clone(),
                )
            }
        };
        Ok((piece, lease))
    }
}

/// Lends out the elements of a fused weight that is on the CPU.
pub(crate) fn with_bytes<T>(weight: &Tensor, read: impl FnOnce(&[u8]) -> Result<T>) -> Result<T> {
    let (storage, layout) = weight.storage_and_layout();
    let (Storage::Cpu(storage), Some((start, end))) = (&*storage, layout.contiguous_offsets())
    else {
        bail!(
            "the weights of experts must be contiguous: call `contiguous` on them in the constructor"
        );
    };
    let width = weight.dtype().size_in_bytes();
    read(&bytes_of(storage)?[start * width..end * width])
}
