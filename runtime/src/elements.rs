//! The element types that are plain bytes.

use candle_core::{DType, Error};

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
