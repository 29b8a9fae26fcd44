//! `--fix` and `--diff`.

mod manifest;
mod suggest;
pub mod summary;
pub mod vcs;
mod vendored;

use std::path::Path;
use std::process::ExitCode;

use shardable_analyzer::lints::{self, Level};
use shardable_analyzer::{Fix, FixOptions, FixedModel, Note};
use similar::{Algorithm, TextDiff};

use crate::levels::Levels;
use crate::progress::with_progress;
use crate::selection::Selected;
use crate::terminal::{print, printable};
use crate::write::{self, Edit};

/// The flags of the fix.
#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Fixing", group = clap::ArgGroup::new("fixing").args(["fix", "diff"]).multiple(true))]
#[command(mut_group("allow", |group| group.requires("fixing")))]
pub struct Args {
    /// Write the derives, declarations and bridges that the models need, then lint
    #[arg(long)]
    fix: bool,
    /// Print what --fix would change, and write nothing
    #[arg(long, conflicts_with = "format")]
    diff: bool,
    /// Also put shardable::nn::Linear, which 8-bit and LoRA need, in the place of candle-nn's
    #[arg(long, requires = "fixing")]
    linear_layers: bool,
    #[command(flatten)]
    allow: vcs::Allow,
}

/// What is left to do after the fix.
pub enum Next {
    /// Lint the code as it is now. The run fails anyway if the fix `left_work` for the author.
    Lint {
        left_work: bool,
        models: Vec<FixedModel>,
    },
    Exit(ExitCode),
}

/// Fixes the selected code, or previews that, if the flags ask for either.
pub fn run(args: &Args, selected: &Selected, levels: &Levels) -> anyhow::Result<Next> {
    if !args.fix && !args.diff {
        return Ok(Next::Lint {
            left_work: false,
            models: Vec::new(),
        });
    }
    let python = selected.python();
    let fix = match &python {
        Some(python) => with_progress("Fixing", || python.fix()),
        None => of_rust(args, selected, levels)?,
    };
    if args.diff {
        let diffs = fix
            .changes
            .iter()
            .map(|change| diff(&change.path, &change.before, &change.after));
        print(&diffs.collect::<String>())?;
    } else {
        vcs::check(&args.allow, fix.changes.iter().map(|change| &*change.path))?;
        write::all(&fix.changes.iter().map(Edit::from).collect::<Vec<_>>())?;
    }
    let verb = if args.diff { "Would fix" } else { "Fixed" };
    for change in &fix.changes {
        eprintln!("{verb:>12} {}", printable(&change.path.to_string_lossy()));
    }
    fix.notes.iter().for_each(explain);
    if python.is_none() {
        suggest::adoption(selected, &fix);
        manifest::advise(selected, &fix.changes);
    }
    let left_work = fix.notes.iter().any(|note| note.needs_action);
    Ok(match args.diff {
        true => {
            summary::print(&fix.models);
            if python.is_none() && fix.models.is_empty() && fix.changes.is_empty() {
                summary::note_no_model();
            }
            Next::Exit(u8::from(!fix.changes.is_empty() || left_work).into())
        }
        false => Next::Lint {
            left_work,
            models: fix.models,
        },
    })
}

fn of_rust(args: &Args, selected: &Selected, levels: &Levels) -> anyhow::Result<Fix> {
    let options = options(selected, levels).linear_layers(args.linear_layers);
    let mut fix = with_progress("Fixing", || selected.project.fix(&options))?;
    vendored::leave_out(&mut fix);
    match manifest::check_candle(selected, &fix.changes) {
        Err(error) if args.diff => eprintln!("warning: {error:#}"),
        checked => checked?,
    }
    Ok(fix)
}

/// The settings of the package that the first selected file is in.
fn options(selected: &Selected, levels: &Levels) -> FixOptions {
    let Some(first) = selected.project.reported().next() else {
        return FixOptions::default();
    };
    let edition = manifest::package_of(selected, first)
        .and_then(|package| package.edition.as_str().parse().ok());
    let allowed = lints::ALL
        .into_iter()
        .filter(|lint| levels.level(lint, first) == Level::Allow);
    allowed.fold(
        FixOptions::default().edition(edition.unwrap_or(2024)),
        |options, lint| options.ignore(lint.name),
    )
}

/// A unified diff of one file.
pub fn diff(path: &Path, before: &str, after: &str) -> String {
    let path = printable(&path.to_string_lossy());
    // The default takes time in the square of the number of edits.
    let lines = TextDiff::configure()
        .algorithm(Algorithm::Patience)
        .diff_lines(before, after);
    lines.unified_diff().header(&path, &path).to_string()
}

/// Prints a note of the fix.
pub fn explain(note: &Note) {
    let path = printable(&note.path.to_string_lossy());
    eprintln!("note: {path}:{}: {}", note.line, printable(&note.message));
}
