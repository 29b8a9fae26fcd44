//! The lint itself: `cargo shard-lint` with no subcommand.

mod baseline;
pub mod render;

use std::process::ExitCode;

use anyhow::ensure;
use shardable_analyzer::lints::Level;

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
    /// Print how many findings each lint has, and not the findings
    #[arg(long, conflicts_with_all = ["message_format", "diff"])]
    statistics: bool,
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
    ensure!(
        !args.statistics || matches!(args.format, Format::Human | Format::Json),
        "--statistics has the formats `human` and `json` only"
    );
    let selected = args.selection.resolve(true)?;
    let levels =
        Levels::of(selected.workspaces.iter())?.with_pyprojects(selected.python_paths())?;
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
    let analyses = &with_progress("Linting", || selected.lint())?;
    let mut shown = Vec::new();
    for analysis in analyses {
        for finding in &analysis.findings {
            let file = &analysis.files[finding.location.file].path;
            let level = match levels.level(finding.lint, file) {
                Level::Allow => continue,
                Level::Warn if args.deny_warnings => Level::Deny,
                level => level,
            };
            shown.push(Leveled {
                analysis,
                finding,
                level,
            });
        }
    }
    args.baseline.apply(analyses, &mut shown)?;
    let fails = shown.iter().any(|shown| shown.level == Level::Deny);
    print(&match args.message_format {
        Some(MessageFormat::Json) => rustc::json(&shown, &selected.workspaces, !fails),
        Some(MessageFormat::Short) => shown.iter().map(rustc::short).collect(),
        None if args.statistics => render::statistics(args.format, analyses, &shown),
        Some(MessageFormat::Human) | None => {
            render::render(args.format, analyses, &shown, args.color)
        }
    })?;
    render::note_if_no_model(analyses);
    if fails && !selected.classes.is_empty() {
        eprintln!("help: {}", fix::installed::ADVICE);
    }
    Ok(ExitCode::from(u8::from(fails)))
}
