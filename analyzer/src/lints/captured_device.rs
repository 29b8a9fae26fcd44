//! A closure or an opaque value keeps a device that does not follow the plan.

use super::check::Check;
use super::unanalysed_code;
use crate::report::{Finding, Level, Lint, Subject};
use crate::trace::captures;

pub(super) static LINT: Lint = Lint {
    name: "captured_device",
    level: Level::Deny,
    summary: "A closure or an opaque value keeps a device that does not follow the plan.",
    explanation: r#"The loader builds each unit with its own device as `vb.device()`, and moves the fields that were
made anywhere else. It cannot see into a closure, a trait object or an opaque field. If one of those makes or moves
tensors on another `Device`, or computes with a table that was made on it, it works only while its unit is there.

Such a device is one that the code opens, or a parameter beside the `VarBuilder`. A parameter is fine if every caller
gives it `vb.device()` or `Device::Cpu`.

```rust
#[derive(Shardable)]
struct Shift { apply: Func<'static> }

impl Shift {
    fn new(vb: VarBuilder, device: &Device) -> Result<Self> {
        let (bias, device) = (vb.get(8, "bias")?, device.clone());
        Ok(Self { apply: Func::new(move |x| x + &bias + Tensor::arange(0f32, 8., &device)?) })
    }
}
```

Write instead:

```rust
#[derive(Shardable)]
struct Shift { apply: Func<'static> }

impl Shift {
    fn new(vb: VarBuilder) -> Result<Self> {
        let (bias, device) = (vb.get(8, "bias")?, vb.device().clone());
        Ok(Self { apply: Func::new(move |x| x + &bias + Tensor::arange(0f32, 8., &device)?) })
    }
}
```
"#,
};

pub(super) fn check(check: &mut Check) {
    if !check.hides_code() {
        return;
    }
    let found = captures::of(check.program, check.id, check.constructors().collect());
    unanalysed_code::unfinished(check, found.unfinished);
    for used in found.devices {
        let name = &check.ty.name;
        let message = format!(
            "a closure or an opaque value of `{name}` computes on a device that no plan places"
        );
        let finding = Finding {
            label: "right on one device only".into(),
            related: vec![(used.what, "the device comes from here".into())],
            cut: Some(format!("this part of `{name}` on any other device")),
            help: "use `vb.device()` in the constructor, or the device of the closure's input"
                .into(),
            ..LINT.finding(used.location, Subject::Code, message)
        };
        check.report_once(finding, used.function);
    }
}
