//! A CUDA driver, cuBLAS and cuRAND that keep accounts, and that compute on the CPU if asked to.
//!
//! `api` holds the exported functions. Each takes the one lock, checks its arguments against the
//! `Machine`, and is complete when it returns. `kernels` holds the arithmetic, and `time` says how long
//! hardware would have taken.

mod api;
mod kernels;
mod machine;
mod memory;
mod order;
mod pinned;
mod pool;
#[path = "../src/protocol.rs"]
mod protocol;
mod ptx;
#[allow(dead_code, reason = "the library uses the rest of this shared file")]
#[path = "../src/report.rs"]
mod report;
mod session;
#[allow(dead_code, reason = "the library uses the rest of this shared file")]
#[path = "../src/setup.rs"]
mod setup;
mod status;
mod time;
mod trap;
