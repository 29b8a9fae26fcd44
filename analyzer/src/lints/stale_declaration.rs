//! A declaration names a kind of join that the code does not have.

use super::check::Check;
use crate::attrs::{Declaration, attribute};
use crate::edit::{Editor, Mended};
use crate::report::{Finding, JoinKind, Level, Lint, Subject};

pub(super) static LINT: Lint = Lint {
    name: "stale_declaration",
    level: Level::Warn,
    summary: "A declaration names a kind of join that the code does not have.",
    explanation: r#"`residual` and `attention` both keep a type whole, and tell a reader why: the type has a residual
sum, or an attention product. If the code no longer has that operation, the declaration gives a wrong reason. The model
is still safe. Remove the declaration, or write the one that the finding names. `no_split` gives no reason, so it is
never stale.

The lint also reports `apart` on a field of a `split` type. It has no effect there, since a plan already places each
child of such a type by itself.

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
    let fields = check.program.types[check.id].def.fields.iter().enumerate();
    for (at, field) in fields.filter(|(_, field)| field.apart) {
        if check.is_split() {
            let (host, name) = (&ty.name, &field.name);
            let message = format!("`{host}.{name}` needs no `apart`, since `{host}` is split");
            let finding = (LINT.finding(ty.fields[at].location, message))
                .about(Subject::Field(check.id.index(), at))
                .label("placed by itself already")
                .help("remove `apart`");
            check.report(finding, None, &[at]);
        }
    }
}

pub(super) fn fix(finding: &Finding, editor: &mut Editor) -> Mended {
    let file = &editor.code.files[finding.location.file];
    match finding.subject {
        Subject::Type(id) => editor.undeclare(id.into(), file.at(finding.location)),
        Subject::Field(id, at) => editor.unmark_field(id.into(), at, "apart"),
        _ => {}
    }
    Ok(())
}
