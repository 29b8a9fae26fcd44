//! A layer depends on the identity of a tensor argument, but may be given a copy.

use super::check::Check;
use crate::domain::Kind;
use crate::flow::{At, Callee, Event, Observer, Scene, Viewpoint};
use crate::ids::TypeId;
use crate::report::{Level, Lint};

pub(super) static LINT: Lint = Lint {
    name: "tensor_identity",
    level: Level::Deny,
    summary: "A layer depends on the identity of a tensor argument, but may be given a copy.",
    explanation: r#"If a layer is on another device than its argument, it gets a copy. The copy has a new `id()` at each
call, it is not a variable, and a `GradStore` has no entry for it. So a cache that is keyed by `id()` always misses.
Code that calls `is_variable()`, or looks up the gradient of its argument, takes another path than it does on one GPU.

Let the caller tell the layer what it has to know, with a flag or a number. If the layer needs the gradient with respect
to an argument, make a variable in the layer with `Var::from_tensor(&x.detach())`, and compute with that variable.

```rust
#[derive(Shardable)]
struct Memory { #[shard(skip)] prompt: Option<TensorId>, steps: usize }

impl Memory {
    fn step(&mut self, context: &Tensor) {
        if self.prompt.replace(context.id()) != Some(context.id()) { self.steps = 0 }
    }
}
```

Write instead:

```rust
#[derive(Shardable)]
struct Memory { steps: usize }

impl Memory {
    fn step(&mut self, is_new_prompt: bool) {
        if is_new_prompt { self.steps = 0 }
    }
}
```
"#,
};

/// Where the identity of an argument is asked for, each with that argument's name.
#[derive(Default)]
struct Questions(Vec<At<String>>);

impl Observer for Questions {
    fn see(&mut self, event: &Event, scene: &Scene) {
        let Event::Identifies(source) = *event else {
            return;
        };
        let source = &scene.sources[source];
        let is_given = match scene.viewpoint {
            Viewpoint::Building => scene.is_deferred && source.kind == Kind::Unknown,
            _ => source.is_given() || source.kind == Kind::Argument,
        };
        // Later questions about one argument repeat the same mistake.
        let question = scene.here(source.label.to_string());
        let mut known = self.0.iter();
        if is_given && !known.any(|it| it.function == question.function && it.what == question.what)
        {
            question.add_to(&mut self.0);
        }
    }
}

pub(super) fn check(check: &mut Check) {
    let program = check.program;
    let asks = |id: TypeId| check.verdicts.seen[id].coverage.asks_identity;
    if !program.under([check.id]).into_iter().any(asks) && !check.hides_code() {
        return;
    }
    // Only a call from a split type copies arguments. A part of a whole type is judged by what that gives it.
    let holds = |id: &_| program.children(*id).iter().any(|it| it.0 == check.id);
    let annotated = (program.types.indices()).filter(|id| program.types[*id].is_annotated());
    let holders = Vec::from_iter(annotated.filter(holds));
    let is_unit = holders.is_empty() || holders.iter().any(|id| program.is_split(*id));
    let mut seen = Questions::default();
    let own = &program.types[check.id].functions;
    for function in check.entries() {
        if !own.contains(&function) || is_unit && !check.is_split() {
            let (ty, fields) = (program.target(function), &Default::default());
            let callee = Callee {
                ty,
                arguments: &[],
                literal: None,
                fields,
            };
            check.observe(Viewpoint::Callee(&callee), [function], &mut seen);
        }
    }
    if check.hides_code() {
        check.observe(Viewpoint::Building, program.makers(check.id), &mut seen);
    }
    for question in seen.0 {
        let message = format!(
            "`{}` depends on which tensor `{}` is, and may get a copy of it",
            check.ty.name, question.what
        );
        let finding = LINT
            .finding(question.location, message)
            .label("a copy gives another answer")
            .cut("the layer on another device than this tensor")
            .help(
                "let the caller pass a flag or a number; for a gradient, compute with \
                `Var::from_tensor(&x.detach())?` and ask for that variable's",
            );
        check.report_once(finding, question.function);
    }
}
