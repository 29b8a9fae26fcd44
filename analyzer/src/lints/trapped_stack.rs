//! A whole type holds the model's list of layers, so no plan can spread them.

use super::check::Check;
use crate::attrs::Declaration;
use crate::report::{Level, Lint, Subject};

pub(super) static LINT: Lint = Lint {
    name: "trapped_stack",
    level: Level::Warn,
    summary: "A whole type holds the model's list of layers, so no plan can spread them.",
    explanation: r#"A whole type lives on one device with all that it holds. If it holds the model's list of layers, the
*stack*, then no plan can spread those layers. That is safe, but a model that does not fit on one GPU cannot be loaded
across several. Declare the type `split`, and add a `to_device` at each place that the finding marks.

Only the outermost lists count. A list of experts inside a decoder layer is not reported.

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
    let (name, field) = (&ty.name, &ty.fields[at].name);
    let message = format!("whole `{name}` keeps all the layers of `{field}` on one device");
    let mut help = String::from("declare it `#[shard(split)]`, put `#[shardable]` on its impls");
    if !ty.joins.is_empty() {
        help += ", and bridge its joins";
    }
    let finding = (LINT.finding(*location, message))
        .about(Subject::Type(check.id.index()))
        .label("declared whole here")
        .related([(ty.fields[at].location, "the layers")])
        .related(ty.joins.iter().map(|it| (it.location, "needs a bridge")));
    check.report(finding.help(help), None, &[at]);
}
