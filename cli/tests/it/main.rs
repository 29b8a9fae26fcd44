//! The `cargo shard-lint` binary, run as users run it.

mod plan;
mod simulate;
