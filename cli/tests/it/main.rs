//! The `cargo shard-lint` binary, run as users run it.

mod plan;
mod reference_models;
mod simulate;
