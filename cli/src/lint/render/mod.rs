//! The formats of the lint's findings.

mod github;
mod human;
mod json;
mod lines;
pub mod rustc;
mod sarif;
mod statistics;
mod summary;

use std::io::IsTerminal;

use shardable_analyzer::Analysis;
use shardable_analyzer::lints::Level;
use shardable_analyzer::report::{Finding, Location};

use crate::paths::{canonical, relative, repository_of};

pub use human::diagnostics;
pub use json::finding as json_finding;
pub use summary::note_if_no_model;

/// How findings are printed.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Format {
    /// Annotated source
    Human,
    /// One JSON object
    Json,
    /// Annotations for GitHub Actions
    Github,
    /// SARIF 2.1.0, for code scanning
    Sarif,
}

/// When to use colour.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Color {
    Auto,
    Always,
    Never,
}

impl Color {
    fn is_on(self) -> bool {
        match self {
            Self::Auto => {
                std::io::stdout().is_terminal()
                    && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
            }
            Self::Always => true,
            Self::Never => false,
        }
    }
}

/// A finding at its configured level.
pub struct Leveled<'a> {
    /// The analysis that made it, whose files its locations are in.
    pub analysis: &'a Analysis,
    pub finding: &'a Finding,
    pub level: Level,
}

impl Leveled<'_> {
    fn severity(&self) -> &'static str {
        if self.level == Level::Deny {
            "error"
        } else {
            "warning"
        }
    }

    /// The failing cut and the fix, as lines of plain text.
    fn advice(&self) -> String {
        let cut = self
            .finding
            .cut
            .iter()
            .map(|cut| format!("it fails with {cut}\n"));
        cut.chain([self.finding.help.clone()]).collect()
    }
}

/// A location as people and other tools count: lines and characters from 1, with the end exclusive.
#[derive(serde::Serialize)]
pub struct Region {
    pub file: String,
    pub line: usize,
    pub column: usize,
    pub end_line: usize,
    pub end_column: usize,
}

impl Region {
    /// The same, with the path from the root of the file's repository, by which a code host knows it.
    fn in_repository(analysis: &Analysis, location: Location) -> Self {
        let path = std::path::absolute(&analysis.files[location.file].path).unwrap_or_default();
        let path = canonical(&path);
        let region = Self::of(analysis, location);
        match repository_of(&path) {
            Some(root) => Self {
                file: relative(&path, root),
                ..region
            },
            None => region,
        }
    }

    pub fn of(analysis: &Analysis, location: Location) -> Self {
        let file = &analysis.files[location.file];
        let ((line, column), (end_line, end_column)) =
            (file.position(location.start), file.position(location.end));
        let path = file
            .path
            .to_string_lossy()
            .replace(std::path::MAIN_SEPARATOR, "/");
        Self {
            file: path,
            line,
            column,
            end_line,
            end_column,
        }
    }
}

/// The whole output of a run.
pub fn render(format: Format, analyses: &[Analysis], findings: &[Leveled], color: Color) -> String {
    match format {
        Format::Human => diagnostics(findings, color) + &summary::summary(analyses, findings),
        Format::Json => format!("{:#}\n", json::render(findings)),
        Format::Github => github::render(findings),
        Format::Sarif => format!("{:#}\n", sarif::render(findings)),
    }
}

/// The output of a run with `--statistics`.
pub fn statistics(format: Format, analyses: &[Analysis], findings: &[Leveled]) -> String {
    match format {
        Format::Json => format!("{:#}\n", statistics::json(findings)),
        _ => statistics::human(findings) + &summary::summary(analyses, findings),
    }
}
