//! Helpers for the cross-crate tests.

pub mod golden;
pub mod gpus;
pub mod sparse;
pub mod timing;
pub mod toy;
