//! A split type asks whether one device is a CPU or a GPU, and uses the answer for all its layers.

use super::check::Check;
use crate::ids::FnId;
use crate::ir::{Expr, ExprKind, Span};
use crate::report::{Finding, Level, Lint, Location};

pub(super) static LINT: Lint = Lint {
    name: "device_kind_branch",
    level: Level::Deny,
    summary: "A split type asks whether one device is a CPU or a GPU, and uses the answer for all its layers.",
    explanation: r#"A plan may put some layers on the CPU and others on GPUs, so one device's kind says nothing about
the other layers. Suppose that a `split` type leaves out the causal mask when its input is on the CPU, because the CPU's
attention kernel needs none. Its layers on a GPU then run without a mask, and give wrong values with no error.

The constructor of a `split` type may not ask either, since the type would keep one answer for all its layers. It may
ask only in order to refuse a device with an error.

Do the same on every device, or decide inside a whole layer. A whole layer may ask at each call, or in its constructor,
where `vb.device()` is that layer's own device.

A test of the type's own field, such as `self.device.is_cpu()`, is reported by `stored_device_kind` instead.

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
};

pub(super) fn check(check: &mut Check) {
    let (name, program, recorded) = (&check.ty.name, check.program, stored_tests(check));
    let report = |location, function, owner: &str| {
        let message = format!("{owner} `{name}` branches on a device's kind");
        let finding = advised(LINT.finding(location, message)).label("true of some layers only");
        (finding, function)
    };
    let in_methods = (check.seen.coverage.kind_tests.iter())
        .filter(|test| recorded.iter().all(|(_, at)| *at != test.location));
    let mut found = Vec::from_iter(in_methods.map(|it| report(it.location, it.function, "split")));
    for &id in &program.types[check.id].functions {
        let (def, file) = (program.functions[id].def, program.functions[id].file);
        let is_constructor =
            !def.is_method() && (program.takes_builder(id) || program.takes_gguf(id));
        for test in def.kind_tests.iter().filter(|_| is_constructor) {
            if !def.has(|expr| only_refuses(expr, *test)) {
                found.push(report(
                    Location::new(file, *test),
                    Some(id),
                    "the constructor of",
                ));
            }
        }
    }
    for (finding, function) in found {
        check.report(finding, function, &[]);
    }
}

/// Whether `expr` is an `if` or a `match` around `test` whose branches only fail or do nothing. That is harmless:
/// either the load fails, or every layer is built alike.
fn only_refuses(expr: &Expr, test: Span) -> bool {
    expr.span.start <= test.start
        && test.end <= expr.span.end
        && match &expr.kind {
            // A missing `else` has the span of the first branch.
            ExprKind::If(parts) => {
                fails_or_passes(&parts[1])
                    && (parts[2].span == parts[1].span || fails_or_passes(&parts[2]))
            }
            ExprKind::Match(_, arms) => arms.iter().all(|arm| fails_or_passes(&arm.body)),
            _ => false,
        }
}

fn fails_or_passes(branch: &Expr) -> bool {
    match &branch.kind {
        ExprKind::Fail(_) => true,
        ExprKind::Return(value) => {
            matches!(&value.kind, ExprKind::Call(function, _) if matches!(&function.kind, ExprKind::Path(path)
                if path.last() == "Err"))
        }
        ExprKind::Block(..) | ExprKind::Familiar(_) => {
            branch.parts().into_iter().all(fails_or_passes)
        }
        ExprKind::Tuple(members) => members.is_empty(),
        _ => false,
    }
}

/// The type's tests of its own stored device, which `#[shardable]` records for the loader.
pub(super) fn stored_tests(check: &Check) -> Vec<(FnId, Location)> {
    let mut tests = Vec::new();
    for &id in &check.program.types[check.id].functions {
        let function = &check.program.functions[id];
        let spans = function.def.stored_kind_tests.iter();
        tests.extend(spans.map(|span| (id, Location::new(function.file, *span))));
    }
    tests
}

/// Adds the cut and the fix, which are the same for any test of a device's kind.
pub(super) fn advised(finding: Finding) -> Finding {
    let help = "do the same on every device, or decide inside the whole layer from the device of its input";
    (finding.help(help)).cut("some layers on a GPU and the others on the CPU")
}
