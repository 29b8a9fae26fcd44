//! A whole type owns the model's stack of layers.

use super::check::Check;

use crate::attrs::Declaration;
use crate::report::{Finding, Level, Lint, Subject};

pub(super) static LINT: Lint = Lint {
    name: "trapped_stack",
    level: Level::Warn,
    summary: "A whole type owns the model's stack of layers.",
    explanation: r#"A whole type lives on one device with all that it holds. If that includes the model's layers, no
plan can spread them. It is safe, and useless for a model that does not fit one GPU. Declare it `split` and bridge its
joins.

Only outermost lists count. The experts inside a decoder layer are not reported.

```rust
#[derive(Shardable)]
#[shard(no_split)]
struct Model { layers: Vec<Linear> }
```

Write instead:

```rust
#[derive(Shardable)]
#[shard(split)]
struct Model { layers: Vec<Linear> }
```
"#,
};

pub(super) fn check(check: &mut Check) {
    let ty = check.ty;
    let (Some((_, location)), Some(at)) = (ty.declared.first(), ty.stack) else {
        return;
    };
    if check.is_split() || ty.inferred != [Declaration::Split] {
        return;
    }
    let field = &ty.fields[at];
    let joins = ty
        .joins
        .iter()
        .map(|join| (join.location, "needs a bridge".into()));
    let finding = Finding {
        label: "declared whole here".into(),
        related: [(field.location, "the layers".into())]
            .into_iter()
            .chain(joins)
            .collect(),
        help: format!(
            "declare it `#[shard(split)]`, put `#[shardable]` on its impls{}",
            if ty.joins.is_empty() {
                ""
            } else {
                ", and bridge its joins"
            }
        ),
        ..LINT.finding(
            *location,
            Subject::Type(check.id.index()),
            format!(
                "whole `{}` keeps all the layers of `{}` on one device",
                ty.name, field.name
            ),
        )
    };
    check.report(finding, None, &[at]);
}
