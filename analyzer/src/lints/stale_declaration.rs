//! A declaration names a kind of join that the code does not have.

use super::check::Check;
use crate::attrs::attribute;

use crate::attrs::Declaration;
use crate::edit::{Editor, Mended};
use crate::report::{Finding, JoinKind, Level, Lint, Subject};

pub(super) static LINT: Lint = Lint {
    name: "stale_declaration",
    level: Level::Warn,
    summary: "A declaration names a kind of join that the code does not have.",
    explanation: r#"`residual` and `attention` tell a reader why a type is whole. When that join is gone, the reason is
wrong, and the type may be whole for nothing. It is still safe. `no_split` gives no reason, and is never stale.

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
};

pub(super) fn check(check: &mut Check) {
    let ty = check.ty;
    for (declaration, location) in &ty.declared {
        let kind = match declaration {
            Declaration::Residual => JoinKind::Residual,
            Declaration::Attention => JoinKind::Attention,
            Declaration::NoSplit | Declaration::Split => continue,
        };
        // Code that cannot be seen may hold the join, and one fused projection makes attention without any.
        let is_fused = kind == JoinKind::Attention && check.seen.joins.multiplies_activations;
        if is_fused || (ty.joins.iter()).any(|join| [kind, JoinKind::Unknown].contains(&join.kind))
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
            LINT.finding(*location, message)
                .about(Subject::Type(check.id.index()))
                .label("nothing supports this")
                .help(help),
            None,
            &[],
        );
    }
}

pub(super) fn fix(finding: &Finding, editor: &mut Editor) -> Mended {
    if let Subject::Type(id) = finding.subject {
        let file = &editor.code.files[finding.location.file];
        editor.undeclare(id.into(), file.at(finding.location));
    }
    Ok(())
}
