//! The dicts that people paste from Python.

use std::sync::LazyLock;

use regex_lite::{Captures, Regex};
use serde::de::DeserializeOwned;

use crate::error::{PlanError, Result, refuse};

/// The parser of JSON5 recurses, and has no limit of its own.
const DEEPEST: usize = 32;

pub(crate) fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the patterns are constants")
}

/// Whether this is JSON or a Python dict, perhaps after `name =`.
pub(crate) fn is_dict(text: &str) -> bool {
    text.contains('{') || text.contains("OrderedDict") || text.trim_start().starts_with('[')
}

/// Reads JSON, or a dict as Python prints it or as people write it.
pub(crate) fn dict<T: DeserializeOwned>(what: &str, text: &str) -> Result<T> {
    if text.trim_start().starts_with('[') {
        refuse!("not a valid {what}: expected a JSON object, and found a list");
    }
    let (text, depth) = as_json5(text);
    if depth > DEEPEST {
        refuse!("not a valid {what}: it is nested more than {DEEPEST} deep");
    }
    json5::from_str(&text).map_err(|e| PlanError::invalid(format!("not a valid {what}: {e}")))
}

/// JSON5 has Python's quotes and trailing commas. This rewrites what it lacks, and leaves strings as they are.
/// It also tells how deep the text is nested.
fn as_json5(text: &str) -> (String, usize) {
    const STRING: &str = r#""(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"#;
    static WRAPPER: LazyLock<Regex> = LazyLock::new(|| {
        pattern(
            r"(?s)^\s*(?:\w+\s*=\s*)?(?:OrderedDict\(\s*(?:\[(?<pairs>.*)\]|(?<inner>.*))\s*\)|(?<plain>.*))\s*$",
        )
    });
    static TOKEN: LazyLock<Regex> = LazyLock::new(|| {
        let device = concat!(
            r#"(?:torch\.)?device\(\s*(?:type\s*=\s*)?['"]?(?<kind>[\w:]+)['"]?"#,
            r#"\s*(?:,\s*(?:index\s*=\s*)?(?<index>\d+)\s*)?\)"#
        );
        pattern(&format!(
            r"{STRING}|{device}|\b(?<number>\d+)\s*:|(?<comment>#.*|//[^\r\n]*)|/\*(?s:.*?)\*/|[\[\]{{}}]"
        ))
    });
    static PAIR: LazyLock<Regex> = LazyLock::new(|| {
        pattern(&format!(
            r"\(\s*({STRING}|\d+)\s*,\s*([^()]*(?:\([^()]*\))?)\s*\)"
        ))
    });

    let text = WRAPPER.replace(
        text.trim_start_matches('\u{feff}'),
        |found: &Captures| match found.name("pairs") {
            Some(pairs) => format!("{{{}}}", PAIR.replace_all(pairs.as_str(), "$1: $2")),
            None => found
                .name("inner")
                .or(found.name("plain"))
                .map_or("", |it| it.as_str())
                .to_owned(),
        },
    );
    let (mut depth, mut deepest) = (0usize, 0);
    let rewrite = |found: &Captures| {
        match &found[0] {
            "{" | "[" => depth += 1,
            "}" | "]" => depth = depth.saturating_sub(1),
            _ => {}
        }
        deepest = deepest.max(depth);
        let part = |name| found.name(name).map(|part| part.as_str());
        match (part("kind"), part("index"), part("number")) {
            (Some(kind), Some(index), _) if kind != "cpu" => format!("'{kind}:{index}'"),
            (Some(kind), ..) => format!("'{kind}'"),
            (_, _, Some(number)) => format!("'{number}':"),
            _ if part("comment").is_some() => String::new(),
            _ => found[0].to_owned(),
        }
    };
    (TOKEN.replace_all(&text, rewrite).into_owned(), deepest)
}
