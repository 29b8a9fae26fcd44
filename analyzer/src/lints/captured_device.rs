//! A stored closure captures something that was made on the builder's device.

use std::collections::HashSet;

use super::{Check, Level, Lint};
use crate::ir::{self, Expr, ExprKind, Pattern};
use crate::program::{FnId, Program};
use crate::report::{Finding, Location, Subject};

pub(super) static LINT: Lint = Lint {
    name: "captured_device",
    level: Level::Deny,
    summary: "A stored closure captures something that was made on the builder's device.",
    explanation: r#"Under a plan with several devices, `vb.device()` is the CPU, and the loader moves what was made on it afterwards.
It cannot reach into a closure. Weights from `vb.get` are loaded in the right place and may be captured, but a
computed table or the device itself stays on the CPU. Keep it in a field, or take the device from the closure's input.

```rust
#[derive(Shardable)]
struct Stem { shift: Func<'static> }

impl Stem {
    fn new(vb: VarBuilder) -> Result<Self> {
        let mean = Tensor::new(&[0.5f32], vb.device())?;
        Ok(Self { shift: Func::new(move |x| x.broadcast_sub(&mean)) })
    }
}
```

Write instead:

```rust
#[derive(Shardable)]
struct Stem { shift: Func<'static> }

impl Stem {
    fn new(vb: VarBuilder) -> Result<Self> {
        let mean = Tensor::new(&[0.5f32], vb.device())?;
        Ok(Self { shift: Func::new(move |x| x.broadcast_sub(&mean.to_device(x.device())?)) })
    }
}
```
"#,
    check,
};

fn check(check: &mut Check) {
    for &function in &check.program.types[check.id].functions {
        in_function(check.program, function)
            .into_iter()
            .for_each(|finding| check.report(finding, Some(function), &[]));
    }
}

/// The captures in one function, if it is a constructor.
pub(super) fn in_function(program: &Program, function: FnId) -> Vec<Finding> {
    let info = &program.functions[function];
    let Some(body) = info
        .def
        .body
        .as_ref()
        .filter(|_| program.is_constructor(function))
    else {
        return Vec::new();
    };
    let (mut made, mut findings) = (HashSet::new(), Vec::new());
    body.any(&mut |expr| {
        if let ExprKind::Let(statement) = &expr.kind
            && is_on_builder(&statement.value, &made)
        {
            bound(&statement.pattern, &mut made);
        }
        // Weights that are summed into it decide its device from then on.
        if let ExprKind::Assign(operands) = &expr.kind && let ExprKind::Local(local) = operands[0].kind {
            made.remove(&local);
        }
        let captured = stored_closure(expr).and_then(|closure| unbridged(closure, &made));
        findings.extend(captured.map(|span| Finding {
            label: "stays on the CPU".into(),
            cut: Some("the closure's owner on a GPU, under a plan with several devices".into()),
            help: "keep it in a field, or move it to the device of the closure's input with `to_device`".into(),
            ..LINT.finding(Location::new(info.file, span), Subject::Code, format!("a closure in `{}` captures a value made on the builder's device", info.def.name))
        }));
        false
    });
    findings
}

/// Whether a value is a device, or a tensor made on one, from `.device()` or from one of the variables in `made`.
fn is_on_builder(value: &Expr, made: &HashSet<ir::Local>) -> bool {
    match &value.kind {
        ExprKind::Local(local) => made.contains(local),
        ExprKind::Borrow(inner) | ExprKind::Deref(inner) | ExprKind::Try(inner) => {
            is_on_builder(inner, made)
        }
        ExprKind::Method(call) if &*call.name == "device" => true,
        ExprKind::Method(call) if &*call.name == "to_device" => call
            .arguments
            .iter()
            .any(|argument| is_on_builder(argument, made)),
        ExprKind::Method(call) => {
            !matches!(
                crate::foreign::tensor_method(&call.name),
                Some(
                    crate::foreign::TensorMethod::Describes
                        | crate::foreign::TensorMethod::Downloads
                )
            ) && is_on_builder(&call.receiver, made)
        }
        ExprKind::Call(_, parts) | ExprKind::Tuple(parts) | ExprKind::List(parts) => {
            parts.iter().any(|part| is_on_builder(part, made))
        }
        ExprKind::Arithmetic(_, operands) => {
            operands.iter().any(|operand| is_on_builder(operand, made))
        }
        _ => false,
    }
}

fn bound(pattern: &Pattern, locals: &mut HashSet<ir::Local>) {
    match pattern {
        Pattern::Bind { local, .. } => locals.extend([local]),
        Pattern::Typed(typed) => bound(&typed.0, locals),
        Pattern::Tuple(members) => members.iter().for_each(|member| bound(member, locals)),
        _ => {}
    }
}

/// The closure that an expression wraps as a module, or boxes.
fn stored_closure(expr: &Expr) -> Option<&ir::Closure> {
    let arguments = match &expr.kind {
        ExprKind::Call(function, arguments) if matches!(&function.kind, ExprKind::Path(path) if matches!(path.last(), "new" | "func" | "func_t")) => {
            arguments
        }
        ExprKind::Method(call) if &*call.name == "add_fn" => &call.arguments,
        _ => return None,
    };
    arguments.iter().find_map(|argument| match &argument.kind {
        ExprKind::Closure(closure) => Some(&**closure),
        _ => None,
    })
}

/// The first use in a closure of one of `made`, other than to move it.
fn unbridged(closure: &ir::Closure, made: &HashSet<ir::Local>) -> Option<ir::Span> {
    let (mut moved, mut found) = (Vec::new(), None);
    closure.body.any(&mut |expr| {
        match &expr.kind {
            ExprKind::Method(call) if &*call.name == "to_device" => {
                moved.push(call.receiver.span.start)
            }
            ExprKind::Local(local) if made.contains(local) && !moved.contains(&expr.span.start) => {
                found = Some(expr.span)
            }
            _ => {}
        }
        found.is_some()
    });
    found
}
