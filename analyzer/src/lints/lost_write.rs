//! A split type writes in place, and may then use a copy that the write has not reached.

use super::check::Check;
use crate::report::{Level, Lint};

pub(super) static LINT: Lint = Lint {
    name: "lost_write",
    level: Level::Deny,
    summary: "A split type writes in place, and may then use a copy that the write has not reached.",
    explanation: r#"When a tensor has copies on other devices, the runtime keeps them equal. It carries a write in
place, such as `slice_set`, to the copies at each call of a child and after each statement of a `#[shardable]` method.
It cannot do so in the middle of a statement or of a helper function. Code that uses a copy there reads the old values,
and gets no error. End the statement or the helper after the write.

The lint also reports a write into a CPU tensor that was earlier moved with `to_device`. On a GPU, that call gave a
copy, which the write does not change. Under a plan that computes on the CPU, it gave the tensor itself, which the write
does change. Make a new tensor for each such move.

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
