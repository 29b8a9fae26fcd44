//! A skipped field holds tensors or a device.

use super::check::Check;

use super::unplaced;
use crate::report::{Finding, Level, Lint, Subject};

pub(super) static LINT: Lint = Lint {
    name: "skipped_tensors",
    level: Level::Deny,
    summary: "A skipped field holds tensors or a device.",
    explanation: r#"The loader does not visit a field marked `skip`. Tensors in it are not counted in the plan and are not put on their
owner's device, and a `Device` in it is not corrected. `skip` is for types such as `tracing::Span`. A field whose type
the analysis cannot see is reported where it meets tensors.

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
};

pub(super) fn check(check: &mut Check) {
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
                Subject::Field(check.id.index(), at),
                format!(
                    "the skipped field `{}.{}` {holds} tensors or a device",
                    ty.name, field.name
                ),
            )
        };
        check.report(finding, None, &[at]);
    }
    check_unknown(check);
}

fn check_unknown(check: &mut Check) {
    for reach in unplaced::reaches(check) {
        let Some((owner, at)) = reach.what.field else {
            continue;
        };
        let (info, field) = (
            &check.program.types[owner],
            &check.verdicts.types[owner].fields[at],
        );
        let (facts, name) = (check.program.facts(&info.fields[at]), &info.def.name);
        let message = format!(
            "the skipped field `{name}.{}` may hold tensors, and {}",
            field.name, reach.what.deed
        );
        let finding = Finding {
            label: "never placed".into(),
            related: vec![(field.location, "skipped here".into())],
            cut: Some(format!(
                "`{}` on any device but that of the field's tensors",
                check.ty.name
            )),
            help: "remove `#[shard(skip)]`, or if its type holds no tensor, \
                add `#[shard(allow(skipped_tensors))]` to the field"
                .into(),
            ..LINT.finding(reach.location, Subject::Code, message)
        };
        let is_allowed = [&info.def.allow, &info.def.fields[at].allow]
            .into_iter()
            .any(|allowed| super::check::allows(allowed, &finding));
        if !facts.tensors && !facts.weights && !is_allowed {
            check.report(finding, reach.function, &[]);
        }
    }
}
