//! A split type asks whether its stored device is a CPU or a GPU, which rules out some plans.

use super::check::Check;
use super::device_kind_branch::{advised, stored_tests};
use crate::report::{Level, Lint};

pub(super) static LINT: Lint = Lint {
    name: "stored_device_kind",
    level: Level::Warn,
    summary: "A split type asks whether its stored device is a CPU or a GPU, which rules out some plans.",
    explanation: r#"A test such as `self.device.is_cpu()` gives the right answer for all the layers of a `split` type
only if they all compute on the same kind of device. `#[shardable]` records the test, and the loader refuses any plan
that computes some of those layers on the CPU and others on a GPU. So the model never gives wrong values, but it cannot
use those plans.

To allow them, do the same on every device, or decide inside a whole layer.

```rust
#[derive(Shardable)]
#[shard(split)]
struct Model { layers: Vec<Linear>, device: Device }

#[shardable]
impl Model {
    fn mask(&self, length: usize) -> Result<Option<Tensor>> {
        if self.device.is_cpu() { return Ok(None) }
        Tensor::tril2(length, DType::F32, &self.device).map(Some)
    }
}
```

Write instead:

```rust
#[derive(Shardable)]
#[shard(split)]
struct Model { layers: Vec<Linear>, device: Device }

#[shardable]
impl Model {
    fn mask(&self, length: usize) -> Result<Option<Tensor>> {
        Tensor::tril2(length, DType::F32, &self.device).map(Some)
    }
}
```
"#,
};

pub(super) fn check(check: &mut Check) {
    for (function, location) in stored_tests(check) {
        let message = format!(
            "split `{}` branches on its device's kind, so plans that mix the CPU and GPUs are refused",
            check.ty.name
        );
        let finding = advised(LINT.finding(location, message)).label("decides for every layer");
        check.report(finding, Some(function), &[]);
    }
}
