//! Findings as JSON.

use serde_json::{Value, json};

use super::{Leveled, Region};

pub fn render(findings: &[Leveled]) -> Value {
    json!({ "format": 1, "findings": findings.iter().map(finding).collect::<Vec<_>>() })
}

/// One finding.
pub fn finding(shown: &Leveled) -> Value {
    let finding = shown.finding;
    let placed = |location, message: &str| {
        let mut placed = json!(Region::of(shown.analysis, location));
        placed["message"] = message.into();
        placed
    };
    let mut value = placed(finding.location, &finding.message);
    value["lint"] = finding.lint.name.into();
    value["level"] = shown.severity().into();
    value["help"] = json!(finding.help);
    value["cut"] = json!(finding.cut);
    value["related"] = finding
        .related
        .iter()
        .map(|(location, message)| placed(*location, message))
        .collect();
    value
}
