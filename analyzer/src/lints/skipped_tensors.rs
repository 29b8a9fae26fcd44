//! A skipped field holds tensors or a device.

use super::{Check, Level, Lint};
use crate::report::{Finding, Subject};

pub(super) static LINT: Lint = Lint {
    name: "skipped_tensors",
    level: Level::Deny,
    summary: "A skipped field holds tensors or a device.",
    explanation: r#"The loader does not visit a field marked `skip`. Tensors in it are not counted in the plan and are not put on their
owner's device, and a `Device` in it is not corrected. `skip` is for types such as `tracing::Span`.

```rust
struct Rope { cos: Tensor }

#[derive(Shardable)]
struct Layer { proj: Linear, #[shard(skip)] rope: Arc<Rope> }
```

Write instead:

```rust
#[derive(Shardable)]
struct Rope { cos: Tensor }

#[derive(Shardable)]
struct Layer { proj: Linear, rope: Arc<Rope> }
```
"#,
    check,
};

fn check(check: &mut Check) {
    let (ty, info) = (check.ty, &check.program.types[check.id]);
    for (at, field) in ty.fields.iter().enumerate().filter(|(_, field)| field.skip) {
        let facts = check.program.facts(&info.fields[at]);
        if !facts.tensors && !facts.weights {
            continue;
        }
        let lacking = field
            .types
            .iter()
            .map(|id| &check.verdicts.types[*id])
            .find(|inner| !inner.is_shardable);
        let holds = if facts.tensors { "holds" } else { "may hold" };
        let finding = Finding {
            label: "never placed".into(),
            cut: Some(format!(
                "`{}` on any device but the one that `{}` was made on",
                ty.name, field.name
            )),
            help: lacking.map_or_else(
                || "remove `#[shard(skip)]`".into(),
                |inner| {
                    format!(
                        "remove `#[shard(skip)]`, and derive `Shardable` for `{}`",
                        inner.name
                    )
                },
            ),
            ..LINT.finding(
                field.location,
                Subject::Field(check.id, at),
                format!(
                    "the skipped field `{}.{}` {holds} tensors or a device",
                    ty.name, field.name
                ),
            )
        };
        check.report(finding, None, &[at]);
    }
}
