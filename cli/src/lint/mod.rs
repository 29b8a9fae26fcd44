//! The `lint` command.

use std::process::ExitCode;

/// The arguments of `lint`.
#[derive(clap::Args)]
#[group(skip)]
pub struct Args {}

/// Runs the command.
pub fn run(_args: Args) -> anyhow::Result<ExitCode> {
    anyhow::bail!("`lint` is not implemented")
}
