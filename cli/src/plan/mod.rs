//! The `plan` command.

use std::process::ExitCode;

/// The arguments of `plan`.
#[derive(clap::Args)]
#[group(skip)]
pub struct Args {}

/// Runs the command.
pub fn run(_args: Args) -> anyhow::Result<ExitCode> {
    anyhow::bail!("`plan` is not implemented")
}
