//! The `cargo shard-lint` binary, run as users run it.

mod adopt;
mod candle;
mod corpus;
mod corpus_path;
mod fix;
mod init;
mod lint;
mod optional;
mod plan;
mod pytorch;
mod reference_models;
mod sandbox;
mod simulate;
mod stored;
mod terminal;
