//! An allow names a lint that does not exist.

use super::check::Check;

use crate::report::{Finding, Level, Lint, Location, Subject};

pub(super) static LINT: Lint = Lint {
    name: "unknown_lint",
    level: Level::Warn,
    summary: "An allow names a lint that does not exist.",
    explanation: r#"A misspelt name allows nothing.

```rust
#[derive(Shardable)]
#[shard(no_split, allow(traped_stack))]
struct Head { proj: Linear }
```

Write instead:

```rust
#[derive(Shardable)]
#[shard(no_split, allow(trapped_stack))]
struct Head { proj: Linear }
```
"#,
};

pub(super) fn check(check: &mut Check) {
    let (program, info) = (check.program, &check.program.types[check.id]);
    let known = &super::ALL;
    let on_type = info
        .def
        .fields
        .iter()
        .map(|field| &field.allow)
        .chain([&info.def.allow])
        .map(|allowed| (info.file, allowed));
    let on_impls = info
        .impls
        .iter()
        .map(|id| (program.impls[*id].file, &program.impls[*id].def.allow));
    for (file, allowed) in on_type.chain(on_impls) {
        for (name, span) in allowed
            .iter()
            .filter(|(name, _)| known.iter().all(|lint| *lint.name != **name))
        {
            let names: Vec<_> = known.iter().map(|lint| lint.name).collect();
            let finding = LINT.finding(
                Location::new(file, *span),
                Subject::Code,
                format!("there is no lint named `{name}`"),
            );
            check.report(
                Finding {
                    label: "unknown".into(),
                    help: format!("the lints are {}", names.join(", ")),
                    ..finding
                },
                None,
                &[],
            );
        }
    }
}
