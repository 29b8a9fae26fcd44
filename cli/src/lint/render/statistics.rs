//! `--statistics`: how many findings each lint has.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::Leveled;

/// A finding of each lint and level, with their count, the most frequent first.
fn counts<'f, 'a>(findings: &'f [Leveled<'a>]) -> Vec<(&'f Leveled<'a>, usize)> {
    let mut counts = BTreeMap::new();
    for shown in findings {
        let key = (shown.finding.lint.name, shown.severity());
        counts.entry(key).or_insert((shown, 0)).1 += 1;
    }
    let mut counts: Vec<_> = counts.into_values().collect();
    counts.sort_by_key(|(_, count)| Reverse(*count));
    counts
}

pub fn human(findings: &[Leveled]) -> String {
    let counts = counts(findings);
    let width = (counts.first()).map_or(0, |(_, most)| most.to_string().len());
    let line = |(shown, count): &(&Leveled, usize)| {
        let (level, lint) = (shown.severity(), shown.finding.lint.name);
        format!("{count:>width$}  {level:<7}  {lint}\n")
    };
    counts.iter().map(line).collect()
}

pub fn json(findings: &[Leveled]) -> Value {
    let row = |(shown, count): (&Leveled, usize)| {
        let lint = shown.finding.lint.name;
        json!({ "lint": lint, "level": shown.severity(), "count": count })
    };
    json!({ "format": 1, "statistics": Vec::from_iter(counts(findings).into_iter().map(row)) })
}
