//! Cross-crate tests of placement, on virtual GPUs.

mod simulator;
