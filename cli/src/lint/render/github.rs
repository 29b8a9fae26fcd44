//! Findings as workflow commands of GitHub Actions.

use super::{Leveled, Region};

pub fn render(findings: &[Leveled]) -> String {
    let line = |shown: &Leveled| {
        let Region {
            file,
            line,
            column,
            end_line,
            end_column,
        } = Region::in_repository(shown.analysis, shown.finding.location);
        // GitHub takes columns only within one line.
        let columns = if line == end_line {
            format!(",col={column},endColumn={end_column}")
        } else {
            String::new()
        };
        let file = escape(&file).replace(':', "%3A").replace(',', "%2C");
        let message = escape(&format!("{}\n{}", shown.finding.message, shown.advice()));
        format!(
            "::{} file={file},line={line},endLine={end_line}{columns},title={}::{message}\n",
            shown.severity(),
            shown.finding.lint.name
        )
    };
    findings.iter().map(line).collect()
}

fn escape(text: &str) -> String {
    text.replace('%', "%25")
        .replace('\r', "%0D")
        .replace('\n', "%0A")
}
