//! Quantizes a dense weight to 8 bits as it is read.

use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{DType, Device, Result, Tensor, bail};
use rayon::prelude::*;

use super::options::{is_in, is_in_body};
use super::packed::Format;
use crate::weights::Elements;

/// Weights in one piece of work. Only pieces are ever widened to f32, never the whole tensor.
const PIECE: usize = 1 << 16;

/// Loads each [`Linear`](super::Linear) in 8 bits: 32 weights share one 16-bit scale.
///
/// By default the head keeps full precision, as does any other layer outside the model's numbered
/// stacks. So do layers that are trained or freshly initialised.
///
/// ```no_run
/// # use shardable::{Loader, nn::Int8};
/// let loader = Loader::open("model")?.quantize(Int8::new().keep(["lm_head", "layers.0"]));
/// # Ok::<(), shardable::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Int8 {
    pub(super) keep: Option<Vec<String>>,
}

impl Int8 {
    /// Quantizes the layers of the model's stacks.
    pub fn new() -> Self {
        Self::default()
    }

    /// Keeps exactly these modules in full precision, in place of the default. Each is a run of
    /// whole segments of a tensor's name, such as `lm_head`, `layers.0` or `mlp.down_proj`.
    #[must_use]
    pub fn keep(mut self, modules: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.keep
            .get_or_insert_default()
            .extend(modules.into_iter().map(Into::into));
        self
    }

    /// Whether to quantize the weight `name`, in a checkpoint of these tensors.
    pub(super) fn covers<'a>(&self, name: &str, names: impl Iterator<Item = &'a str>) -> bool {
        match &self.keep {
            Some(kept) => !kept.iter().any(|module| is_in(name, module)),
            None => is_in_body(name, names),
        }
    }
}

pub(super) fn format(rows: usize, columns: usize) -> Format {
    Format::padded(GgmlDType::Q8_0, rows, columns)
}

/// The blocks of a weight that has the shape of `format`.
pub(super) fn pack(name: &str, weight: Elements, format: Format) -> Result<Vec<u8>> {
    if !weight.dtype.is_float() {
        bail!(
            "`{name}` is stored as {:?}; only floating-point weights can be quantized",
            weight.dtype
        );
    }
    let rows = (PIECE / format.columns).max(1);
    let piece_bytes = rows * format.columns * weight.dtype.size_in_bytes();
    let zeros = vec![0; piece_bytes];
    let mut blocks = vec![0; format.bytes()];
    let pieces = weight
        .bytes
        .par_chunks(piece_bytes)
        .zip(blocks.par_chunks_mut(rows * format.row_bytes()));
    // Zeros pack to zeros, so the sparse checkpoints of a simulation cost no work and no memory.
    pieces
        .filter(|(piece, _)| **piece != zeros[..piece.len()])
        .try_for_each(|(piece, blocks)| {
            let shape = [blocks.len() / format.row_bytes(), format.columns];
            let dense = Tensor::from_raw_buffer(piece, weight.dtype, &shape, &Device::Cpu)?
                .to_dtype(DType::F32)?;
            let padded = dense.pad_with_zeros(1, 0, format.padded_columns - format.columns)?;
            blocks.copy_from_slice(&QTensor::quantize(&padded, format.dtype)?.data()?);
            Result::Ok(())
        })?;
    Ok(blocks)
}
