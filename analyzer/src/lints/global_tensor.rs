//! A type counts on the device of a global.

use super::check::Check;
use super::unplaced;
use crate::report::{Finding, Level, Lint, Subject};

pub(super) static LINT: Lint = Lint {
    name: "global_tensor",
    level: Level::Deny,
    summary: "A type counts on the device of a global.",
    explanation: r#"A plan places a model's fields. It does not place a `static`, a thread-local, or a device that the
code opens by its number. A layer that computes with a tensor, a `Device` or a library's handle from one of those works
while the whole model is on that GPU, and fails on any other.

Keep the value in a field, and make it on `vb.device()`: each device then gets its own. Or use the device of an input,
or move a global tensor at each call with `shardable::transfer`.

```rust
static DEVICE: LazyLock<Device> = LazyLock::new(|| Device::new_cuda(0).unwrap());

#[derive(Shardable)]
#[shard(no_split)]
struct Layer { proj: Linear }

impl Layer {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.proj.forward(x)?.broadcast_add(&Tensor::arange(0f32, 8., &DEVICE)?)
    }
}
```

Write instead:

```rust
#[derive(Shardable)]
#[shard(no_split)]
struct Layer { proj: Linear }

impl Layer {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.proj.forward(x)?.broadcast_add(&Tensor::arange(0f32, 8., x.device())?)
    }
}
```
"#,
};

pub(super) fn check(check: &mut Check) {
    for reach in unplaced::reaches(check)
        .into_iter()
        .filter(|reach| reach.what.field.is_none())
    {
        let (name, global) = (&check.ty.name, &reach.what.name);
        let message = format!(
            "in `{name}`, a value on the device of `{global}` {}, and no plan places that",
            reach.what.deed
        );
        let finding = Finding {
            label: "right on one device only".into(),
            related: vec![(reach.what.location, "from here".into())],
            cut: Some(format!("`{name}` on any device but that of `{global}`")),
            help: "keep it in a field that is made on `vb.device()`, use the device of an input, \
                or move it with `shardable::transfer`"
                .into(),
            ..LINT.finding(reach.location, Subject::Code, message)
        };
        check.report(finding, reach.function, &[]);
    }
}
