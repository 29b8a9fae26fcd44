//! Helpers for the cross-crate tests.

pub mod blocks;
pub mod exposed;
pub mod fixed;
pub mod gguf_writer;
pub mod golden;
pub mod gpus;
pub mod hub;
pub mod mixture;
pub mod modules;
pub mod packed;
pub mod quantized;
pub mod random_experts;
pub mod sparse;
pub mod speed;
pub mod timing;
pub mod toy;
pub mod training;
