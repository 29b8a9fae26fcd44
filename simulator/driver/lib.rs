//! A CUDA driver, cuBLAS and cuRAND that keep accounts and compute nothing.
//!
//! `api` holds the exported functions. Each takes the one lock, checks its arguments against the
//! `Machine`, and is complete when it returns.

mod api;
mod copy_kernels;
mod machine;
mod memory;
mod order;
#[path = "../src/protocol.rs"]
mod protocol;
mod ptx;
#[allow(dead_code, reason = "the library uses the rest of this shared file")]
#[path = "../src/report.rs"]
mod report;
mod status;
