//! An `allow(..)` names a lint that does not exist.

use super::check::Check;
use crate::report::{Level, Lint, Location};

pub(super) static LINT: Lint = Lint {
    name: "unknown_lint",
    level: Level::Warn,
    summary: "An `allow(..)` names a lint that does not exist.",
    explanation: r#"A misspelt name in `allow(..)` has no effect, so the lint that you meant is still reported.
`cargo shard-lint explain` lists the names.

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
    let names = super::ALL.map(|lint| lint.name);
    let on_type = info.def.fields.iter().map(|field| &field.allow);
    let on_type = on_type.chain([&info.def.allow]).map(|it| (info.file, it));
    let impls = info.impls.iter().map(|id| &program.impls[*id]);
    for (file, allowed) in on_type.chain(impls.map(|it| (it.file, &it.def.allow))) {
        for (name, span) in allowed.iter().filter(|(name, _)| !names.contains(&&**name)) {
            let message = format!("there is no lint named `{name}`");
            let finding = LINT.finding(Location::new(file, *span), message);
            let help = format!("the lints are {}", names.join(", "));
            check.report(finding.label("unknown").help(help), None, &[]);
        }
    }
}
