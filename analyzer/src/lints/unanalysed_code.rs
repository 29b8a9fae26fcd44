//! The lint could not analyse some code, so that code is not known to be safe.

use super::check::Check;
use super::joins;

pub(super) use super::joins::fix;
use crate::ids::FnId;
use crate::report::{Finding, Level, Lint, Location};

pub(super) static LINT: Lint = Lint {
    name: "unanalysed_code",
    level: Level::Deny,
    summary: "The lint could not analyse some code, so that code is not known to be safe.",
    explanation: r#"The lint never takes code to be safe that it could not read. It reports each of these, and goes on
with the rest of the project:

- A file that cannot be read or parsed, or that exceeds the [limits on size and nesting](checking.md#limits-of-size).
- A module whose file is missing.
- A macro call that cannot be expanded, and that may declare modules, models, or methods of a `split` type.
- A method that is too large to follow.

A macro call outside any function, such as an `include!` of generated code, may hold no model. If you know that, put
`#[cfg_attr(any(), shard(allow(unanalysed_code)))]` on it. The lint reads that attribute, and the compiler ignores it.

```rust
#[derive(Shardable)]
#[shard(split)]
struct Model { head: Linear }

#[shardable]
impl Model {
    forward_through!(head);
}
```

Write instead:

```rust
#[derive(Shardable)]
#[shard(split)]
struct Model { head: Linear }

#[shardable]
impl Model {
    fn forward(&self, x: &Tensor) -> Result<Tensor> { self.head.forward(x) }
}
```
"#,
};

pub(super) fn check(check: &mut Check) {
    // Joins are harmless in a whole type, but a method that cannot be followed may still use a global.
    for join in &check.seen.joins.found {
        if !check.is_split() && join.what.operands.is_empty() && join.function.is_some() {
            let (name, reason) = (&check.ty.name, &join.what.operation);
            let finding = LINT.finding(
                join.location,
                format!("`{name}` cannot be checked: {reason}"),
            );
            let finding = finding.help("divide the method into smaller ones");
            check.report(finding, join.function, &[]);
        }
    }
    joins::report(check, &LINT, joins::Family::Unseen, |name, join| {
        (
            format!("split `{name}` cannot be checked: {}", join.operation),
            "write the methods out and keep them small, or move this code into a whole type".into(),
        )
    });
}

/// Reports a function whose values could not be traced to its end.
pub(super) fn unfinished(check: &mut Check, function: Option<FnId>) {
    let Some(info) = function.map(|function| &check.program.functions[function]) else {
        return;
    };
    let message = format!(
        "`{}` cannot be checked: `{}` is too large to follow",
        check.ty.name, info.def.name
    );
    let finding = LINT
        .finding(Location::new(info.file, info.def.name_span), message)
        .help("divide it into smaller functions");
    check.report_once(finding, function);
}

/// The finding for a file that gave no syntax tree.
pub(crate) fn unreadable(location: Location, problem: String) -> Finding {
    LINT.finding(location, problem).label("here").help(
        "nothing in it is checked until it can be read; if it is a macro call that holds no model, \
            put `#[cfg_attr(any(), shard(allow(unanalysed_code)))]` on it",
    )
}
