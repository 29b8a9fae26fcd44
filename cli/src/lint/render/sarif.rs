//! Findings as SARIF 2.1.0.

use serde_json::{Value, json};
use shardable_analyzer::Analysis;
use shardable_analyzer::lints::{Level, Lint};
use shardable_analyzer::report::Location;

use super::{Leveled, Region};

pub fn render(findings: &[Leveled]) -> Value {
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": { "driver": { "name": "cargo-shard-lint", "version": env!("CARGO_PKG_VERSION"),
                "rules": crate::explain::all().map(rule).collect::<Vec<_>>() } },
            "columnKind": "unicodeCodePoints",
            "results": findings.iter().map(result).collect::<Vec<_>>(),
        }],
    })
}

fn rule(lint: &Lint) -> Value {
    json!({
        "id": lint.name,
        "shortDescription": { "text": lint.summary },
        // GitHub's code scanning asks for both descriptions.
        "fullDescription": { "text": lint.summary },
        "help": { "text": lint.explanation, "markdown": lint.explanation },
        "defaultConfiguration": { "level": if lint.level == Level::Deny { "error" } else { "warning" } },
    })
}

fn result(shown: &Leveled) -> Value {
    let (analysis, finding) = (shown.analysis, shown.finding);
    let related = finding.related.iter().enumerate();
    let related = related.map(|(id, (location, text))| {
        json!({ "id": id,
            "physicalLocation": physical(analysis, *location), "message": message(text) })
    });
    json!({
        "ruleId": finding.lint.name,
        "ruleIndex": crate::explain::all().position(|lint| lint.name == finding.lint.name),
        "level": shown.severity(),
        "message": message(&format!("{}\n{}", finding.message, shown.advice())),
        "locations": [{ "physicalLocation": physical(analysis, finding.location) }],
        "relatedLocations": related.collect::<Vec<_>>(),
    })
}

/// In a message, `[text](target)` is a link and `{0}` is a placeholder.
fn message(text: &str) -> Value {
    json!({ "text": text.replace("](", "\\](").replace('{', "{{").replace('}', "}}") })
}

fn physical(analysis: &Analysis, location: Location) -> Value {
    let region = Region::in_repository(analysis, location);
    let scheme = match std::path::Path::new(&region.file).is_absolute() {
        true if region.file.starts_with('/') => "file://",
        true => "file:///",
        false => "",
    };
    let encode = |byte: u8| match byte {
        b'/' | b'-' | b'.' | b'_' | b'~' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => {
            char::from(byte).to_string()
        }
        _ => format!("%{byte:02X}"),
    };
    json!({
        "artifactLocation": { "uri": scheme.to_owned() + &region.file.bytes().map(encode).collect::<String>() },
        "region": { "startLine": region.line, "startColumn": region.column, "endLine": region.end_line,
            "endColumn": region.end_column },
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn code_in_a_message_is_neither_a_link_nor_a_placeholder() {
        assert_eq!(
            super::message("`steps[0](x)` in `Pair {0}` of `#[shard(split)]`")["text"],
            r"`steps[0\](x)` in `Pair {{0}}` of `#[shard(split)]`"
        );
    }
}
