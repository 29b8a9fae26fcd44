//! A layer reads another layer's part of a shared state, or writes into a tensor that it was lent.

use super::check::Check;

use crate::edit::{Editor, Mended};
use crate::flow::Viewpoint;
use crate::observers::positions::stored_positions;
use crate::observers::state::Deed;
use crate::report::{Finding, Level, Lint, Subject};

pub(super) static LINT: Lint = Lint {
    name: "shared_state",
    level: Level::Deny,
    summary: "A layer reads another layer's part of a shared state, or writes into a tensor that it was lent.",
    explanation: r#"When state is passed to a layer by `&mut`, or behind a lock, the runtime moves only that layer's own element of a
per-layer list, and gives it copies of the other tensors. That keeps each layer's keys and values on its GPU. It is
wrong if the layer uses another element, which is on another device, or writes into a copy with `slice_set` and the
like, which is lost. Reading only the shape of another element is fine.

The analysis accepts an index that the caller takes from the layer's place in its list, by `enumerate` or by indexing
both with one variable, and an index that the layer's constructor is given in the same way. For anything else, mark
the field `#[shard(follow)]`: all of it then moves to each layer. With `#[shard(follow_reads)]`, only what the layer
reads does.

```rust
#[derive(Shardable)]
struct State { keys: Vec<Tensor> }

#[derive(Shardable)]
#[shard(no_split)]
struct Layer { proj: Linear }

impl Layer {
    fn forward(&self, x: &Tensor, state: &mut State) -> Result<Tensor> { self.proj.forward(x)? + &state.keys[0] }
}

#[derive(Shardable)]
#[shard(split)]
struct Model { layers: Vec<Layer> }

#[shardable]
impl Model {
    fn forward(&self, x: &Tensor, state: &mut State) -> Result<Tensor> {
        self.layers.iter().try_fold(x.clone(), |x, layer| layer.forward(&x, state))
    }
}
```

Write instead:

```rust
#[derive(Shardable)]
struct State { #[shard(follow)] keys: Vec<Tensor> }
```
"#,
};

pub(super) fn check(check: &mut Check) {
    if !check.is_split() {
        return;
    }
    let task = check.verdicts.task(Viewpoint::Methods(check.id));
    let mut hazards = check.seen.calls.hazards(task, &Default::default());
    if !hazards.is_empty() {
        hazards = check
            .seen
            .calls
            .hazards(task, &stored_positions(task, check.id));
    }
    for hazard in &hazards {
        let state = &hazard.what;
        let (deed, cut) = match state.deed {
            Deed::Writes => (
                format!("writes into `{}`", state.label),
                "the callee on another GPU than the tensor, so that it writes into a copy",
            ),
            Deed::UsesOther => (
                format!("may use another layer's element of `{}`", state.label),
                "two of these layers on different GPUs",
            ),
            Deed::Unknown => (
                "is too large to follow, and may do anything with its state".into(),
                "two of these layers on different GPUs",
            ),
        };
        let (subject, help) = match state.field {
            Some((owner, at)) => (
                Subject::Field(owner.index(), at),
                format!(
                    "mark `{}.{}` with `#[shard(follow)]`",
                    check.verdicts.types[owner].name, check.verdicts.types[owner].fields[at].name
                ),
            ),
            None if state.deed == Deed::Unknown => {
                (Subject::Code, "part the method into smaller ones".into())
            }
            None => (
                Subject::Code,
                "pass it by `&mut`, in a struct whose field is marked `#[shard(follow)]`".into(),
            ),
        };
        let finding = Finding {
            label: "passed here".into(),
            related: vec![(state.inner, "used here".into())],
            cut: Some(cut.into()),
            help,
            ..LINT.finding(
                hazard.location,
                subject,
                format!("a child of split `{}` {deed}", check.ty.name),
            )
        };
        if !state.field.is_some_and(|(owner, at)| {
            super::check::allows(&check.program.types[owner].def.fields[at].allow, &finding)
        }) {
            check.report(finding, hazard.function, &[]);
        }
    }
}

pub(super) fn fix(finding: &Finding, editor: &mut Editor) -> Mended {
    if let Subject::Field(id, at) = finding.subject {
        let info = &editor.code.program.types[id];
        if info.def.derives && !info.def.fields[at].skip && !info.def.fields[at].follow {
            editor.mark_field(id.into(), at, "#[shard(follow)]");
        }
    }
    Ok(())
}
