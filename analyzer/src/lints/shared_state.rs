//! A layer reads another layer's part of a shared state.

use super::check::Check;
use crate::contract;
use crate::edit::{Editor, Mended};
use crate::flow::Viewpoint;
use crate::ir;
use crate::observers::positions::stored_positions;
use crate::program::Ty;
use crate::report::{Finding, Level, Lint, Subject};

pub(super) static LINT: Lint = Lint {
    name: "shared_state",
    level: Level::Deny,
    summary: "A layer reads another layer's part of a shared state.",
    explanation: r#"A model often passes one state, such as a key-value cache, to all its layers, by `&mut` or behind a
lock. If the state has a list with one element for each layer, the runtime moves only the called layer's own element.
That keeps each layer's keys and values on that layer's GPU. The layer gets copies of the state's tensors that are in no
such list. A layer that computes with another layer's element therefore finds it on the wrong device. It is fine to read
only the shape of another element.

The lint accepts an index that it can prove to be the layer's own position. The caller may take it from `enumerate`, or
index the layers and the state with one variable. The layer may also store an index that its constructor was given in
one of those ways.

For any other index, mark the field `#[shard(follow)]`, and the whole field moves to each layer in turn. With
`#[shard(follow_reads)]`, only the tensors that the layer uses move.

The lint also reports an `Arc` of a struct that holds both tensors and a skipped cell or atomic. Each device gets its
own copy of that struct, so a write to the cell would reach only one copy.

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

/// Each device gets its own copy of a shared struct with tensors, so a write to a skipped cell in it would reach only
/// one.
fn check_shared_fields(check: &mut Check) {
    let (program, info) = (check.program, &check.program.types[check.id]);
    let is_cell = |(field, ty): &(&ir::Field, &Ty)| field.skip && contract::has_cell(&field.ty, ty);
    for (at, field) in info.def.fields.iter().enumerate() {
        if field.skip || !field.ty.has_shared_pointer() {
            continue;
        }
        let shared = check.ty.fields[at]
            .types
            .iter()
            .map(|id| &program.types[*id]);
        for shared in shared.filter(|shared| shared.facts.tensors && !shared.facts.cells) {
            let Some((cell, _)) = shared.typed().find(is_cell) else {
                continue;
            };
            let (name, cell) = (&shared.def.name, &cell.name);
            let message = format!(
                "each device gets its own copy of the shared `{name}`, and so of its skipped `{cell}`"
            );
            let finding = LINT
                .finding(check.ty.fields[at].type_location, message)
                .label("copied for each device")
                .cut(format!(
                    "two holders of the `{name}` on different devices, and a write to `{cell}`"
                ))
                .help(format!(
                    "take `{cell}` out of `{name}`, and share it in a skipped `Arc` of its own"
                ));
            check.report(finding, None, &[at]);
        }
    }
}

pub(super) fn check(check: &mut Check) {
    check_shared_fields(check);
    if !check.is_split() {
        return;
    }
    let task = check.verdicts.task(Viewpoint::Methods(check.id));
    let calls = &check.seen.calls;
    // Running the constructors is worth it only if their positions may excuse something.
    if calls.hazards(task, &Default::default()).is_empty() {
        return;
    }
    for hazard in calls.hazards(task, &stored_positions(task, check.id)) {
        let (name, state, label) = (&check.ty.name, &hazard.what, &hazard.what.label);
        let message =
            format!("a child of split `{name}` may use another layer's element of `{label}`");
        let mut finding = (LINT.finding(hazard.location, message))
            .label("passed here")
            .related([(state.inner, "used here")])
            .cut("two of these layers on different GPUs")
            .help("pass it by `&mut`, in a struct whose field is marked `#[shard(follow)]`");
        if let Some((id, at)) = state.field {
            let owner = check.program.types[id].def;
            let (name, field) = (&owner.name, &owner.fields[at].name);
            finding.help = format!("mark `{name}.{field}` with `#[shard(follow)]`");
            finding.subject = Subject::Field(id.index(), at);
            if owner.fields[at].allow.iter().any(|it| *it.0 == *LINT.name) {
                continue;
            }
        }
        check.report(finding, hazard.function, &[]);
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
