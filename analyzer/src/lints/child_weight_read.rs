//! A split type computes with a child's weight without calling the child.

use super::check::Check;
use super::joins;

pub(super) use super::joins::fix;
use crate::report::{Level, Lint};

pub(super) static LINT: Lint = Lint {
    name: "child_weight_read",
    level: Level::Deny,
    summary: "A split type computes with a child's weight without calling the child.",
    explanation: r#"A child's weight is on the child's device. If the child is offloaded, the runtime fetches the weight
ahead of time only for the child's own calls. So a parent that computes with the weight, as a tied output head does,
either fails with a device mismatch or waits for the weight to be fetched.

Move the activation to the weight's device. The runtime then also keeps that child on its device, and does not offload
it. Moving the weight to the activation would copy it at every call, so that is still reported. It is fine to read only
the weight's shape or dtype.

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
