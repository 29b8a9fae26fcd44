//! The lint itself: `cargo shard-lint` with no subcommand.

mod baseline;
pub mod render;

use std::process::ExitCode;

use shardable_analyzer::lints::Level;
use shardable_analyzer::report::Finding;

use crate::fix::{self, Next};
use crate::levels::Levels;
use crate::progress::with_progress;
use crate::selection::{Selected, Selection};
use crate::terminal::print;
use render::rustc::{self, MessageFormat};
use render::{Color, Format, Leveled};

/// The arguments of the lint.
#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// How to print the findings
    #[arg(long, value_enum, default_value_t = Format::Human)]
    format: Format,
    /// Print them as cargo does instead, for editors
    #[arg(long, value_enum, value_name = "FORMAT", conflicts_with_all = ["format", "diff"])]
    message_format: Option<MessageFormat>,
    /// Fail on warnings too
    #[arg(long)]
    deny_warnings: bool,
    /// When to use colour
    #[arg(long, value_enum, value_name = "WHEN", env = "CARGO_TERM_COLOR", default_value_t = Color::Auto)]
    color: Color,
    #[command(flatten)]
    baseline: baseline::Args,
    #[command(flatten)]
    fix: fix::Args,
}

/// Lints the selected code.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let selected = args.selection.resolve(true)?;
    let levels = Levels::of(selected.workspaces.iter())?.with_pyprojects(&selected.python_files)?;
    let (left_work, models) = match fix::run(&args.fix, &selected, &levels)? {
        Next::Lint { left_work, models } => (left_work, models),
        Next::Exit(code) => return Ok(code),
    };
    let code = report(&selected, &levels, &args)?;
    fix::summary::print(&models);
    Ok(if left_work { ExitCode::FAILURE } else { code })
}

/// Prints the findings at their configured levels, and gives the exit code that they call for.
fn report(selected: &Selected, levels: &Levels, args: &Args) -> anyhow::Result<ExitCode> {
    let analysis = &with_progress("Linting", || selected.lint());
    let level_of =
        |finding: &Finding| levels.level(finding.lint, &analysis.files[finding.location.file].path);
    let mut findings = analysis
        .findings
        .iter()
        .filter(|it| level_of(it) != Level::Allow)
        .collect();
    args.baseline.apply(analysis, &mut findings)?;
    let leveled = findings.into_iter().map(|finding| match level_of(finding) {
        Level::Warn if args.deny_warnings => Leveled {
            finding,
            level: Level::Deny,
        },
        level => Leveled { finding, level },
    });
    let shown: Vec<_> = leveled.collect();
    let fails = shown.iter().any(|shown| shown.level == Level::Deny);
    print(&match args.message_format {
        Some(MessageFormat::Json) => rustc::json(analysis, &shown, &selected.workspaces, !fails),
        Some(MessageFormat::Short) => shown
            .iter()
            .map(|shown| rustc::short(analysis, shown))
            .collect(),
        Some(MessageFormat::Human) | None => {
            render::render(args.format, analysis, &shown, args.color)
        }
    })?;
    render::note_if_no_model(analysis);
    Ok(ExitCode::from(u8::from(fails)))
}
