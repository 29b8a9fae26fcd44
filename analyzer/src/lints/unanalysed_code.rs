//! Code could not be analysed, so nothing is known of it.

use super::{Check, Level, Lint, joins};
use crate::report::{Finding, Location, Subject};

pub(super) static LINT: Lint = Lint {
    name: "unanalysed_code",
    level: Level::Deny,
    summary: "Code could not be analysed, so nothing is known of it.",
    explanation: r#"Unsure is never safe. This reports a file that cannot be read or parsed, or that is past the limits of size and
nesting; a module whose file is missing; and, in a `split` type, a macro that may write methods or a method that is
too large to follow. The rest of the project is still analysed.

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
    check,
};

fn check(check: &mut Check) {
    joins::report(check, &LINT, |name, join| {
        (
            format!("split `{name}` cannot be checked: {}", join.operation),
            "write the methods out and keep them small, or move this code into a whole type".into(),
        )
    });
}

/// The finding for a file that gave no syntax tree.
pub(crate) fn unreadable(location: Location, problem: String) -> Finding {
    Finding {
        label: "here".into(),
        help: "mend the file, or split it: until then nothing in it is checked".into(),
        ..LINT.finding(location, Subject::Code, problem)
    }
}
