//! Code could not be analysed, so nothing is known of it.

use super::check::Check;
use super::joins;

pub(super) use super::joins::fix;
use crate::ids::FnId;
use crate::report::{Finding, Level, Lint, Location};

pub(super) static LINT: Lint = Lint {
    name: "unanalysed_code",
    level: Level::Deny,
    summary: "Code could not be analysed, so nothing is known of it.",
    explanation: r#"Unsure is never safe. This reports a file that cannot be read or parsed, or that is past the limits
of size and nesting; a module whose file is missing; a macro that cannot be expanded and may hold modules or models, or
write methods of a `split` type; and a method that is too large to follow. The rest of the project is still analysed.

To vouch for a macro call among the items, such as an `include!` of generated code, put
`#[cfg_attr(any(), shard(allow(unanalysed_code)))]` on it. The compiler ignores that.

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
            let finding = finding.help("part the method into smaller ones");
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
        .help("part it into smaller functions");
    check.report_once(finding, function);
}

/// The finding for a file that gave no syntax tree.
pub(crate) fn unreadable(location: Location, problem: String) -> Finding {
    LINT.finding(location, problem).label("here").help(
        "nothing in it is checked until it can be read; if it is a macro call that holds no model, \
            put `#[cfg_attr(any(), shard(allow(unanalysed_code)))]` on it",
    )
}
