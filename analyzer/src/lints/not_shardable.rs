//! A field, or an argument that crosses a call in a split type, cannot be moved.

use super::{Check, Level, Lint};
use crate::report::{FieldKind, Finding, Subject};

pub(super) static LINT: Lint = Lint {
    name: "not_shardable",
    level: Level::Deny,
    summary: "A field, or an argument that crosses a call in a split type, cannot be moved.",
    explanation: r#"The runtime finds tensors through the `Shardable` trait. An argument whose type lacks it, in any part, is passed as
it is, and its tensors meet the child's on the wrong device. The compiler cannot see this, since such arguments are
fine when they hold no tensor.

A field whose type lacks the trait is a compile error too. So is a direct child of a `split` type that hides its
weights: use the drop-ins of `shardable::nn`.

```rust
struct Masks { causal: Tensor }

#[derive(Shardable)]
#[shard(no_split)]
struct Layer { proj: Linear }

impl Layer {
    fn forward(&self, x: &Tensor, masks: &Masks) -> Result<Tensor> { self.proj.forward(x)? * &masks.causal }
}

#[derive(Shardable)]
#[shard(split)]
struct Model { layer: Layer }

#[shardable]
impl Model {
    fn forward(&self, x: &Tensor, masks: &Masks) -> Result<Tensor> { self.layer.forward(x, masks) }
}
```

Write instead:

```rust
#[derive(Shardable)]
struct Masks { causal: Tensor }
```
"#,
    check,
};

fn check(check: &mut Check) {
    let (ty, types) = (check.ty, &check.verdicts.types);
    for (at, field) in ty
        .fields
        .iter()
        .enumerate()
        .filter(|(_, field)| !field.skip && ty.is_shardable)
    {
        let place = format!("`{}.{}`", ty.name, field.name);
        let lacking = field
            .types
            .iter()
            .find(|id| !types[**id].is_shardable && field.kind != FieldKind::Bounded);
        let (subject, message, help) = match (lacking, field.kind) {
            (Some(&id), _) => {
                let (name, skip) = (
                    &types[id].name,
                    if types[id].holds_tensors {
                        ""
                    } else {
                        ", or mark the field `#[shard(skip)]`"
                    },
                );
                (
                    Subject::Type(id),
                    format!("{place} holds `{name}`, which is not `Shardable`"),
                    format!("derive `Shardable` for `{name}`{skip}"),
                )
            }
            (None, FieldKind::Hidden) if check.is_split() => (
                Subject::Field(check.id, at),
                format!("{place} hides its weights, and its owner is split"),
                "use the layer of the same name in `shardable::nn`".into(),
            ),
            _ => continue,
        };
        check.report(
            Finding {
                label: "cannot be placed".into(),
                help,
                ..LINT.finding(field.type_location, subject, message)
            },
            None,
            &[at],
        );
    }
    if !check.is_split() {
        return;
    }
    for argument in &check.seen.unshardable {
        let (subject, what, help) = match argument.what {
            Some(id) => (Subject::Type(id), format!("`{}` is not `Shardable`", types[id].name), format!("derive `Shardable` for `{}`", types[id].name)),
            None => (Subject::Code, "a part of its type is not known to be `Shardable`".into(), "pass its tensors as arguments of their own, or in a struct that derives `Shardable`".into()),
        };
        let finding = Finding {
            label: "stays where it is".into(),
            related: argument
                .what
                .map(|id| (types[id].location, "defined here".into()))
                .into_iter()
                .collect(),
            cut: Some("the callee on another GPU than this argument's tensors".into()),
            help,
            ..LINT.finding(
                argument.location,
                subject,
                format!(
                    "an argument with tensors crosses a call in split `{}`, and {what}",
                    ty.name
                ),
            )
        };
        check.report(finding, argument.function, &[]);
    }
}
