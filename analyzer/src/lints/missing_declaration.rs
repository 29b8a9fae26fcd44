//! A type has joins or a list of layers, and does not say whether it may be cut.

use super::check::Check;
use super::joins;
use crate::attrs::{Declaration, attribute};
use crate::edit::{Editor, Mended};
use crate::program::list_of_blocks;
use crate::report::{Finding, Level, Lint, Subject};

pub(super) static LINT: Lint = Lint {
    name: "missing_declaration",
    level: Level::Deny,
    summary: "A type has joins or a list of layers, and does not say whether it may be cut.",
    explanation: r#"A *join* is an operation on tensors that a plan could put on different devices, such as a residual
sum. A type that has joins usually has to stay *whole*, on one device. A type that owns the model's list of layers has
to be `split`, so that a plan can spread them. The declaration records which of the two you mean, and later changes to
the code are checked against it.

The finding names the declaration to write, and `--fix` writes it. The derive reports the same error at compile time, if
the type's own file is enough to prove it.

A type needs no declaration if it has no weights, or if it only calls its children one after another and has no list of
blocks. Such a type is whole.

If nothing in the checked code is annotated yet, this lint checks every part of every model. Otherwise it checks only
the types that derive `Shardable`.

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
