//! Cross-crate tests of placement, on virtual GPUs.

mod arguments;
mod constructors;
mod faults;
mod simulator;
mod state;
mod streaming;
