//! The `cargo shard-lint` binary, run as users run it.

mod corpus;
mod corpus_path;
mod fix;
mod lint;
mod plan;
mod reference_models;
mod simulate;
