//! The `plan` command.

mod described;
mod format;
mod joins;
mod manifest_values;
mod model;
mod order;
mod python;
mod request;
mod sizes;
mod snapshots;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use shardable_planner::PlanError;

use self::request::Request;
use crate::terminal;
use crate::terminal::print;

/// The arguments of `plan`.
#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    request: Box<Request>,
    /// Write the plan to this file instead of the terminal
    #[arg(long, short, value_name = "FILE", conflicts_with_all = ["check", "update"])]
    output: Option<PathBuf>,
    /// Compare the deployments listed in Cargo.toml with their snapshots
    #[arg(long, conflicts_with_all = ["Request", "update"], help_heading = "Snapshots")]
    check: bool,
    /// Rewrite the snapshots of the deployments listed in Cargo.toml
    #[arg(long, conflicts_with = "Request", help_heading = "Snapshots")]
    update: bool,
    /// The Cargo.toml that lists the deployments
    #[arg(
        long,
        value_name = "PATH",
        conflicts_with = "Request",
        help_heading = "Snapshots"
    )]
    manifest_path: Option<PathBuf>,
}

/// Runs the command.
pub fn run(args: Args) -> Result<ExitCode> {
    if args.check || args.update {
        return snapshots::run(args.manifest_path.as_deref(), args.update);
    }
    let mut remarks = Vec::new();
    let output = match args.request.answer(None, &mut remarks) {
        Err(error) if is_no_fit(&error) => {
            terminal::report(&error);
            None
        }
        other => Some(other?),
    };
    for remark in &remarks {
        eprintln!("note: {remark}");
    }
    match (output, args.output) {
        (None, _) => return Ok(ExitCode::FAILURE),
        (Some(output), Some(path)) => shardable_checkpoint::write_atomic(&path, output)?,
        (Some(output), None) => print(&output)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn is_no_fit(error: &anyhow::Error) -> bool {
    let error = error.downcast_ref::<PlanError>();
    error.is_some_and(|error| error.shortfall().is_some())
}
