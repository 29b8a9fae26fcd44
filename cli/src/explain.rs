//! `cargo shard-lint explain`, which also writes the manual's page on the lints.

use std::fmt::Write;
use std::process::ExitCode;

use anyhow::Context;
use shardable_analyzer::lints::{self, Lint};
use shardable_python::lints::named;

/// The arguments of `explain`.
#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// The lint to explain [default: list them all]
    lint: Option<String>,
    /// Explain every lint, as one Markdown page
    #[arg(long, conflicts_with = "lint")]
    all: bool,
}

/// Prints one explanation, all of them, or the list of lints.
pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut text = String::new();
    match args.lint {
        Some(name) => text = section(named(&name).with_context(|| no_such_lint(&name))?),
        None if args.all => {
            text += "# Lints\n\nThis page is written by `cargo shard-lint explain --all`. \
                [Checking a model](checking.md#configuration) says how to set a level or allow a finding.\n\
                The [glossary](glossary.md) has the words that this page uses.\n\n";
            text += "| lint | default | finds |\n|---|---|---|\n";
            for lint in all() {
                writeln!(
                    text,
                    "| [`{0}`](#{0}) | {1} | {2} |",
                    lint.name,
                    lint.level.name(),
                    lint.summary
                )?;
            }
            all().try_for_each(|lint| write!(text, "\n{}", section(lint)))?;
        }
        None => all().try_for_each(|lint| {
            writeln!(
                text,
                "{:<20} {:<5} {}",
                lint.name,
                lint.level.name(),
                lint.summary
            )
        })?,
    }
    crate::terminal::print(&text)?;
    Ok(ExitCode::SUCCESS)
}

fn section(lint: &Lint) -> String {
    format!(
        "## {}\n\n{} Default level: {}.\n\n{}",
        lint.name,
        lint.summary,
        lint.level.name(),
        lint.explanation
    )
}

/// The error for a name that is not a lint's.
pub fn no_such_lint(name: &str) -> String {
    format!(
        "there is no lint named `{}`; the lints are {}",
        name.escape_debug(),
        all().map(|lint| lint.name).collect::<Vec<_>>().join(", ")
    )
}

/// The lints of both languages.
pub fn all() -> impl Iterator<Item = &'static Lint> {
    lints::ALL.into_iter().chain(shardable_python::lints::ALL)
}
