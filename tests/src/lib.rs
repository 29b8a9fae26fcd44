//! Helpers for the cross-crate tests.

pub mod sparse;
