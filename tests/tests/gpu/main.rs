//! Cross-crate tests of placement, on virtual GPUs.

mod arguments;
mod constructors;
mod faults;
mod fixed;
mod gptq_llama;
mod models;
mod quantized;
mod simulator;
mod state;
mod streaming;
mod workloads;
