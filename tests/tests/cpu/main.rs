//! Cross-crate tests of values, on the CPU.
mod blocks;
mod compile_errors;
mod drop_ins;
mod expansion;
mod fixed;
mod fp8;
mod gguf;
mod gptq;
mod int8;
mod loader;
mod lora;
mod models;
mod offload;
mod own_errors;
mod plans;
mod recompute;
mod saving;
