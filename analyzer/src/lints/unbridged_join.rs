//! In a split type, tensors that may be on different devices meet in one operation.

use super::check::Check;
use super::joins;

pub(super) use super::joins::fix;
use crate::report::{JoinKind, Level, Lint};

pub(super) static LINT: Lint = Lint {
    name: "unbridged_join",
    level: Level::Deny,
    summary: "In a split type, tensors that may be on different devices meet in one operation.",
    explanation: r#"In a `split` type, each child, each tensor field and each argument may be on a device of its own.
`#[shardable]` moves the arguments of a call to the child that is called, and moves nothing else. So an operation on two
such values, a *join*, fails with a device mismatch under any plan that separates them.

Add a *bridge*, which is a `to_device` before the operation, or let `--fix` add it. Move the activation to the weight,
or the earlier value to the later one. If the type has no list of layers to spread, it is simpler to declare it whole.

If the lint cannot see the code of a function or a macro, it assumes that the code joins all the tensors that it is
given.

```rust
#[derive(Shardable)]
#[shard(split)]
struct Model { embed: Embedding, positions: Tensor }

#[shardable]
impl Model {
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        self.embed.forward(ids)?.broadcast_add(&self.positions)
    }
}
```

Write instead:

```rust
#[derive(Shardable)]
#[shard(split)]
struct Model { embed: Embedding, positions: Tensor }

#[shardable]
impl Model {
    fn forward(&self, ids: &Tensor) -> Result<Tensor> {
        let x = self.embed.forward(ids)?.to_device(self.positions.device())?;
        x.broadcast_add(&self.positions)
    }
}
```
"#,
};

pub(super) fn check(check: &mut Check) {
    let owns_stack = check.ty.stack.is_some();
    joins::report(check, &LINT, joins::Family::Values, |name, join| {
        let declaration = match join.kind {
            JoinKind::Attention | JoinKind::Residual => join.kind.name(),
            _ => "no_split",
        };
        let mut help = joins::bridge(join);
        if !owns_stack {
            help += &format!(", or keep `{name}` whole with `#[shard({declaration})]`");
        }
        (joins::unbridged(name, join), help)
    });
}
