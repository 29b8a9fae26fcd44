//! Tries a known product on a GPU, since kernels that were built for another do nothing and report nothing.

use candle_core::quantized::{GgmlDType, QMatMul, QTensor};
use candle_core::{Device, Module, Tensor};
use shardable_planner::Place;

use super::{driver, with_scratch};
use crate::error::{Error, Result};

const ROWS: usize = 2;
const COLUMNS: usize = 256;

/// Refuses a GPU on which candle's kernels fail, or its quantized ones if the model needs those.
pub(crate) fn try_kernels(place: Place, device: &Device, needs_quantized: bool) -> Result<()> {
    let refuse = |kernels: &str, fault: String| {
        Err(Error::refused(format!(
            "{place} cannot run the {kernels} that this program was built with: {fault}. Build it again with \
             `CUDA_COMPUTE_CAP` set to that GPU's compute capability, which `nvidia-smi --query-gpu=compute_cap \
             --format=csv` prints, as in 90 for 9.0; or leave the GPU out of `max_memory`"
        )))
    };
    let fault = |outcome: candle_core::Result<bool>| match outcome {
        Ok(true) => None,
        Ok(false) => Some("a known product came out wrong".to_owned()),
        Err(error) => Some(error.to_string()),
    };
    match is_right(device, |weight, input| {
        input.matmul(&weight.to_device(device)?.t()?)
    }) {
        // They compute only on request.
        Ok(false) if driver::is_virtual() => return Ok(()),
        outcome => fault(outcome).map_or(Ok(()), |fault| refuse("kernels", fault))?,
    }
    if !needs_quantized {
        return Ok(());
    }
    let quantized = is_right(device, |weight, input| {
        let weight =
            QMatMul::from_qtensor(QTensor::quantize_onto(weight, GgmlDType::Q8_0, device)?)?;
        with_scratch(device, || weight.forward(input))
    });
    fault(quantized).map_or(Ok(()), |fault| refuse("quantized kernels", fault))
}

/// Whether rows of 1 and of 2, times an input of 0.5, give what they should.
fn is_right(
    device: &Device,
    multiply: impl FnOnce(&Tensor, &Tensor) -> candle_core::Result<Tensor>,
) -> candle_core::Result<bool> {
    let weight = Tensor::new(&[[1f32; COLUMNS], [2.; COLUMNS]], &Device::Cpu)?;
    let input = (Tensor::new(&[[1f32; COLUMNS]], device)? * 0.5)?;
    let product = multiply(&weight, &input)?.reshape(ROWS)?.to_vec1::<f32>()?;
    let expected = [0.5, 1.].map(|each| each * COLUMNS as f32);
    Ok(product
        .iter()
        .zip(expected)
        .all(|(got, expected)| (got - expected).abs() < 0.01 * expected))
}
