//! Cross-crate tests of values, on the CPU.
