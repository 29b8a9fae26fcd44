//! The `cargo shard-lint` command.

fn main() {}
