//! The `cargo shard-lint` command.
//!
//! It exits with 0 when clean, 1 for findings or a model that does not fit, and 2 when it could
//! not run. A subcommand reports the last of these by returning an error.

// It comes first, so that its `eprintln!` replaces std's in the others.
#[macro_use]
mod terminal;

mod adopt;
mod cargo;
mod explain;
mod fix;
mod infer;
mod init;
mod levels;
mod lint;
mod paths;
mod plan;
mod progress;
mod pyproject;
mod python_environment;
mod selection;
mod simulate;
mod write;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

/// Check that no placement of a candle or PyTorch model can cause a device mismatch.
#[derive(Parser)]
#[command(
    name = "cargo-shard-lint",
    bin_name = command_name(),
    version,
    args_conflicts_with_subcommands = true,
    styles = clap_cargo::style::CLAP_STYLING
)]
struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    lint: lint::Args,
}

#[derive(Subcommand)]
enum Command {
    /// Add the shardable dependency, a first deployment and a CI workflow
    Init(init::Args),
    /// Copy a dependency into the workspace, patch it in and fix its models
    Adopt(adopt::Args),
    /// Infer each model's no-split modules and the bridges that it needs
    Infer(Box<infer::Args>),
    /// Explain a lint, or list them
    Explain(explain::Args),
    /// Plan the placement of a checkpoint
    Plan(plan::Args),
    /// Run a cargo command on virtual GPUs
    Simulate(simulate::Args),
}

/// What the user types to run this program.
fn command_name() -> &'static str {
    match std::env::var_os("SHARD_LINT_FROM_WHEEL") {
        Some(_) => "shard-lint",
        None => "cargo shard-lint",
    }
}

/// Whether cargo runs this program as its subcommand.
fn is_run_by_cargo() -> bool {
    (std::env::args_os().nth(1)).is_some_and(|first| first == "shard-lint")
}

/// The process's arguments, less the subcommand name that cargo puts first.
fn arguments() -> Vec<OsString> {
    let mut arguments: Vec<_> = std::env::args_os().collect();
    if is_run_by_cargo() {
        arguments.remove(1);
    }
    arguments
}

/// Parses the arguments, or exits. clap quotes a wrong one as it is, so its error is made of an escaped copy.
fn parse(arguments: &[OsString]) -> Cli {
    Cli::try_parse_from(arguments).unwrap_or_else(|error| {
        let escaped = (arguments.iter()).map(|text| terminal::printable(&text.to_string_lossy()));
        Cli::try_parse_from(escaped).err().unwrap_or(error).exit()
    })
}

fn main() -> ExitCode {
    let cli = parse(&arguments());
    let outcome = match cli.command {
        None => lint::run(cli.lint),
        Some(Command::Init(args)) => init::run(args),
        Some(Command::Adopt(args)) => adopt::run(args),
        Some(Command::Infer(args)) => infer::run(*args),
        Some(Command::Explain(args)) => explain::run(args),
        Some(Command::Plan(args)) => plan::run(args),
        Some(Command::Simulate(args)) => simulate::run(args),
    };
    outcome.unwrap_or_else(|error| {
        terminal::report(&error);
        ExitCode::from(2)
    })
}
