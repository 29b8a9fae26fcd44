//! A weight in one of candle's block formats.

use std::borrow::Cow;
use std::sync::{Arc, Mutex, Weak};

use candle_core::quantized::{GgmlDType, QStorage, QTensor};
use candle_core::{DType, Device, Error, IndexOp, Result, Tensor};
use shardable_planner::Place;

use super::Blocks;
use super::product;
use crate::hardware::with_scratch;
use crate::sync::lock;
use crate::transfer::is_on;
use crate::visit::Visitor;

/// The weights that share a scale, in each format used here.
pub(super) const BLOCK: usize = 32;
/// candle allocates this many weights beyond the end of each quantized tensor on a GPU.
const GPU_PADDING: usize = 512;

/// How a `rows × columns` weight is stored: row by row, each padded with zeros to whole blocks.
#[derive(Clone, Copy, Debug)]
pub(super) struct Format {
    pub dtype: GgmlDType,
    pub rows: usize,
    pub columns: usize,
}

impl Format {
    pub fn padded_columns(&self) -> usize {
        // candle's Q4_1 product takes blocks in pairs.
        let blocks = if self.dtype == GgmlDType::Q4_1 { 2 } else { 1 };
        self.columns.next_multiple_of(blocks * BLOCK)
    }

    pub fn row_bytes(&self) -> usize {
        self.padded_columns() / BLOCK * self.dtype.type_size()
    }

    pub fn bytes(&self) -> usize {
        self.rows * self.row_bytes()
    }

    /// What the weight takes on a GPU, with the byte of its anchor.
    pub fn planned_bytes(&self) -> u64 {
        (self.bytes() + GPU_PADDING / BLOCK * self.dtype.type_size() + 1) as u64
    }

    fn upload(&self, blocks: &[u8], device: &Device) -> Result<Arc<QTensor>> {
        let storage = QStorage::from_data(Cow::Borrowed(blocks), device, self.dtype)?;
        Ok(Arc::new(QTensor::new(
            storage,
            (self.rows, self.padded_columns()),
        )?))
    }
}

#[derive(Clone)]
enum Home {
    /// In a dry run: the stand-ins for the layer's other stored tensors.
    Planned(Vec<Tensor>),
    Resident(Arc<QTensor>),
    /// Offloaded to the host, and uploaded for each call.
    Host(Arc<Vec<u8>>),
    /// Offloaded to disk, and packed again for each call.
    Disk(Arc<Blocks>),
}

#[derive(Clone)]
pub(crate) struct Packed {
    pub(super) format: Format,
    /// The model's type, in which the weight is handed out.
    dtype: DType,
    /// One byte on the layer's device. The runtime knows and moves a layer by its tensors, and a
    /// `QTensor` is not one: the blocks follow this.
    anchor: Tensor,
    /// Under act-order, the input that each column multiplies.
    order: Option<Tensor>,
    blocks: Home,
    copies: Arc<Mutex<Vec<Weak<QTensor>>>>,
}

impl Packed {
    /// `weight` and `others` stand in for the stored tensors.
    pub fn planned(source: &Blocks, dtype: DType, weight: Tensor, others: Vec<Tensor>) -> Self {
        let format = source.format;
        Self {
            format,
            dtype,
            anchor: weight,
            order: None,
            blocks: Home::Planned(others),
            copies: Arc::default(),
        }
    }

    /// Reads a weight that runs on `device` and is kept at `stored` if that is elsewhere.
    pub fn read(
        source: Blocks,
        dtype: DType,
        device: &Device,
        stored: Option<Place>,
    ) -> Result<Self> {
        let format = source.format;
        let order = source
            .order()?
            .map(|order| Tensor::new(order, device))
            .transpose()?;
        let blocks = match stored {
            Some(Place::Disk) => Home::Disk(Arc::new(source)),
            Some(_) => Home::Host(Arc::new(source.blocks()?)),
            None => Home::Resident(format.upload(&source.blocks()?, device)?),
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

    /// The blocks on the layer's device. A dry run has none.
    fn on_device(&self) -> Result<Option<Arc<QTensor>>> {
        Ok(Some(match &self.blocks {
            Home::Planned(_) => return Ok(None),
            Home::Resident(blocks) => blocks.clone(),
            Home::Host(blocks) => self.format.upload(blocks, self.device())?,
            Home::Disk(source) => self.format.upload(&source.blocks()?, self.device())?,
        }))
    }

    /// The product with a contiguous matrix of the weight's width.
    pub(super) fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let (lhs, rhs) = (input.device().location(), self.device().location());
        if lhs != rhs {
            // candle's quantized kernels would read the other GPU's memory unchecked.
            return Err(Error::DeviceMismatchBinaryOp {
                lhs,
                rhs,
                op: "quantized-linear",
            }
            .bt());
        }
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
        with_scratch(self.device(), || {
            product::quantized(&cast, blocks, self.order.as_ref())
        })?
        .to_dtype(input.dtype())
    }

    pub(super) fn dequantize(&self) -> Result<Tensor> {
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
        let copy = self.format.upload(&blocks.data()?, self.device())?;
        copies.extend([blocks, &copy].map(Arc::downgrade));
        Ok(copy)
    }

    pub(super) fn visit(&self, visitor: &mut dyn Visitor) {
        let others = if let Home::Planned(others) = &self.blocks {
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

    pub(super) fn visit_mut(&mut self, visitor: &mut dyn Visitor) {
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
        } = self.format;
        write!(
            f,
            "{dtype:?}[{rows}, {columns}; {:?}]",
            self.device().location()
        )
    }
}
