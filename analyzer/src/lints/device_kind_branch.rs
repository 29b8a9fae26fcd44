//! A split type, or a constructor, decides something by the kind of one device.

use super::{Check, Level, Lint};
use crate::ir::{self, Receiver};
use crate::report::{Finding, Location, Subject};

pub(super) static LINT: Lint = Lint {
    name: "device_kind_branch",
    level: Level::Deny,
    summary: "A split type, or a constructor, decides something by the kind of one device.",
    explanation: r#"A plan may put some layers on the CPU and others on GPUs. A `split` type that asks one device whether it is a CPU
decides for layers that are on another. If it leaves out the causal mask because the CPU's attention kernel needs
none, the layers on a GPU run without one, and nothing fails.

A test of the type's own field, such as `self.device.is_cpu()`, is left to `stored_device_kind`.

A constructor cannot ask either: under a plan with several devices, `vb.device()` is the CPU. Decide inside the
whole layer, at each call, from the device of its input.

```rust
#[derive(Shardable)]
#[shard(split)]
struct Model { layers: Vec<Linear>, device: Device }

#[shardable]
impl Model {
    fn mask(&self, x: &Tensor, length: usize) -> Result<Option<Tensor>> {
        if x.device().is_cpu() { return Ok(None) }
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
    check,
};

fn check(check: &mut Check) {
    let (name, program) = (&check.ty.name, check.program);
    let own = &program.types[check.id].functions;
    let functions = own.iter().map(|id| &program.functions[*id]);
    let recorded: Vec<_> = functions
        .flat_map(|function| {
            function
                .def
                .stored_kind_tests
                .iter()
                .map(|span| Location::new(function.file, *span))
        })
        .collect();
    let in_methods = check
        .seen
        .kind_tests
        .iter()
        .filter(|test| check.is_split() && !recorded.contains(&test.location));
    let mut tests: Vec<_> = in_methods
        .map(|test| (test.location, test.function, format!("split `{name}`")))
        .collect();
    for &id in own {
        let (def, file) = (program.functions[id].def, program.functions[id].file);
        let is_builder =
            |ty: &ir::Type| matches!(ty, ir::Type::Path(path) if path.last() == "VarBuilder");
        if def.receiver == Receiver::None
            && def
                .parameters
                .iter()
                .any(|parameter| parameter.ty.any(&is_builder))
        {
            tests.extend(def.kind_tests.iter().map(|span| {
                (
                    Location::new(file, *span),
                    Some(id),
                    format!("the constructor of `{name}`"),
                )
            }));
        }
    }
    for (location, function, owner) in tests {
        let finding = Finding {
            label: "true of some layers only".into(),
            cut: Some("some layers on a GPU and the others on the CPU".into()),
            help: "do the same on every device, or decide inside the whole layer from the device of its input".into(),
            ..LINT.finding(location, Subject::Code, format!("{owner} branches on a device's kind"))
        };
        check.report(finding, function, &[]);
    }
}
