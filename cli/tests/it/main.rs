//! The `cargo shard-lint` binary, run as users run it.

mod fix;
mod plan;
mod reference_models;
mod simulate;
