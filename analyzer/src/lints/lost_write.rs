//! A split type writes in place, and may then use a copy that the write has not reached.

use super::check::Check;
use crate::report::{Level, Lint};

pub(super) static LINT: Lint = Lint {
    name: "lost_write",
    level: Level::Deny,
    summary: "A split type writes in place, and may then use a copy that the write has not reached.",
    explanation: r#"A tensor and its copies on other devices are one value. The runtime carries a write such as
`slice_set` to them at each call of a child, and after each statement of a `#[shardable]` method. Inside one statement
or one helper it cannot, so a tensor on another device may still have the old values there. Nothing fails. End the
statement or the helper after the write.

It also reports a write into a tensor on the CPU after a bridge from there. That bridge gives a copy on one GPU, and
the tensor itself under a plan that computes on the CPU. Make a new tensor for each bridge.

```rust
#[derive(Shardable)]
#[shard(split)]
struct Model { head: Linear }

fn clear_and_sum(out: &Tensor, y: &Tensor) -> Result<Tensor> {
    out.zero_set()?;
    y.sum_all()
}

#[shardable]
impl Model {
    fn forward(&self, x: &Tensor) -> Result<Tensor> { clear_and_sum(x, &self.head.forward(x)?) }
}
```

Write instead:

```rust
#[derive(Shardable)]
#[shard(split)]
struct Model { head: Linear }

#[shardable]
impl Model {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let y = self.head.forward(x)?;
        x.zero_set()?;
        y.sum_all()
    }
}
```
"#,
};

pub(super) fn check(check: &mut Check) {
    let (writes, name) = (&check.seen.writes, &check.ty.name);
    let stale = (
        "uses a tensor before a write on another device has reached its copies",
        "written here",
        "write in a statement of its own in the `#[shardable]` method, and use the other tensors after that",
    );
    let staged = (
        "writes into a tensor on the CPU, which an earlier bridge may not have copied",
        "a copy, or the tensor itself",
        "make a new tensor for each bridge from the CPU",
    );
    for (found, (what, related, help)) in [(&writes.stale, stale), (&writes.staged, staged)] {
        for at in found {
            let finding = LINT
                .finding(at.location, format!("split `{name}` {what}"))
                .label("gives other values under some plans")
                .related([(at.what, related)])
                .cut("the tensor and its copy on different devices")
                .help(help);
            check.report(finding, at.function, &[]);
        }
    }
}
