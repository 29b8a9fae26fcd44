//! Drop-ins for layers of candle-nn, with the same constructors.
//!
//! [`Linear`] is dense, 8-bit, GPTQ or GGUF, with or without a LoRA adapter, as the
//! [`Loader`](crate::Loader) and the checkpoint decide. [`GroupNorm`], [`LSTM`] and [`GRU`] show the
//! weights that candle-nn's hide, so they can be placed and offloaded on their own.

mod blocks;
mod context;
mod exposed;
mod gptq;
mod int8;
mod linear;
mod lora;
mod options;
mod packed;
mod product;

pub(crate) use self::blocks::Blocks;
pub(crate) use self::context::{Context, Stage};
pub use self::exposed::{GRU, GroupNorm, LSTM, group_norm, gru, lstm};
pub use self::int8::Int8;
pub use self::linear::{Linear, linear, linear_b, linear_no_bias};
pub use self::lora::Lora;
pub(crate) use self::options::Options;
pub(crate) use self::packed::{Packed, require_same_device};
