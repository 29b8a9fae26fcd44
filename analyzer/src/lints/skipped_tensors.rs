//! A skipped field holds tensors or a device.

use super::check::Check;

use super::unplaced;
use crate::ir::{Expr, ExprKind};
use crate::program::FnId;
use crate::report::{Finding, Level, Lint, Subject};

pub(super) static LINT: Lint = Lint {
    name: "skipped_tensors",
    level: Level::Deny,
    summary: "A skipped field holds tensors or a device.",
    explanation: r#"The loader does not visit a field marked `skip`. Tensors in it are not counted in the plan and are
not put on their owner's device, and a `Device` in it is not corrected. `skip` is for types such as `tracing::Span`. A
field whose type the analysis cannot see is reported where it meets tensors. So is a field that a `manual` type leaves
out of its members.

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
    check_members(check);
}

/// A type that lists its members manually has to name each field with tensors, in both lists.
fn check_members(check: &mut Check) {
    let (program, info) = (check.program, &check.program.types[check.id]);
    let held = (0..info.fields.len()).filter(|at| {
        info.def.is_manual
            && !info.def.fields[*at].skip
            && program.facts(&info.fields[*at]).holds_any()
    });
    for at in held {
        let field = &check.ty.fields[at];
        let names_it = |function: &FnId| {
            let mut is_it = |expr: &Expr| matches!(&expr.kind, ExprKind::Field(_, name) if **name == field.name);
            // The fields of an enum are reached by patterns, which the compiler checks.
            !info.def.variants.is_empty()
                || (program.functions[*function].def.body.as_ref())
                    .is_some_and(|body| body.any(&mut is_it))
        };
        let Some(method) = ["members", "members_mut"]
            .into_iter()
            .find(|method| !program.methods(check.id, method).iter().any(names_it))
        else {
            continue;
        };
        let message = format!(
            "`{}::{method}` does not list `{}`, which may hold tensors",
            check.ty.name, field.name
        );
        let finding = Finding {
            label: "never placed".into(),
            help: format!(
                "list `self.{}` there, or mark the field `#[shard(skip)]` if it holds no tensor",
                field.name
            ),
            ..LINT.finding(field.location, Subject::Code, message)
        };
        check.report(finding, None, &[at]);
    }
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
            help: "write `#[shard(opaque)]` in place of `#[shard(skip)]`, or if its type holds no tensor, \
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
