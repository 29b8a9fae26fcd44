//! A stored closure captures something that was made on the builder's device.

use std::collections::HashSet;

use super::{Check, Level, Lint};
use crate::foreign::{self, TensorMethod};
use crate::ir::{self, Expr, ExprKind, Pattern};
use crate::program::{FnId, Program};
use crate::report::{Finding, Location, Subject};
use crate::routing;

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
    let mut made = Derived::new(|call| &*call.name == "device");
    let mut weights = Derived::new(reads_weight);
    let mut findings = Vec::new();
    body.any(&mut |expr| {
        made.follow(expr);
        weights.follow(expr);
        // A weight that is summed into it makes the loader build it beside the closure.
        if let ExprKind::Assign(operands) = &expr.kind
            && let ExprKind::Local(local) = operands[0].kind
            && weights.gives(&operands[1])
        {
            made.locals.remove(&local);
        }
        let captured = stored_closure(expr).and_then(|closure| unbridged(closure, &made.locals));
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

fn reads_weight(call: &ir::MethodCall) -> bool {
    let is_request = matches!(&*call.name, "get" | "get_with_hints") && call.arguments.len() > 1;
    is_request || routing::gives_weight(&call.name)
}

/// The devices and tensors that come from one kind of method call.
struct Derived {
    is_origin: fn(&ir::MethodCall) -> bool,
    locals: HashSet<ir::Local>,
}

impl Derived {
    fn new(is_origin: fn(&ir::MethodCall) -> bool) -> Self {
        Self {
            is_origin,
            locals: HashSet::new(),
        }
    }

    /// Takes in the variables that `expr` binds to such a value.
    fn follow(&mut self, expr: &Expr) {
        if let ExprKind::Let(statement) = &expr.kind
            && self.gives(&statement.value)
        {
            bound(&statement.pattern, &mut self.locals);
        }
    }

    fn gives(&self, value: &Expr) -> bool {
        let any = |parts: &[Expr]| parts.iter().any(|part| self.gives(part));
        match &value.kind {
            ExprKind::Local(local) => self.locals.contains(local),
            ExprKind::Borrow(inner) | ExprKind::Deref(inner) | ExprKind::Try(inner) => {
                self.gives(inner)
            }
            ExprKind::Method(call) if (self.is_origin)(call) => true,
            ExprKind::Method(call) if &*call.name == "to_device" => any(&call.arguments),
            ExprKind::Method(call) => {
                !matches!(
                    foreign::tensor_method(&call.name),
                    Some(TensorMethod::Describes | TensorMethod::Downloads)
                ) && self.gives(&call.receiver)
            }
            ExprKind::Call(_, parts) | ExprKind::Tuple(parts) | ExprKind::List(parts) => any(parts),
            ExprKind::Arithmetic(_, operands) => any(&operands[..]),
            _ => false,
        }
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
