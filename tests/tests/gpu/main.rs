//! Cross-crate tests of placement and of values, on virtual GPUs. A race fails any of them.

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
mod transfer;
mod workloads;
