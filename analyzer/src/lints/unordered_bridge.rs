//! A tensor may go from one GPU to another by candle's own `to_device`.

use super::check::Check;
use crate::edit::{Edit, Editor, Mended};
use crate::flow::At;
use crate::ids::FnId;
use crate::observers::Observations;
use crate::observers::bridges::Ends;
use crate::program::Program;
use crate::report::{Finding, Level, Lint, Location};

pub(super) static LINT: Lint = Lint {
    name: "unordered_bridge",
    level: Level::Deny,
    summary: "A tensor may go from one GPU to another by candle's own `to_device`.",
    explanation: r#"When candle's `to_device` copies between two GPUs, it queues the copy on the source GPU, and the
target GPU does not wait for it. So the target may read the tensor before it has arrived.

`#[shardable]` replaces each `to_device` in its own impl with a copy that the target waits for. It cannot do that in a
helper function, in code that calls the model, in a method of a cache whose elements are spread over the layers'
devices, or in a whole type that moves a global tensor. In those places, write `shardable::transfer`, or let `--fix`
write it.

```rust
#[derive(Shardable)]
#[shard(split)]
struct Model { layers: Vec<Linear> }

fn add(x: &Tensor, other: &Tensor) -> Result<Tensor> { x + other.to_device(x.device())? }

#[shardable]
impl Model {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.layers.iter().try_fold(x.clone(), |x, layer| add(&layer.forward(&x)?, &x))
    }
}
```

Write instead:

```rust
#[derive(Shardable)]
#[shard(split)]
struct Model { layers: Vec<Linear> }

fn add(x: &Tensor, other: &Tensor) -> Result<Tensor> { x + shardable::transfer(other, x.device())? }

#[shardable]
impl Model {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.layers.iter().try_fold(x.clone(), |x, layer| add(&layer.forward(&x)?, &x))
    }
}
```
"#,
};

pub(super) fn check(check: &mut Check) {
    let program = check.program;
    // A type that holds layers, and is not split, is on one device. One that holds none may be a cache.
    let info = &program.types[check.id];
    let is_state = !info.fields.iter().any(|ty| program.facts(ty).weights);
    // `missing_shardable` asks for the attribute there, which mends this too.
    let is_unrouted = |function: FnId| {
        (program.functions[function].owner).is_some_and(|owner| info.impls.contains(&owner))
            && !program.has_attribute(function)
            && check.seen.coverage.routing.contains(&function)
    };
    for bridge in &check.seen.bridges.found {
        let finding = finding(bridge.location);
        if (check.is_split() || is_state && bridge.what.is_listed || bridge.what.is_global)
            && !(check.is_split() && bridge.function.is_some_and(is_unrouted))
            && !check.has_reported(&finding)
        {
            check.report(finding, bridge.function, &[]);
        }
    }
}

/// The plain bridges in code outside the models, less those that are `known`.
pub(super) fn in_callers(
    program: &Program,
    seen: &Observations,
    known: &[Finding],
) -> Vec<Finding> {
    let is_new = |bridge: &&At<Ends>| known.iter().all(|other| other.location != bridge.location);
    let bridges = seen.bridges.found.iter().filter(is_new);
    let denied = bridges.filter(|bridge| !program.impl_allows(bridge.function, LINT.name));
    denied.map(|bridge| finding(bridge.location)).collect()
}

fn finding(location: Location) -> Finding {
    LINT.finding(
        location,
        "a plain `to_device` may be a race between two GPUs".into(),
    )
    .label("the target does not wait for this copy")
    .cut("the tensor and its target on two GPUs")
    .help("write `shardable::transfer(&tensor, device)`")
}

pub(super) fn fix(finding: &Finding, editor: &mut Editor) -> Mended {
    let (call, opening) = (finding.location, ".to_device(");
    let file = &editor.code.files[call.file];
    let text = file.at(call);
    // Another `to_device` may be in the argument, where more brackets close than open.
    let is_outer =
        |at: &usize| text[*at..].matches('(').count() >= text[*at..].matches(')').count();
    let at = text
        .rmatch_indices(opening)
        .map(|(at, _)| at)
        .find(is_outer);
    if let Some(at) = at.filter(|_| file.is_reported) {
        let receiver_end = call.start + text[..at].trim_end().len();
        let changes = vec![
            Edit::insert(call.start, "shardable::transfer(&"),
            Edit::replace(receiver_end..call.start + at + opening.len(), ", "),
        ];
        editor.edits.claim(call.file_id(), call.range(), changes);
    }
    Ok(())
}
