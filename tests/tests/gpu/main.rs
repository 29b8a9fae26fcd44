//! Cross-crate tests of placement and of values, on virtual GPUs. A race fails any of them.

mod arguments;
mod constructors;
mod contract;
mod faults;
mod fixed;
mod gguf;
mod gptq_llama;
mod hidden;
mod inference;
mod lending;
mod models;
mod offloaded;
mod opaque;
mod prefetch;
mod quantized;
mod several;
mod simulator;
mod state;
mod stored;
mod streaming;
mod stress;
mod threads;
mod transfer;
mod workloads;
