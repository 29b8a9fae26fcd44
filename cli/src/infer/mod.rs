//! The `infer` command.

use std::process::ExitCode;

/// The arguments of `infer`.
#[derive(clap::Args)]
#[group(skip)]
pub struct Args {}

/// Runs the command.
pub fn run(_args: Args) -> anyhow::Result<ExitCode> {
    anyhow::bail!("`infer` is not implemented")
}
