//! Text that people paste from other tools.

use std::sync::LazyLock;

use regex_lite::{Captures, Regex};
use serde::de::DeserializeOwned;

use crate::error::{PlanError, Result, refuse};
use crate::{Place, parse_size};

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("the patterns are constants")
}

/// Whether this is JSON or a Python dict, perhaps after `name =`.
pub(crate) fn is_dict(text: &str) -> bool {
    text.contains('{') || text.contains("OrderedDict") || text.trim_start().starts_with('[')
}

/// Reads JSON, or a dict as Python prints it or as people write it.
pub(crate) fn dict<T: DeserializeOwned>(what: &str, text: &str) -> Result<T> {
    /// The parser recurses.
    const DEEPEST: usize = 32;
    let depths = text.chars().scan(0usize, |depth, c| {
        *depth = match c {
            '{' | '[' => *depth + 1,
            '}' | ']' => depth.saturating_sub(1),
            _ => *depth,
        };
        Some(*depth)
    });
    if depths.max() > Some(DEEPEST) {
        refuse!("not a valid {what}: it is nested more than {DEEPEST} deep");
    }
    if text.trim_start().starts_with('[') {
        refuse!("not a valid {what}: expected a JSON object, and found a list");
    }
    json5::from_str(&as_json5(text))
        .map_err(|e| PlanError::invalid(format!("not a valid {what}: {e}")))
}

/// JSON5 has Python's quotes and trailing commas. This rewrites what it lacks, and leaves strings as they are.
fn as_json5(text: &str) -> String {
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
            r"{STRING}|{device}|\b(?<number>\d+)\s*:|(?<comment>#.*)"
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
    let rewrite = |found: &Captures| {
        let part = |name| found.name(name).map(|part| part.as_str());
        match (part("kind"), part("index"), part("number")) {
            (Some(kind), Some(index), _) if kind != "cpu" => format!("'{kind}:{index}'"),
            (Some(kind), ..) => format!("'{kind}'"),
            (_, _, Some(number)) => format!("'{number}':"),
            _ if part("comment").is_some() => String::new(),
            _ => found[0].to_owned(),
        }
    };
    TOKEN.replace_all(&text, rewrite).into_owned()
}

/// The memory of each GPU, if this is nvidia-smi's table or the CSV of its `--query-gpu`. What is in use is left out
/// where the text tells it.
pub(crate) fn nvidia_smi(text: &str) -> Result<Option<Vec<(Place, u64)>>> {
    static IN_TABLE: LazyLock<Regex> =
        LazyLock::new(|| pattern(r"\|\s*(\d+MiB)\s*/\s*(\d+MiB)\s*\|"));
    let free = |(gpu, row): (usize, Captures)| {
        Ok((
            Place::Gpu(gpu),
            parse_size(&row[2])?.saturating_sub(parse_size(&row[1])?),
        ))
    };
    if IN_TABLE.is_match(text) {
        return IN_TABLE
            .captures_iter(text)
            .enumerate()
            .map(free)
            .collect::<Result<_>>()
            .map(Some);
    }

    let lines = text.lines().filter(|line| !line.trim().is_empty());
    let mut rows: Vec<Vec<&str>> = lines
        .map(|line| line.split(", ").map(str::trim).collect())
        .collect();
    let is_size = |cell: &&str| {
        cell.strip_suffix(" MiB")
            .is_some_and(|n| n.parse::<u64>().is_ok())
    };
    let has_header = rows
        .first()
        .is_some_and(|row| row.iter().any(|cell| cell.starts_with("memory.")));
    let header = if has_header {
        rows.remove(0)
    } else {
        // One line of sizes alone is a list of GPUs.
        let is_list = matches!(&rows[..], [row]
            if row.iter().all(|cell| cell.contains('=') || cell.ends_with(['B', 'G'])));
        let Some(first) = rows
            .first()
            .filter(|row| !is_list && row.iter().any(is_size))
        else {
            return Ok(None);
        };
        if first.iter().copied().filter(is_size).count() > 1 {
            refuse!(
                "nvidia-smi's lines have several sizes; keep their header, so that each column is known"
            );
        }
        let name = |(column, cell): (usize, &&str)| match column {
            _ if is_size(cell) => "memory.total",
            0 if cell.parse::<usize>().is_ok() => "index",
            _ => "",
        };
        first.iter().enumerate().map(name).collect()
    };
    let gpu = |(line, row): (usize, &Vec<&str>)| {
        let cell = |name| row.get(header.iter().position(|title| title.starts_with(name))?);
        let size = |name| {
            cell(name)
                .map(|cell| parse_size(&format!("{}MiB", cell.trim_end_matches(" MiB"))))
                .transpose()
        };
        let bytes = match (size("memory.free")?, size("memory.total")?) {
            (Some(free), _) => free,
            (_, Some(total)) => total.saturating_sub(size("memory.used")?.unwrap_or(0)),
            _ => refuse!(
                "nvidia-smi's line `{}` has no memory.total or memory.free",
                row.join(", ")
            ),
        };
        Ok((
            cell("index").map_or(Ok(Place::Gpu(line)), |index| index.parse())?,
            bytes,
        ))
    };
    rows.iter()
        .enumerate()
        .map(gpu)
        .collect::<Result<_>>()
        .map(Some)
}
