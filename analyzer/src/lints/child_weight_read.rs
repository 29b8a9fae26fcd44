//! A split type computes with a child's weight without calling the child.

use super::check::Check;
use super::joins;

pub(super) use super::joins::fix;
use crate::report::{Level, Lint};

pub(super) static LINT: Lint = Lint {
    name: "child_weight_read",
    level: Level::Deny,
    summary: "A split type computes with a child's weight without calling the child.",
    explanation: r#"A child's weight is on the child's device, and under offload it is prefetched only for the child's
own calls. Reading it from the parent, as a tied output head does, mismatches or is slow.

Move the activation to the weight. That bridge also keeps the child resident. Moving the weight to the activation
copies it at every call, and is still reported. Reading only its shape or its dtype is fine.

```rust
#[derive(Shardable)]
#[shard(split)]
struct Model { embed: Embedding, norm: RmsNorm }

#[shardable]
impl Model {
    fn logits(&self, x: &Tensor) -> Result<Tensor> {
        self.norm.forward(x)?.matmul(&self.embed.embeddings().t()?)
    }
}
```

Write instead:

```rust
#[derive(Shardable)]
#[shard(split)]
struct Model { embed: Embedding, norm: RmsNorm }

#[shardable]
impl Model {
    fn logits(&self, x: &Tensor) -> Result<Tensor> {
        let table = self.embed.embeddings();
        self.norm.forward(x)?.to_device(table.device())?.matmul(&table.t()?)
    }
}
```
"#,
};

pub(super) fn check(check: &mut Check) {
    joins::report(check, &LINT, joins::Family::Weight, |name, join| {
        (joins::unbridged(name, join), joins::bridge(join))
    });
    let (ty, name) = (check.ty, &check.ty.name);
    for read in &check.seen.weights.found {
        let weight = read.what.describe();
        let message = format!("split `{name}` computes with {weight}, and bridges nothing to it");
        let mut finding = LINT
            .finding(read.location, message)
            .label("read without a call")
            .help(
                "call the child instead, or move an activation to the weight with \
            `x.to_device(weight.device())?`",
            );
        let child = read.what.field.map(|field| &ty.fields[field].name);
        finding.cut = child.map(|child| format!("`{child}` offloaded to the CPU or to disk"));
        check.report(finding, read.function, read.what.field.as_slice());
    }
}
