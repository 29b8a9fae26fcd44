//! A weight in one of candle's block formats.

use std::sync::{Arc, Mutex, Weak};

use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{DType, Device, Error, IndexOp, Result, Tensor};
use shardable_planner::Place;

use super::Blocks;
use super::product;
use crate::hardware::CopyStream;
use crate::offload::{AwayBlocks, HostCopy};
use crate::sync::lock;
use crate::transfer::is_on;
use crate::visit::Visitor;
use crate::weights::{Content, EmptyBlocks, Values, bytes_on_gpu};

/// The weights that share a scale, in each format that is packed here.
pub(super) const BLOCK: usize = 32;

/// How a `rows × columns` weight is stored: row by row, each padded with zeros to whole blocks.
#[derive(Clone, Copy, Debug)]
pub(super) struct Format {
    pub dtype: GgmlDType,
    pub rows: usize,
    pub columns: usize,
    pub padded_columns: usize,
}

impl Format {
    pub fn padded(dtype: GgmlDType, rows: usize, columns: usize) -> Self {
        // candle's Q4_1 product takes blocks in pairs.
        let blocks = if dtype == GgmlDType::Q4_1 { 2 } else { 1 };
        let padded_columns = columns.next_multiple_of(blocks * dtype.block_size());
        Self {
            dtype,
            rows,
            columns,
            padded_columns,
        }
    }

    pub fn row_bytes(&self) -> usize {
        self.padded_columns / self.dtype.block_size() * self.dtype.type_size()
    }

    pub fn bytes(&self) -> usize {
        self.rows * self.row_bytes()
    }

    /// What the weight takes on a GPU, with the byte of its anchor.
    pub fn planned_bytes(&self) -> u64 {
        bytes_on_gpu(self.bytes() as u64, self.dtype) + 1
    }
}

fn upload(blocks: &[u8], dtype: GgmlDType, shape: &[usize], device: &Device) -> Result<QTensor> {
    EmptyBlocks::new(shape, dtype, device)?.fill(Content::Bytes(blocks), None)
}

fn read(source: &Blocks, device: &Device) -> Result<QTensor> {
    source.with_bytes(|bytes| upload(bytes, source.format.dtype, &source.shape, device))
}

/// candle's quantized kernels would read another GPU's memory unchecked.
pub(crate) fn require_same_device(input: &Tensor, weight: &Device) -> Result<()> {
    let (lhs, rhs, op) = (
        input.device().location(),
        weight.location(),
        "quantized-linear",
    );
    if lhs != rhs {
        return Err(Error::DeviceMismatchBinaryOp { lhs, rhs, op }.bt());
    }
    Ok(())
}

#[derive(Clone)]
enum Home {
    /// In a dry run: the stand-ins for the layer's other stored tensors.
    Planned(Vec<Tensor>, Arc<Blocks>),
    Resident(Arc<QTensor>),
    Away(Arc<AwayBlocks>),
}

#[derive(Clone)]
pub(crate) struct Packed {
    pub(super) format: Format,
    /// The model's type, in which the weight is handed out.
    dtype: DType,
    /// A one-byte tensor on the layer's device. The runtime finds and moves a layer by its `Tensor`s, which a `QTensor`
    /// is not, so the blocks go wherever this tensor goes.
    anchor: Tensor,
    /// Under act-order, the input that each column multiplies.
    order: Option<Tensor>,
    blocks: Home,
    copies: Arc<Mutex<Vec<Weak<QTensor>>>>,
}

impl Packed {
    /// `weight` and `others` stand in for the stored tensors.
    pub fn planned(source: Blocks, dtype: DType, weight: Tensor, others: Vec<Tensor>) -> Self {
        let format = source.format;
        Self {
            format,
            dtype,
            anchor: weight,
            order: None,
            blocks: Home::Planned(others, Arc::new(source)),
            copies: Arc::default(),
        }
    }

    /// Reads a weight that runs on `device` and is kept at `stored` if that is elsewhere.
    pub fn read(
        source: Blocks,
        dtype: DType,
        device: &Device,
        stored: Option<Place>,
        max_pinned: u64,
    ) -> Result<Self> {
        let format = source.format;
        let order = source
            .order()?
            .map(|order| Tensor::new(order, device))
            .transpose()?;
        let (shape, bytes) = (source.shape.clone(), format.planned_bytes());
        let blocks = match stored {
            None => Home::Resident(Arc::new(read(&source, device)?)),
            Some(place) => {
                let to_host = |bytes: &[u8]| {
                    HostCopy::new(&Values::bytes(bytes), DType::U8, device, max_pinned)
                };
                let copy = (place != Place::Disk)
                    .then(|| source.with_bytes(to_host))
                    .transpose()?;
                let fill = move |empty: &mut EmptyBlocks, beside: Option<&CopyStream>| match &copy {
                    Some(copy) => empty.fill(copy.content(), beside),
                    None => source.with_bytes(|bytes| empty.fill(Content::Bytes(bytes), beside)),
                };
                Home::Away(Arc::new(AwayBlocks::of_blocks(
                    shape,
                    format.dtype,
                    bytes,
                    fill,
                )))
            }
        };
        Ok(Self {
            format,
            dtype,
            anchor: Tensor::zeros(1, DType::U8, device)?,
            order,
            blocks,
            copies: Arc::default(),
        })
    }

    pub(super) fn device(&self) -> &Device {
        self.anchor.device()
    }

    /// What a pager must bring in, if it is offloaded.
    pub fn away(&self) -> Option<Arc<AwayBlocks>> {
        match &self.blocks {
            Home::Away(blocks) => Some(blocks.clone()),
            _ => None,
        }
    }

    /// The blocks, on the layer's device.
    pub fn blocks(&self) -> Result<Arc<QTensor>> {
        match &self.blocks {
            Home::Planned(_, source) => read(source, self.device()).map(Arc::new),
            Home::Resident(blocks) => Ok(blocks.clone()),
            Home::Away(blocks) => blocks.on(self.device()),
        }
    }

    /// Like `blocks`, but returns `None` in a dry run instead of reading the checkpoint.
    fn on_device(&self) -> Result<Option<Arc<QTensor>>> {
        let is_real = !matches!(self.blocks, Home::Planned(..));
        is_real.then(|| self.blocks()).transpose()
    }

    /// The product with a contiguous matrix of the weight's width.
    pub(super) fn forward(&self, input: &Tensor) -> Result<Tensor> {
        require_same_device(input, self.device())?;
        let blocks = if input.elem_count() == 0 {
            None
        } else {
            self.on_device()?
        };
        let Some(blocks) = blocks else {
            return Tensor::zeros(
                (input.dim(0)?, self.format.rows),
                input.dtype(),
                self.device(),
            );
        };
        let is_native =
            self.device().is_cuda() && matches!(input.dtype(), DType::BF16 | DType::F16);
        let cast = input.to_dtype(if is_native { input.dtype() } else { DType::F32 })?;
        product::quantized(&cast, blocks, self.order.as_ref())?.to_dtype(input.dtype())
    }

    pub fn dequantize(&self) -> Result<Tensor> {
        let Format { rows, columns, .. } = self.format;
        let Some(blocks) = self.on_device()? else {
            return self
                .anchor
                .i((0, 0))?
                .to_dtype(self.dtype)?
                .broadcast_as((rows, columns));
        };
        let arranged = blocks.dequantize(self.device())?.to_dtype(self.dtype)?;
        product::restore(&arranged, columns, self.order.as_ref())
    }

    /// The blocks on the anchor's device. Clones of a layer share one copy on each.
    fn moved(&self, blocks: &Arc<QTensor>) -> Result<Arc<QTensor>> {
        let mut copies = lock(&self.copies);
        copies.retain(|copy| copy.strong_count() > 0);
        let is_here = |copy: &Arc<QTensor>| is_on(&self.anchor, &copy.device());
        if let Some(copy) = copies.iter().filter_map(Weak::upgrade).find(is_here) {
            return Ok(copy);
        }
        let copy = Arc::new(upload(
            &blocks.data()?,
            blocks.dtype(),
            blocks.shape().dims(),
            self.device(),
        )?);
        copies.extend([blocks, &copy].map(Arc::downgrade));
        Ok(copy)
    }

    pub fn visit(&self, visitor: &mut dyn Visitor) {
        let others = if let Home::Planned(others, _) = &self.blocks {
            others.as_slice()
        } else {
            &[]
        };
        [&self.anchor]
            .into_iter()
            .chain(&self.order)
            .chain(others)
            .for_each(|tensor| visitor.tensor(tensor));
    }

    pub fn visit_mut(&mut self, visitor: &mut dyn Visitor) {
        [&mut self.anchor]
            .into_iter()
            .chain(&mut self.order)
            .for_each(|tensor| visitor.tensor_mut(tensor));
        if let Home::Resident(blocks) = &self.blocks
            && !is_on(&self.anchor, &blocks.device())
        {
            let moved = self.moved(blocks);
            visitor.store(&mut self.blocks, moved.map(Home::Resident));
        }
    }
}

impl std::fmt::Debug for Packed {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Format {
            dtype,
            rows,
            columns,
            ..
        } = self.format;
        write!(
            f,
            "{dtype:?}[{rows}, {columns}; {:?}]",
            self.device().location()
        )
    }
}
