//! Findings as annotated source, drawn by miette.

use std::collections::{BTreeMap, HashMap};
use std::fmt::Write;
use std::path::Path;
use std::sync::Arc;

use miette::{
    GraphicalReportHandler, GraphicalTheme, LabeledSpan, MietteDiagnostic, Report, Severity,
};
use shardable_analyzer::lints::Level;
use shardable_analyzer::report::Location;
use shardable_analyzer::{Analysis, SourceFile};

use super::lines::{Lines, mark_length};
use super::{Color, Leveled, Region};
use crate::terminal::printable;

/// Source is not shown around a line longer than this, in bytes.
const MAX_LINE: usize = 1_000;
/// A span of more lines than this is marked on its first line only.
const MAX_LINES: usize = 8;

/// After this many findings of one lint, each takes one line.
const MAX_IN_FULL: usize = 10;

/// Each finding, with the source that it points at.
pub fn diagnostics(findings: &[Leveled], color: Color) -> String {
    let theme = if color.is_on() {
        GraphicalTheme::unicode()
    } else {
        GraphicalTheme::unicode_nocolor()
    };
    let handler = GraphicalReportHandler::new_themed(theme)
        .with_wrap_lines(false)
        .with_links(false);
    let mut sources: HashMap<&Path, Arc<Lines>> = HashMap::new();
    let (mut out, mut brief, mut counts) = (
        String::new(),
        BTreeMap::<_, String>::new(),
        HashMap::<_, usize>::new(),
    );
    for shown in findings {
        let (analysis, finding) = (shown.analysis, shown.finding);
        let count = counts.entry(finding.lint.name).or_default();
        *count += 1;
        if *count > MAX_IN_FULL {
            let line = format!(
                "  {}: {}\n",
                place(analysis, finding.location),
                printable(&finding.message)
            );
            *brief
                .entry((shown.severity(), finding.lint.name))
                .or_default() += &line;
            continue;
        }
        let file = &analysis.files[finding.location.file];
        let mut marks: Vec<(Location, &str)> = Vec::new();
        let mut help = shown.advice();
        let all = [(finding.location, &finding.label)].into_iter().chain(
            finding
                .related
                .iter()
                .map(|(location, text)| (*location, text)),
        );
        for (location, text) in all {
            if location.file == finding.location.file && is_drawable(file, location) {
                marks.extend(
                    marks
                        .iter()
                        .all(|(marked, _)| *marked != location)
                        .then_some((location, text.as_str())),
                );
            } else if location != finding.location {
                let _ = write!(help, "\n{}: {text}", place(analysis, location));
            }
        }
        let labels = marks
            .into_iter()
            .map(|(location, text)| label(file, location, text, location == finding.location));
        let diagnostic = MietteDiagnostic::new(printable(&finding.message))
            .with_code(format!(
                "{}[{}]: {}",
                shown.severity(),
                finding.lint.name,
                place(analysis, finding.location)
            ))
            .with_severity(if shown.level == Level::Deny {
                Severity::Error
            } else {
                Severity::Warning
            })
            .with_help(help.lines().map(printable).collect::<Vec<_>>().join("\n"))
            .with_labels(labels);
        let source = sources
            .entry(&file.path)
            .or_insert_with(|| Arc::new(Lines::new(file)));
        let report = Report::new(diagnostic).with_source_code(source.clone());
        // Writing to a string cannot fail.
        let _ = handler.render_report(&mut out, report.as_ref());
        out.push('\n');
    }
    for ((severity, lint), lines) in brief {
        let _ = writeln!(
            out,
            "{severity}[{lint}]: {} more\n{lines}",
            lines.lines().count()
        );
    }
    out
}

fn place(analysis: &Analysis, location: Location) -> String {
    let region = Region::of(analysis, location);
    format!(
        "{}:{}:{}",
        printable(&region.file),
        region.line,
        region.column
    )
}

fn is_drawable(file: &SourceFile, location: Location) -> bool {
    let (Some(before), Some(after)) = (
        file.text.get(..location.start),
        file.text.get(location.start..),
    ) else {
        return false;
    };
    let mut around = before
        .rsplit('\n')
        .take(2)
        .chain(after.split('\n').take(MAX_LINES + 2));
    !file.text.is_empty() && around.all(|line| line.len() <= MAX_LINE)
}

fn label(file: &SourceFile, location: Location, text: &str, is_primary: bool) -> LabeledSpan {
    let code = file.at(location);
    let length = if code.lines().count() > MAX_LINES {
        code.lines().next().map_or(0, str::len)
    } else {
        code.len()
    };
    let (text, span) = (
        Some(printable(text)),
        (location.start.saturating_sub(mark_length(file)), length),
    );
    if is_primary {
        LabeledSpan::new_primary_with_span(text, span)
    } else {
        LabeledSpan::new_with_span(text, span)
    }
}
