//! Each lint against the examples of its own explanation.

use shardable_analyzer::lints;

use crate::{found, lint};

#[test]
fn each_explanation_shows_code_that_fails_and_code_that_passes() {
    for rule in lints::ALL {
        let examples: Vec<_> = rule
            .explanation
            .split("```rust")
            .skip(1)
            .map(|block| block.split("```").next().unwrap())
            .collect();
        let [bad, good] = examples[..] else {
            panic!("`{}` has a bad example and a good one", rule.name)
        };
        let analysis = lint(bad);
        let names: Vec<_> = found(&analysis).into_iter().map(|(name, _)| name).collect();
        assert_eq!(names, [rule.name]);
        assert!(!analysis.findings[0].help.is_empty());
        // A shorter good example replaces the first item only.
        let rest = bad
            .split_once("\n\n")
            .filter(|_| good.matches("struct").count() < bad.matches("struct").count());
        assert_eq!(
            found(&lint(&format!(
                "{good}{}",
                rest.map_or("", |(_, rest)| rest)
            ))),
            [],
            "{}",
            rule.name
        );
    }
}
