//! A type with joins, or with a list of layers, does not say where it may be cut.

use super::check::Check;
use super::joins;
use crate::attrs::{Declaration, attribute};
use crate::edit::{Editor, Mended};
use crate::program::list_of_blocks;
use crate::report::{Finding, Level, Lint, Subject};

pub(super) static LINT: Lint = Lint {
    name: "missing_declaration",
    level: Level::Deny,
    summary: "A type with joins, or with a list of layers, does not say where it may be cut.",
    explanation: r#"A type whose children's outputs meet has to stay on one device, and one that owns the model's layers
has to be cut. The declaration records which, so that a later change to the code is checked against it. The finding
names the declaration that was inferred. The derive makes the same check, where its own file is enough to prove it.

A type with no weights, and a chain of children with no list of blocks among them, need none: they are whole.
In code with no annotation at all, the types of every model are reported. Otherwise only those that derive
`Shardable` are.

```rust
#[derive(Shardable)]
struct Block { mlp: Linear }

impl Block {
    fn forward(&self, x: &Tensor) -> Result<Tensor> { x + self.mlp.forward(x)? }
}
```

Write instead:

```rust
#[derive(Shardable)]
#[shard(residual)]
struct Block { mlp: Linear }

impl Block {
    fn forward(&self, x: &Tensor) -> Result<Tensor> { x + self.mlp.forward(x)? }
}
```
"#,
};

pub(super) fn check(check: &mut Check) {
    let (ty, name) = (check.ty, &check.ty.name);
    if !ty.declared.is_empty() || ty.inferred.is_empty() {
        return;
    }
    let blocks = list_of_blocks(check.program, check.id);
    let derive = match ty.is_shardable {
        true => "",
        false => "`#[derive(Shardable)]` and ",
    };
    let is_split = ty.inferred == [Declaration::Split];
    let join = ty
        .joins
        .iter()
        .min_by_key(|join| join.kind)
        .filter(|_| !is_split);
    let list = ty.stack.or(blocks).map(|field| &ty.fields[field]);
    let reason = match (join, list) {
        (Some(join), _) if join.operands.is_empty() => join.reason(),
        (Some(join), _) => format!("in `{}`, {}", join.method, join.reason()),
        (None, Some(list)) if is_split => format!("`{}` holds the model's layers", list.name),
        (None, Some(list)) => format!(
            "`{}` holds layers, inside a part that is not cut",
            list.name
        ),
        (None, None) => return,
    };
    let mut help = format!("add {derive}`{}` to `{name}`", attribute(&ty.inferred));
    if is_split {
        help += " and `#[shardable]` to its impls";
    }
    if is_split && !ty.joins.is_empty() {
        help += ", and bridge its joins with `to_device`";
    }
    let finding = LINT.finding(
        ty.location,
        format!("`{name}` needs a declaration: {reason}"),
    );
    let finding = finding
        .about(Subject::Type(check.id.index()))
        .label("not declared")
        .help(help);
    let finding = match join {
        Some(join) => joins::explained(finding, join),
        None => finding.related(list.map(|list| (list.location, "the layers"))),
    };
    check.report(finding, None, &[]);
}

pub(super) fn fix(finding: &Finding, editor: &mut Editor) -> Mended {
    if let Subject::Type(id) = finding.subject {
        // Owners of stacks were split in an earlier step, so one that is still undeclared could not be split.
        match &editor.code.verdicts().types[id].inferred[..] {
            [Declaration::Split] => editor.declare(id.into(), &[Declaration::NoSplit]),
            inferred => editor.declare(id.into(), inferred),
        }
    }
    Ok(())
}
