//! A skipped field holds tensors or a device.

use super::check::Check;
use super::unplaced;
use crate::ids::FnId;
use crate::ir::{Expr, ExprKind};
use crate::report::{Level, Lint, Subject};

pub(super) static LINT: Lint = Lint {
    name: "skipped_tensors",
    level: Level::Deny,
    summary: "A skipped field holds tensors or a device.",
    explanation: r#"The loader does not look into a field that is marked `#[shard(skip)]`. So the plan does not count
the tensors in that field, the loader does not move them to their owner's device, and a `Device` in the field is not
updated. Use `skip` only for types that hold neither, such as `tracing::Span`.

If the lint cannot see what a skipped field's type holds, it reports the places where the field is used with tensors. It
also reports a field with tensors that a `#[shard(manual)]` type leaves out of its list of members.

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
        let holds = if facts.tensors { "holds" } else { "may hold" };
        let (name, skipped) = (&ty.name, &field.name);
        let message = format!("the skipped field `{name}.{skipped}` {holds} tensors or a device");
        let mut help = String::from("remove `#[shard(skip)]`");
        let mut inner = field.types.iter().map(|id| &check.verdicts.types[*id]);
        if let Some(lacking) = inner.find(|inner| !inner.is_shardable) {
            help += &format!(", and derive `Shardable` for `{}`", lacking.name);
        }
        let cut = format!("`{name}` on any device but the one that `{skipped}` was made on");
        let finding = LINT.finding(field.location, message).label("never placed");
        let finding = finding.about(Subject::Field(check.id.index(), at));
        check.report(finding.cut(cut).help(help), None, &[at]);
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
        let (name, field) = (&check.ty.name, &check.ty.fields[at].name);
        let is_it = |expr: &Expr| matches!(&expr.kind, ExprKind::Field(_, own) if **own == **field);
        // The fields of an enum are reached by patterns, which the compiler checks.
        let names_it =
            |id: &FnId| !info.def.variants.is_empty() || program.functions[*id].def.has(is_it);
        let mut methods = ["members", "members_mut"].into_iter();
        let Some(method) = methods.find(|it| !program.methods(check.id, it).iter().any(names_it))
        else {
            continue;
        };
        let message = format!("`{name}::{method}` does not list `{field}`, which may hold tensors");
        let help = format!(
            "list `self.{field}` there, or mark the field `#[shard(skip)]` if it holds no tensor"
        );
        let finding = LINT.finding(check.ty.fields[at].location, message);
        check.report(finding.label("never placed").help(help), None, &[at]);
    }
}

fn check_unknown(check: &mut Check) {
    for reach in unplaced::reaches(check) {
        let Some((owner, at)) = reach.what.field else {
            continue;
        };
        let info = &check.program.types[owner];
        let field = &check.verdicts.types[owner].fields[at];
        let (facts, name) = (check.program.facts(&info.fields[at]), &info.def.name);
        let message = format!(
            "the skipped field `{name}.{}` may hold tensors, and {}",
            field.name, reach.what.deed
        );
        let holder = &check.ty.name;
        let help = "write `#[shard(opaque)]` in place of `#[shard(skip)]`, or if its type holds no tensor, \
            add `#[shard(allow(skipped_tensors))]` to the field";
        let finding = (LINT.finding(reach.location, message).help(help))
            .label("never placed")
            .related([(field.location, "skipped here")])
            .cut(format!(
                "`{holder}` on any device but that of the field's tensors"
            ));
        if !facts.tensors && !facts.weights && !info.def.allows(LINT.name, [at]) {
            check.report(finding, reach.function, &[]);
        }
    }
}
