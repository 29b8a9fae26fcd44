//! Models before and after `cargo shard-lint --fix`. The command's tests keep the two in step.
#![allow(
    missing_docs,
    clippy::type_complexity,
    reason = "they are written as a user's code is"
)]

#[rustfmt::skip]
#[path = "../data/fix/after/mod.rs"]
pub mod after;
#[rustfmt::skip]
#[path = "../data/fix/before/mod.rs"]
pub mod before;
