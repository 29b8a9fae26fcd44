//! Drop-ins for layers of candle-nn, with the same constructors.
//!
//! [`Linear`] is dense, 8-bit, GPTQ or GGUF, with or without a LoRA adapter, as the
//! [`Loader`](crate::Loader) and the checkpoint decide. [`GroupNorm`], [`LSTM`] and [`GRU`] show the
//! weights that candle-nn's hide, so they can be placed and offloaded on their own. [`Attention`] and
//! [`Linear::cross_entropy`] work in blocks, for training on long sequences.

mod attention;
mod blocks;
mod context;
mod exposed;
mod gptq;
mod int8;
mod linear;
mod lora;
mod loss;
mod moe;
mod options;
mod packed;
mod peft;
mod peft_names;
mod product;
mod tied;

pub use self::attention::Attention;
pub(crate) use self::blocks::Blocks;
pub(crate) use self::context::{Context, Stage};
pub use self::exposed::{GRU, GroupNorm, LSTM, group_norm, gru, lstm};
pub use self::int8::Int8;
pub use self::linear::{Linear, linear, linear_b, linear_no_bias};
pub use self::lora::Lora;
pub(crate) use self::moe::{has_fused_kernel, indexed_product};
pub use self::moe::{placed_moe_gemm, placed_moe_gemm_gguf};
pub(crate) use self::options::Options;
pub(crate) use self::packed::{Packed, require_same_device};
pub(crate) use self::peft::{PEFT_CONFIG, PEFT_WEIGHTS, adapters_in, peft_config};
pub(crate) use self::peft_names::{PeftNames, adapted_layer, module_of, names_in_file};
pub use self::tied::has_own_weight;

/// The scores, logits or widened inputs in one block of work. The planner's estimate counts on this size.
const BLOCK_ELEMENTS: usize = 1 << 25;

/// Splits `count` rows into blocks of at most `rows`, and of at least one. Gives each block's start and length.
fn row_blocks(count: usize, rows: usize) -> impl Iterator<Item = (usize, usize)> {
    let rows = rows.max(1);
    (0..count)
        .step_by(rows)
        .map(move |start| (start, rows.min(count - start)))
}
