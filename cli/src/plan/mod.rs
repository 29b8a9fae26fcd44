//! The `plan` command.

mod described;
mod format;
mod joins;
mod manifest_values;
mod model;
mod notes;
mod order;
mod python;
mod request;
mod sizes;
mod snapshots;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use shardable_planner::{DoesNotFit, PlanError};

use self::notes::Notes;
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
    /// With json, print one object that has the output or the error, and the notes, for a program to read
    #[arg(long, value_name = "FORMAT", conflicts_with_all = ["check", "update", "output"])]
    message_format: Option<MessageFormat>,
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

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum MessageFormat {
    Human,
    Json,
}

/// Runs the command.
pub fn run(args: Args) -> Result<ExitCode> {
    if args.check || args.update {
        return snapshots::run(args.manifest_path.as_deref(), args.update);
    }
    let mut notes = Notes::default();
    let answer = args.request.answer(None, &mut notes);
    if args.message_format == Some(MessageFormat::Json) {
        print(&format!("{}\n", notes.to_json(&answer)))?;
        return Ok(ExitCode::from(match &answer {
            Ok(_) => 0,
            Err(error) if is_no_fit(error) => 1,
            Err(_) => 2,
        }));
    }
    let output = match answer {
        Err(error) if is_no_fit(&error) => {
            terminal::report(&error);
            None
        }
        other => Some(other?),
    };
    notes.print();
    match (output, args.output) {
        (None, _) => return Ok(ExitCode::FAILURE),
        (Some(output), Some(path)) => shardable_checkpoint::write_atomic(&path, output)?,
        (Some(output), None) => print(&output)?,
    }
    Ok(ExitCode::SUCCESS)
}

fn does_not_fit(error: &anyhow::Error) -> Option<&DoesNotFit> {
    error.downcast_ref::<PlanError>()?.does_not_fit()
}

fn is_no_fit(error: &anyhow::Error) -> bool {
    does_not_fit(error).is_some()
}
