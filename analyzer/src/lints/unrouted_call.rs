//! A child of a split type is called in a way that `#[shardable]` cannot rewrite.

use super::check::Check;
use super::joins;

pub(super) use super::joins::fix;
use crate::observers::Observations;
use crate::program::Program;
use crate::report::{Finding, JoinKind, Level, Lint, Origin, OriginKind};

pub(super) static LINT: Lint = Lint {
    name: "unrouted_call",
    level: Level::Deny,
    summary: "A child of a split type is called in a way that `#[shardable]` cannot rewrite.",
    explanation: r#"`#[shardable]` rewrites a call of a child so that its arguments move to the child's device. It can
do that only for a method call in its own impl whose receiver comes from a field of `self`. The arguments stay where
they are in these cases:

- The call is in a helper function, in an `async` method, in a trait's default method, or in a macro other than `vec!`.
- The call is written as a function call, such as `Module::forward(&child, x)`.
- The child was coerced to `&dyn Module`.
- Code outside the model makes the call, through a public field or an accessor.
- The argument is an iterator, a closure or a cast.

Make the call in the `#[shardable]` impl, or move the argument to the child's device yourself. Outside the model,
`Loaded::device_of(&child)` gives that device.

```rust
#[derive(Shardable)]
#[shard(split)]
struct Model { head: Linear }

fn project(head: &Linear, x: &Tensor) -> Result<Tensor> { head.forward(x) }

#[shardable]
impl Model {
    fn forward(&self, x: &Tensor) -> Result<Tensor> { project(&self.head, x) }
}
```

Write instead:

```rust
#[derive(Shardable)]
#[shard(split)]
struct Model { head: Linear }

#[shardable]
impl Model {
    fn forward(&self, x: &Tensor) -> Result<Tensor> { self.head.forward(x) }
}
```
"#,
};

pub(super) fn check(check: &mut Check) {
    joins::report(check, &LINT, joins::Family::Unrouted, |name, join| {
        let help = match join.inner {
            _ if join.operation == "a stored closure" => {
                "a hook may have captured tensors of its own, so give it `x.to_device(&Device::Cpu)?`; \
                call a layer as a `Module`"
            }
            Some(_) => {
                "make the calls of children in the `#[shardable]` impl itself, or move the argument in the helper \
                with `shardable::transfer(&x, &shardable::device_of(child)?)`"
            }
            None => {
                "call the child, or assign to its field, through `self` in the `#[shardable]` impl, \
                or move each tensor to the child's device with `shardable::transfer`"
            }
        };
        (
            format!("unrouted call in split `{name}`: {}", join.reason()),
            help.into(),
        )
    });
}

/// Uses of a model's children by code that is not part of a model.
pub(super) fn in_callers(program: &Program, seen: &Observations) -> Vec<Finding> {
    let joins = (seen.joins.found.iter()).filter(|join| !join.what.operands.is_empty());
    let findings = joins.filter_map(|join| {
        let is_of_child =
            |origin: &&Origin| matches!(origin.kind, OriginKind::Child | OriginKind::Weight);
        let (what, help) = match join.what.kind == JoinKind::Unrouted
            || join.what.origins().iter().any(is_of_child)
        {
            true => (
                "a child of a split model is used from outside",
                "move the value to `Loaded::device_of(&child)` first",
            ),
            false => (
                "a split model's outputs meet outside its `#[shardable]` methods",
                "move one with `shardable::transfer`",
            ),
        };
        let finding = LINT.finding(join.location, format!("{what}: {}", join.what.reason()));
        let help = format!("give the model a `#[shardable]` method that does this, or {help}");
        (!program.impl_allows(join.function, LINT.name))
            .then(|| joins::explained(finding, &join.what).help(help))
    });
    findings.collect()
}
