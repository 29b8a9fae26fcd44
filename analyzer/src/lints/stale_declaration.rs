//! A declaration names a kind of join that the code does not have.

use super::{Check, Level, Lint, attribute};
use crate::attrs::Declaration;
use crate::report::{Finding, JoinKind, Subject};

pub(super) static LINT: Lint = Lint {
    name: "stale_declaration",
    level: Level::Warn,
    summary: "A declaration names a kind of join that the code does not have.",
    explanation: r#"`residual` and `attention` tell a reader why a type is whole. When that join is gone, the reason is wrong, and the
type may be whole for nothing. It is still safe. `no_split` gives no reason, and is never stale.

```rust
#[derive(Shardable)]
#[shard(residual)]
struct Mlp { up: Linear, down: Linear }

impl Mlp {
    fn forward(&self, x: &Tensor) -> Result<Tensor> { x.apply(&self.up)?.apply(&self.down) }
}
```

Write instead:

```rust
#[derive(Shardable)]
struct Mlp { up: Linear, down: Linear }

impl Mlp {
    fn forward(&self, x: &Tensor) -> Result<Tensor> { x.apply(&self.up)?.apply(&self.down) }
}
```
"#,
    check,
};

fn check(check: &mut Check) {
    let ty = check.ty;
    for (declaration, location) in &ty.declared {
        let kind = match declaration {
            Declaration::Residual => JoinKind::Residual,
            Declaration::Attention => JoinKind::Attention,
            Declaration::NoSplit | Declaration::Split => continue,
        };
        // Code that cannot be seen may hold the join, and one fused projection makes attention without any.
        let is_fused = kind == JoinKind::Attention && check.seen.multiplies_activations;
        if is_fused
            || ty
                .joins
                .iter()
                .any(|join| join.kind == kind || join.kind == JoinKind::Unknown)
        {
            continue;
        }
        let help = match &ty.inferred[..] {
            [] => "remove it: a type with no declaration is whole".into(),
            inferred => format!("write `{}`", attribute(inferred)),
        };
        let message = format!(
            "`{}` is declared `{1}`, but has no {1} join",
            ty.name,
            declaration.keyword()
        );
        check.report(
            Finding {
                label: "nothing supports this".into(),
                help,
                ..LINT.finding(*location, Subject::Type(check.id), message)
            },
            None,
            &[],
        );
    }
}
