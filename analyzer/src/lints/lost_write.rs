//! A split type writes in place into a tensor that may have been copied to another device.

use super::check::Check;
use crate::report::{Finding, Level, Lint, Subject};

pub(super) static LINT: Lint = Lint {
    name: "lost_write",
    level: Level::Deny,
    summary: "A split type writes in place into a tensor that may have been copied to another device.",
    explanation: r#"`to_device` gives a copy if it crosses between devices, and the tensor itself if it does not. So
after a `slice_set` or the like on either of the two, or on a view of one, the other has changed under some plans and
not under others. Nothing fails. The runtime carries the write across only at the next routed call, and never over a
bridge to or from the CPU. A routed call is a bridge too, for an argument that the child returns, keeps, or writes into
as state.

Move the new values to the tensor, and write there. If a copy is meant, or only one side is used again, make the
copy yourself with `copy` before the tensor is bridged or passed.

```rust
#[derive(Shardable)]
#[shard(split)]
struct Model { layers: Vec<Linear> }

#[shardable]
impl Model {
    fn fill(&self, x: &Tensor, out: &Tensor) -> Result<()> {
        let y = self.layers[0].forward(x)?;
        out.to_device(y.device())?.slice_set(&y, 0, 0)
    }
}
```

Write instead:

```rust
#[derive(Shardable)]
#[shard(split)]
struct Model { layers: Vec<Linear> }

#[shardable]
impl Model {
    fn fill(&self, x: &Tensor, out: &Tensor) -> Result<()> {
        let y = self.layers[0].forward(x)?;
        out.slice_set(&y.to_device(out.device())?, 0, 0)
    }
}
```
"#,
};

pub(super) fn check(check: &mut Check) {
    if !check.is_split() {
        return;
    }
    for write in &check.seen.writes.found {
        let message = format!(
            "split `{}` writes in place into a tensor that may have been copied to another device",
            check.ty.name
        );
        let finding = Finding {
            label: "seen on the other side only if both are on one device".into(),
            related: vec![(write.what, "a copy, or the tensor itself".into())],
            cut: Some("the two sides of the bridge on different devices".into()),
            help: "move the new values to the tensor and write there, \
                or call `.copy()?` on the tensor before it is bridged or passed"
                .into(),
            ..LINT.finding(write.location, Subject::Code, message)
        };
        check.report(finding, write.function, &[]);
    }
}
