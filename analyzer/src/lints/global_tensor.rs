//! A type counts on the device of a global.

use super::check::Check;
use super::{unanalysed_code, unplaced};
use crate::report::{Level, Lint};

pub(super) static LINT: Lint = Lint {
    name: "global_tensor",
    level: Level::Deny,
    summary: "A type counts on the device of a global.",
    explanation: r#"A plan places a model's fields. It does not place a `static`, a thread-local, or a device that the
code opens by its number. A layer that computes with a tensor, a `Device` or a library's handle from one of those works
while the whole model is on that GPU, and fails on any other.

Keep the value in a field, and make it on `vb.device()`: each device then gets its own. Or use the device of an input,
or move a global tensor at each call with `shardable::transfer`. Pass a `VarMap` to the constructor.

The loader moves a field that was made on another device, but cannot see into a closure, a trait object or an opaque
field. So those may not compute on a `Device` parameter either, unless each caller gives `vb.device()` or the CPU.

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
        let finding = LINT
            .finding(reach.location, message)
            .label("right on one device only")
            .related([(reach.what.location, "from here")])
            .cut(format!("`{name}` on any device but that of `{global}`"))
            .help(
                "keep it in a field that is made on `vb.device()`, use the device of an input, \
                or move it with `shardable::transfer`",
            );
        check.report(finding, reach.function, &[]);
    }
    if !check.hides_code() {
        return;
    }
    let mut found = check.verdicts.captures(check.id);
    unanalysed_code::unfinished(check, found.unfinished);
    found.devices.sort();
    found.devices.dedup_by_key(|(field, _)| *field);
    for (at, origin) in found.devices {
        let (name, field) = (&check.ty.name, &check.ty.fields[at]);
        let message = format!(
            "`{name}.{}` hides a value on a device that no plan places",
            field.name
        );
        let finding = LINT
            .finding(field.location, message)
            .label("right on one device only")
            .related([(origin, "the device comes from here")])
            .cut(format!("this part of `{name}` on any other device"))
            .help("use `vb.device()` in the constructor, or the device of the closure's input");
        check.report(finding, None, &[at]);
    }
}
