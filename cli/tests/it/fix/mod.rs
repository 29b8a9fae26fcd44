//! `--fix`: the edits, through the analyzer, and the command around them.

mod apart;
mod command;
mod gguf;
mod linear;
mod optional;
mod refusals;
mod text;

use std::fs;
use std::path::{Path, PathBuf};

use shardable_analyzer::{FixOptions, Project};

/// A small crate after the fix.
struct Fixed {
    texts: Vec<String>,
    notes: Vec<String>,
    /// The lints that still have a finding.
    lints: Vec<&'static str>,
}

/// Fixes files held in memory, the first being the root. Checks that the result parses, and that it is settled.
fn fix(files: &[(&str, &str)]) -> Fixed {
    fix_with(files, FixOptions::default())
}

fn fix_with(files: &[(&str, &str)], options: FixOptions) -> Fixed {
    let path = |name: &str| Path::new("in memory").join(name);
    let project = |texts: &[String]| {
        let named = files.iter().zip(texts);
        named
            .fold(Project::new(), |project, ((name, _), text)| {
                project.text(path(name), text)
            })
            .file(path(files[0].0))
    };
    let options = options.edition(2024);
    let originals: Vec<String> = files.iter().map(|(_, text)| text.to_string()).collect();
    let mut texts = originals.clone();
    let first = project(&texts).fix(&options).unwrap();
    for change in first.changes {
        let at = files
            .iter()
            .position(|(name, _)| path(name) == change.path)
            .unwrap();
        assert_eq!(change.before, texts[at]);
        texts[at] = change.after;
    }
    let second = project(&texts).fix(&options).unwrap();
    assert!(
        second.changes.is_empty(),
        "a second run changes {:#?}",
        second.changes
    );
    assert_eq!(first.notes, second.notes);
    let findings = project(&texts).lint().findings;
    let unparsed = |texts: &[String]| project(texts).infer().findings.len();
    assert_eq!(unparsed(&texts), unparsed(&originals), "{texts:#?}");
    Fixed {
        texts,
        notes: first
            .notes
            .into_iter()
            .map(|note| format!("{}: {}", note.line, note.message))
            .collect(),
        lints: findings.iter().map(|finding| finding.lint.name).collect(),
    }
}

/// Fixes one file, which must then lint clean.
fn clean(text: &str) -> String {
    let mut fixed = fix(&[("lib.rs", text)]);
    assert_eq!(
        (fixed.notes, fixed.lints),
        (vec![], vec![]),
        "{}",
        fixed.texts[0]
    );
    fixed.texts.remove(0)
}

fn fixtures(stage: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("../tests/data/fix")
        .join(stage)
}

/// The cross-crate tests compile and run the snapshots. `UPDATE_FIXED=1` writes them.
#[test]
fn models_become_their_snapshots_and_lint_clean() {
    let names = [
        "mod.rs",
        "decoder.rs",
        "fusion.rs",
        "packed.rs",
        "parts.rs",
        "serving.rs",
        "unet.rs",
    ];
    let before = names.map(|name| fs::read_to_string(fixtures("before").join(name)).unwrap());
    let files: Vec<_> = names
        .into_iter()
        .zip(before.iter().map(String::as_str))
        .collect();
    let fixed = fix(&files);
    for (name, text) in names.iter().zip(&fixed.texts) {
        let snapshot = fixtures("after").join(name);
        if std::env::var_os("UPDATE_FIXED").is_some() {
            fs::write(&snapshot, text).unwrap();
        }
        let expected = fs::read_to_string(&snapshot).unwrap();
        assert!(
            *text == expected,
            "{name} changed:\n{}",
            similar::TextDiff::from_lines(&expected, text).unified_diff()
        );
    }
    assert!(matches!(&fixed.notes[..], [only] if only.contains("`Arc<dyn Method>` is opaque")));
    assert_eq!(fixed.lints, [""; 0]);
}
