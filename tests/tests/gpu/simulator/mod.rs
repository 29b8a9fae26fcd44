//! The virtual GPUs themselves, under unmodified candle.

mod accounts;
mod clock;
mod hardware;
mod kernels;
mod misuse;
mod quantized_kernels;
mod races;

use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{DType, Device, Result, Tensor};

fn bytes(count: u64, device: &Device) -> Result<Tensor> {
    Tensor::zeros(count as usize, DType::U8, device)
}

fn quantized(dtype: GgmlDType, device: &Device) -> Result<QTensor> {
    let weight = Tensor::ones((64, 256), DType::F32, &Device::Cpu)?;
    QTensor::quantize_onto(&weight, dtype, device)
}
