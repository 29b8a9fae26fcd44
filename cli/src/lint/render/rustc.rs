//! Findings in the forms of cargo's `--message-format`, which editors read.

use cargo_metadata::Metadata;
use serde_json::{Value, json};
use shardable_analyzer::Analysis;
use shardable_analyzer::report::Location;

use super::{Leveled, Region};
use crate::terminal::printable;

/// The forms.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum MessageFormat {
    /// Annotated source
    Human,
    /// One line for each finding
    Short,
    /// One of cargo's JSON messages for each finding
    #[value(
        alias = "json-diagnostic-rendered-ansi",
        alias = "json-diagnostic-short"
    )]
    Json,
}

/// The line of one finding.
pub fn short(shown: &Leveled) -> String {
    let (
        Region {
            file, line, column, ..
        },
        finding,
    ) = (
        Region::of(shown.analysis, shown.finding.location),
        shown.finding,
    );
    printable(&format!(
        "{file}:{line}:{column}: {}[{}]: {}",
        shown.severity(),
        finding.lint.name,
        finding.message
    )) + "\n"
}

pub fn json(findings: &[Leveled], workspaces: &[Metadata], success: bool) -> String {
    let messages = findings.iter().map(|shown| message(shown, workspaces));
    let last = json!({ "reason": "build-finished", "success": success });
    messages
        .chain([last])
        .map(|message| format!("{message}\n"))
        .collect()
}

fn message(shown: &Leveled, workspaces: &[Metadata]) -> Value {
    let (analysis, finding) = (shown.analysis, shown.finding);
    let related = finding
        .related
        .iter()
        .map(|(location, label)| span(analysis, *location, label, false));
    let spans: Vec<_> = [span(analysis, finding.location, &finding.label, true)]
        .into_iter()
        .chain(related)
        .collect();
    let child = |level: &str, text: &str| {
        json!({ "message": text, "code": null, "level": level, "spans": [],
            "children": [], "rendered": null })
    };
    let cut = finding
        .cut
        .iter()
        .map(|cut| child("note", &format!("it fails with {cut}")));

    // The package is the innermost one that holds the file. Loose files have none.
    let path = std::path::absolute(&analysis.files[finding.location.file].path).unwrap_or_default();
    let packages = workspaces.iter().flat_map(|workspace| &workspace.packages);
    let holding =
        packages.filter(|package| path.starts_with(package.manifest_path.with_file_name("")));
    let package = holding.max_by_key(|package| package.manifest_path.as_str().len());
    let target = package.and_then(|package| {
        package
            .targets
            .iter()
            .find(|target| target.src_path == path)
            .or(package.targets.first())
    });
    let loose = json!({ "name": "files", "kind": ["lib"], "crate_types": ["lib"], "src_path": path.to_string_lossy() });
    json!({
        "reason": "compiler-message",
        "package_id": package.map_or("", |package| &package.id.repr),
        "manifest_path": package.map(|package| &package.manifest_path),
        "target": target.map_or(loose, |target| json!(target)),
        "message": {
            "$message_type": "diagnostic",
            "message": finding.message,
            "code": { "code": format!("shard_lint::{}", finding.lint.name), "explanation": null },
            "level": shown.severity(),
            "spans": spans,
            "children": cut.chain([child("help", &finding.help)]).collect::<Vec<_>>(),
            "rendered": short(shown),
        },
    })
}

/// Its path is absolute, since an editor resolves any other from the workspace's root.
fn span(analysis: &Analysis, location: Location, label: &str, is_primary: bool) -> Value {
    let (region, path) = (
        Region::of(analysis, location),
        &analysis.files[location.file].path,
    );
    json!({
        "file_name": std::path::absolute(path).as_deref().unwrap_or(path).to_string_lossy(),
        "byte_start": location.start,
        "byte_end": location.end,
        "line_start": region.line,
        "line_end": region.end_line,
        "column_start": region.column,
        "column_end": region.end_column,
        "is_primary": is_primary,
        "text": [],
        "label": label,
        "suggested_replacement": null,
        "suggestion_applicability": null,
        "expansion": null,
    })
}
