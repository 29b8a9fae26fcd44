//! The elements of tensors: which types are plain bytes, and the memory that they take.

use candle_core::backend::BackendDevice;
use candle_core::cpu_backend::CpuDevice;
use candle_core::{DType, Device, Error, Result, Shape, Storage, Tensor};

/// Expands once for each element type that is plain bytes, as a `match` on an enum with candle's variant names.
macro_rules! with_plain {
    ($value:expr, $kind:ident($data:pat) => $body:expr) => {
        match $value {
            $kind::U8($data) => Ok($body),
            $kind::U32($data) => Ok($body),
            $kind::I16($data) => Ok($body),
            $kind::I32($data) => Ok($body),
            $kind::I64($data) => Ok($body),
            $kind::BF16($data) => Ok($body),
            $kind::F16($data) => Ok($body),
            $kind::F32($data) => Ok($body),
            $kind::F64($data) => Ok($body),
            _ => Err($crate::elements::not_plain()),
        }
    };
}
pub(crate) use with_plain;

/// Whether tensors of this type can be filled in place.
pub(crate) fn is_plain(dtype: DType) -> bool {
    dtype.is_int() || dtype.size_in_bytes() > 1
}

pub(crate) fn not_plain() -> Error {
    Error::Msg("floats of 8 bits or fewer cannot be written in place: choose a wider dtype".into())
}

/// The bytes of a tensor's own elements. The storage behind a view may be larger or smaller.
pub(crate) fn size_in_bytes(tensor: &Tensor) -> u64 {
    (tensor.elem_count() * tensor.dtype().size_in_bytes()) as u64
}

/// A storage of zeros that no tensor has yet.
pub(crate) fn zeroed_storage(shape: &Shape, dtype: DType, device: &Device) -> Result<Storage> {
    Ok(match device {
        Device::Cpu => Storage::Cpu(CpuDevice.zeros_impl(shape, dtype)?),
        Device::Cuda(gpu) => Storage::Cuda(gpu.zeros_impl(shape, dtype)?),
        Device::Metal(gpu) => Storage::Metal(gpu.zeros_impl(shape, dtype)?),
    })
}
