//! Cross-crate tests of values, on the CPU.
mod loader;
mod models;
mod offload;
