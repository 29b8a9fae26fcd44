//! A split type's method returns tensors in something that cannot be moved back to its caller.

use std::iter::repeat;

use super::check::Check;
use crate::contract::{self, Obstacle};
use crate::domain::{HOST, Kind};
use crate::flow::{self, Event, Observer, Scene, Viewpoint};
use crate::ids::FnId;
use crate::ir::{self, ExprKind};
use crate::program::Program;
use crate::report::{Level, Lint, Location, Subject};

pub(super) static LINT: Lint = Lint {
    name: "unmovable_result",
    level: Level::Deny,
    summary: "A split type's method returns tensors in something that cannot be moved back to its caller.",
    explanation: r#"When outside code calls a model's `#[shardable]` method, the runtime moves the result back to the
GPU of the inputs, so that the caller can use the two together. It finds the result's tensors through `Shardable`. It
also looks inside a `Result` whose error converts from candle's error. The tensors in any other result stay on the last
layer's device.

The lint reports these results:

- A struct that does not derive `Shardable`.
- An iterator or a closure.
- A reference to a tensor that the method computed. A reference to a weight is fine.
- A `Result` whose error does not convert from candle's.

It also reports a struct of tensors that the method takes by `&mut` and computes with, if the struct is not `Shardable`.
The runtime could not move those tensors back either.

It does not check a method that takes no tensor, a method that calls no child, or a private method that only models
call.

If a field of the result should stay on the layers' devices, as their keys and values should, mark it `#[shard(stay)]`.

```rust
struct Output { logits: Tensor }

#[derive(Shardable)]
#[shard(split)]
struct Model { head: Linear }

#[shardable]
impl Model {
    pub fn forward(&self, x: &Tensor) -> Result<Output> { Ok(Output { logits: self.head.forward(x)? }) }
}
```

Write instead:

```rust
#[derive(Shardable)]
struct Output { logits: Tensor }
```
"#,
};

#[derive(Default)]
struct Outcome {
    calls_child: bool,
    is_computed: bool,
    /// Whether what a child gives is stored in a field or in an argument.
    keeps_output: bool,
    /// The parameters of which a part goes to a child.
    sent: Vec<Location>,
}

impl Observer for Outcome {
    fn see(&mut self, event: &Event, scene: &Scene) {
        match *event {
            Event::Sends { arguments, .. } => {
                self.calls_child = true;
                let sent = arguments.iter().flat_map(|argument| &argument.sources);
                let origins = scene.sources.origins(&Vec::from_iter(sent.copied()));
                self.sent.extend(origins.iter().map(|it| it.location));
            }
            Event::Stores {
                sources,
                is_kept: true,
            } => self.keeps_output |= sources.iter().any(|it| scene.sources[*it].projected),
            Event::Returns { sources, .. } => {
                self.is_computed = sources.iter().any(|source| {
                    let (device, source) = (scene.sources.device(*source), &scene.sources[*source]);
                    let is_back = device == HOST || scene.sources[device].kind == Kind::Argument;
                    !is_back
                        && (source.projected
                            || !source.is_of_child() && source.kind != Kind::Parameter)
                })
            }
            _ => {}
        }
    }
}

pub(super) fn check<'p>(check: &mut Check<'_, 'p>) {
    let (program, types) = (check.program, &check.verdicts.types);
    for &function in &program.types[check.id].functions {
        let (info, signature) = (&program.functions[function], program.signature(function));
        let obstacles = contract::result_obstacles(program, function);
        let parameters = info.def.parameters.iter().zip(&signature.parameters);
        let lent = parameters.filter(|(it, _)| it.ty.has_mutable());
        let named = |(it, ty): (&'p ir::Parameter, _)| {
            program.named_in(ty).into_iter().zip(repeat(it.span))
        };
        let mut lent = Vec::from_iter(lent.flat_map(named));
        lent.retain(|(id, _)| {
            let mut reported = check.seen.arguments.found.iter();
            !types[*id].is_shardable
                && program.types[*id].facts.tensors
                && !reported.any(|it| it.what == Obstacle::Lacks(*id))
        });
        if obstacles.is_empty() && lent.is_empty()
            || !program.is_method(function)
            || !program.takes(function, |ty| program.facts(ty).tensors)
            || !is_outermost(program, function)
        {
            continue;
        }
        let mut outcome = Outcome::default();
        let task = check.verdicts.task(Viewpoint::Methods(check.id));
        let result = flow::run(task, function, &mut outcome);
        let context = program.context(function);
        let gives_tensors = |ty: &'p ir::Type| match ty {
            ir::Type::Bounded(bounds) => (bounds.iter().filter_map(|bound| bound.arguments.last()))
                .any(|output| program.facts(&program.ty(output, &context)).tensors),
            _ => false,
        };
        let is_lazy = result.has_callable() && info.def.output.any(&gives_tensors);
        let results = obstacles
            .into_iter()
            .filter(|_| outcome.is_computed || is_lazy);
        lent.retain(|(_, at)| {
            outcome.keeps_output || outcome.sent.contains(&Location::new(info.file, *at))
        });
        let lent = lent.iter().map(|(id, _)| (Obstacle::Lacks(*id), "state"));
        for (obstacle, part) in
            (results.map(|it| (it, "result")).chain(lent)).filter(|_| outcome.calls_child)
        {
            let (subject, what, help): (_, &str, &str) = match obstacle {
                Obstacle::Lacks(id) => (
                    Subject::Type(id.index()),
                    &format!("`{}` is not `Shardable`", types[id].name),
                    &format!("derive `Shardable` for `{}`", types[id].name),
                ),
                Obstacle::Error => (
                    Subject::Code,
                    "its error does not convert from candle's",
                    "implement `From<candle_core::Error>` for the error, or return candle's `Result`",
                ),
                _ => (
                    Subject::Code,
                    "a part of it is borrowed, lazy or not known to be `Shardable`",
                    "return the tensors by value, in a `Vec`, a tuple or a struct that derives `Shardable`",
                ),
            };
            let method = format!("{}::{}", check.ty.name, info.def.name);
            let message =
                format!("the {part} of `{method}` cannot return to the caller's GPU: {what}");
            let finding = LINT.finding(Location::new(info.file, info.def.name_span), message);
            let finding = (finding.about(subject).help(help))
                .label(format!("its {part} stays on a layer's device"))
                .cut("the last layer on another GPU than the inputs");
            check.report(finding, Some(function), &[]);
        }
    }
}

/// Whether code outside the models may call a method. A private one that nothing calls yet is taken to be for them.
fn is_outermost(program: &Program, method: FnId) -> bool {
    let info = &program.functions[method];
    let mut calls_it = |expr: &ir::Expr| matches!(&expr.kind, ExprKind::Method(call) if call.name == info.def.name);
    let visible = (program.functions.iter_enumerated())
        .filter(|(_, caller)| program.encloses(info.file.scope(), caller.file.scope()));
    let callers = visible.filter(|(_, caller)| caller.def.has(&mut calls_it));
    let is_of_model = |id| program.is_method(id) && program.is_of(id, |it| it.is_annotated());
    let callers: Vec<_> = callers.map(|(id, _)| id).collect();
    !info.def.is_private || callers.is_empty() || !callers.into_iter().all(is_of_model)
}
