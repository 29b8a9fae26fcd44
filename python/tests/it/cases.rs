//! Each file in `tests/cases` is a small model, with `# finding: [lint]` on each line that must have a finding.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use shardable_python::Project;

#[test]
fn each_case_has_just_the_findings_that_it_marks() {
    let tests = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests");
    let paths: Vec<_> = fs::read_dir(tests.join("cases"))
        .unwrap()
        .map(|it| it.unwrap().path())
        .collect();
    assert!(!paths.is_empty());
    let mut wrong = Vec::new();
    for path in paths {
        let text = fs::read_to_string(&path).unwrap();
        let mark = |(at, line): (usize, &str)| {
            Some((
                at + 1,
                line.split_once("# finding: [")?
                    .1
                    .trim_end_matches(']')
                    .to_owned(),
            ))
        };
        let expected: BTreeSet<_> = text.lines().enumerate().filter_map(mark).collect();
        let analysis = Project::new([path.clone()])
            .library(tests.join("library"))
            .lint();
        let mut found = BTreeSet::new();
        for finding in &analysis.findings {
            assert!(finding.message.chars().count() <= 76, "{}", finding.message);
            let (file, at) = (&analysis.files[finding.location.file], finding.location);
            assert_eq!(file.path, path);
            found.insert((
                1 + file.text[..at.start].matches('\n').count(),
                finding.lint.name.to_owned(),
            ));
        }
        if found != expected {
            wrong.push(format!(
                "{}: expected {expected:?}, found {found:?}",
                path.display()
            ));
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
}
