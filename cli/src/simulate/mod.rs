//! The `simulate` command.

use std::process::ExitCode;

/// The arguments of `simulate`.
#[derive(clap::Args)]
#[group(skip)]
pub struct Args {}

/// Runs the command.
pub fn run(_args: Args) -> anyhow::Result<ExitCode> {
    anyhow::bail!("`simulate` is not implemented")
}
