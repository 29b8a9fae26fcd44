//! A type uses a tensor or a device that no plan places, such as one in a `static`.

use super::check::Check;
use super::{unanalysed_code, unplaced};
use crate::report::{Level, Lint};

pub(super) static LINT: Lint = Lint {
    name: "global_tensor",
    level: Level::Deny,
    summary: "A type uses a tensor or a device that no plan places, such as one in a `static`.",
    explanation: r#"A plan places the fields of a model. It does not place a `static`, a thread-local, or a device that
the code opens by its number. A layer that computes with a tensor, a `Device` or a library's handle from one of those
works only while the layer is on that same GPU.

There are three ways to mend it:

- Keep the value in a field, and make it on `vb.device()`. Each device then gets its own. If the value is a `VarMap`,
  pass it to the constructor.
- Use the device of an input.
- Move the global tensor to the input's device at each call, with `shardable::transfer`.

The lint also reports a closure, a trait object or an opaque field that keeps a constructor's `Device` parameter, or a
tensor made on it. The loader moves an ordinary field that was made on the wrong device, but it cannot see into those.
Such a parameter is fine if every caller passes `vb.device()` or the CPU.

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
