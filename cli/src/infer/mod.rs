//! `cargo shard-lint infer`: each model's no-split modules, and the bridges that it needs.

mod human;
mod json;

use std::process::ExitCode;

use shardable_analyzer::Analysis;
use shardable_analyzer::lints::Level;
use shardable_analyzer::report::Join;

use crate::lint::render::{self, Color, Leveled};
use crate::selection::Selection;

/// The arguments of `infer`.
#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    #[command(flatten)]
    selection: Selection,
    /// How to print the result
    #[arg(long, value_enum, default_value_t = Format::Human)]
    format: Format,
    /// Say why the types of this name are whole, or may be split
    #[arg(long = "type", value_name = "NAME", conflicts_with = "format")]
    type_name: Option<String>,
    /// When to use colour
    #[arg(long, value_enum, value_name = "WHEN", env = "CARGO_TERM_COLOR", default_value_t = Color::Auto)]
    color: Color,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    /// Each model, with reasons
    Human,
    /// Every type and every model, as one JSON object
    Json,
}

/// Infers the selected code. Files that could not be analysed go to stderr, and make the exit code 1.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let selected = args.selection.resolve(false)?;
    let analyses = crate::progress::with_progress("Inferring", || selected.infer())?;
    let mut errors = Vec::new();
    for analysis in &analyses {
        errors.extend(analysis.findings.iter().map(|finding| Leveled {
            analysis,
            finding,
            level: Level::Deny,
        }));
    }
    eprint!("{}", render::diagnostics(&errors, args.color));
    crate::terminal::print(&match args.format {
        Format::Human if let Some(name) = &args.type_name => human::one_type(&analyses, name)?,
        Format::Human => human::render(&analyses),
        Format::Json => format!("{:#}\n", json::render(&analyses, &errors)),
    })?;
    if args.type_name.is_none() {
        render::note_if_no_model(&analyses);
    }
    Ok(ExitCode::from(u8::from(!errors.is_empty())))
}

/// The line of a join's operator or method.
fn line_of(analysis: &Analysis, join: &Join) -> usize {
    analysis.files[join.location.file].position(join.operator).0
}
