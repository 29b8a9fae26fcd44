//! Lints each file under `tests/cases` as a crate of its own, and compares the findings with the markers in it.
//! The files are parsed and never compiled. Set `SHARDABLE_CASE` to a word to run only those whose path has it.
//!
//! Each finding needs a marker, at the end of its first line or alone above that line. So a file with no marker must
//! be clean. A marker is `// error: [name]` or `// warning: [name]`, which these may follow, in this order:
//!
//! - `"words"`: a piece of the finding's message or help;
//! - `` at `code` ``: all the code that the finding points at, whatever its layout;
//! - `with a cut`: the finding names a placement under which the code fails.
//!
//! A line `` // clean with `old` as `new` `` says that the file is clean once all such replacements are made in it.

use std::fs;
use std::path::Path;

use shardable_analyzer::lints::Level;
use shardable_analyzer::report::{Finding, SourceFile};

use crate::{files_under, lint};

/// A finding that a case expects.
struct Marker<'a> {
    line: usize,
    level: Level,
    lint: &'a str,
    words: Option<&'a str>,
    code: Option<&'a str>,
    cut: bool,
}

/// Takes `open`, some text and `close` from the front of `rest`, and gives the text.
fn take<'a>(rest: &mut &'a str, open: &str, close: &str) -> Option<&'a str> {
    let (text, after) = rest.trim_start().strip_prefix(open)?.split_once(close)?;
    *rest = after;
    Some(text)
}

impl<'a> Marker<'a> {
    /// Reads what follows `error:` or `warning:`.
    fn parse(line: usize, level: Level, mut rest: &'a str) -> Option<Self> {
        let marker = Self {
            line,
            level,
            lint: take(&mut rest, "[", "]")?,
            words: take(&mut rest, "\"", "\""),
            code: take(&mut rest, "at `", "`"),
            cut: rest.trim() == "with a cut",
        };
        (marker.cut || rest.trim().is_empty()).then_some(marker)
    }

    fn matches(&self, finding: &Finding, file: &SourceFile) -> bool {
        let bare = |code: &str| code.split_whitespace().collect::<String>();
        let says = |words| finding.message.contains(words) || finding.help.contains(words);
        self.line == line_of(finding, file)
            && (self.level, self.lint) == (finding.lint.level, finding.lint.name)
            && self.words.is_none_or(says)
            && (self.code).is_none_or(|code| bare(code) == bare(file.at(finding.location)))
            && (!self.cut || finding.cut.is_some())
    }
}

fn line_of(finding: &Finding, file: &SourceFile) -> usize {
    file.position(finding.location.start).0
}

fn describe(finding: &Finding, file: &SourceFile) -> String {
    let level = match finding.lint.level {
        Level::Deny => "error",
        _ => "warning",
    };
    let code: Vec<_> = file.at(finding.location).split_whitespace().collect();
    let (name, code) = (finding.lint.name, code.join(" "));
    format!("{level}: [{name}] at `{code}`: {}", finding.message)
}

/// Each way in which a case's findings differ from its markers, with its line.
fn mismatches(text: &str) -> Vec<(usize, String)> {
    let analysis = lint(text);
    let file = &analysis.files[0];
    let mut unmarked: Vec<_> = analysis.findings.iter().collect();
    let mut mended = None;
    let mut wrong = Vec::new();
    let lines: Vec<_> = (1..).zip(text.lines()).collect();
    for (index, &(number, line)) in lines.iter().enumerate() {
        let Some((_, comment)) = line.split_once("// ") else {
            continue;
        };
        let level = match comment.split_once(':') {
            Some(("error", rest)) => Some((Level::Deny, rest)),
            Some(("warning", rest)) => Some((Level::Warn, rest)),
            _ => None,
        };
        if let Some((level, rest)) = level {
            let code = (lines[index..].iter()).find(|(_, line)| !line.trim().starts_with("//"));
            let Some(marker) = code.and_then(|(line, _)| Marker::parse(*line, level, rest)) else {
                wrong.push((number, format!("cannot read the marker: {comment}")));
                continue;
            };
            match (unmarked.iter()).position(|finding| marker.matches(finding, file)) {
                Some(found) => drop(unmarked.remove(found)),
                None => wrong.push((marker.line, format!("missing {comment}"))),
            }
        } else if let Some(mut rest) = comment.strip_prefix("clean with") {
            match take(&mut rest, "`", "`").zip(take(&mut rest, "as `", "`")) {
                Some((old, new)) if text.matches(old).count() > 1 => {
                    mended = Some(mended.as_deref().unwrap_or(text).replace(old, new));
                }
                _ => wrong.push((number, format!("nothing to replace: {comment}"))),
            }
        }
    }
    let mut report = |how: &str, finding: &Finding, file: &SourceFile| {
        let what = format!("{how} {}", describe(finding, file));
        wrong.push((line_of(finding, file), what));
    };
    for finding in unmarked {
        report("unexpected", finding, file);
    }
    if let Some(mended) = mended.as_deref().map(lint) {
        for finding in &mended.findings {
            report("after the replacements,", finding, &mended.files[0]);
        }
    }
    wrong.sort();
    wrong
}

#[test]
fn each_case_has_the_findings_that_it_marks() {
    let package = Path::new(env!("CARGO_MANIFEST_DIR"));
    let word = std::env::var("SHARDABLE_CASE").unwrap_or_default();
    let short = |path: &Path| path.strip_prefix(package).unwrap().display().to_string();
    let mut paths = files_under(package.join("tests/cases"));
    paths.retain(|path| path.extension() == Some("rs".as_ref()) && short(path).contains(&word));
    paths.sort();
    assert!(!paths.is_empty(), "no case has `{word}` in its path");
    let mut report = Vec::new();
    for path in &paths {
        let text = fs::read_to_string(path).unwrap();
        let wrong = std::panic::catch_unwind(|| mismatches(&text))
            .unwrap_or_else(|_| vec![(1, "the analyzer panicked".into())]);
        for (line, what) in wrong {
            report.push(format!("{}:{line}: {what}", short(path)));
        }
    }
    assert!(report.is_empty(), "\n{}\n", report.join("\n"));
}

#[test]
fn a_marker_that_is_wrong_in_any_part_is_a_mismatch() {
    let marked = |marker: &str| mismatches(&crate::model(&format!("x + y // {marker}\n"))).len();
    let right = "error: [unbridged_join] \"in split `Model`\" at `x+y` with a cut";
    assert_eq!(marked(right), 0);
    assert_eq!(marked("a plain comment"), 1);
    for (old, new) in [
        ("error", "warning"),
        ("unbridged_join", "lost_write"),
        ("Model", "Block"),
        ("x+y", "x"),
        ("with a cut", "and more"),
        ("error", "\n x; // error"),
    ] {
        assert_eq!(marked(&right.replace(old, new)), 2, "{new}");
    }
    let mended = |new: &str| marked(&format!("{right}\n// clean with `x + y` as `{new}`"));
    assert_eq!((mended("x + x"), mended("x * y")), (0, 1));
}
