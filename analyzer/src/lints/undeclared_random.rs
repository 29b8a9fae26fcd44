//! A type may draw random numbers on a device, and is not declared `random`.

use std::collections::BTreeSet;

use super::check::Check;
use crate::edit::{Editor, Mended};
use crate::flow::{At, Viewpoint};
use crate::ids::{FnId, TypeId};
use crate::observers::draws::Draws;
use crate::report::{Finding, Level, Lint, Subject};

pub(super) static LINT: Lint = Lint {
    name: "undeclared_random",
    level: Level::Deny,
    summary: "A type may draw random numbers on a device, and is not declared `random`.",
    explanation: r#"Each GPU has a random generator of its own, so the numbers that a layer draws would depend on which
GPU the plan gives it. If a type is declared `random`, the runtime seeds its GPU before each call. A run that starts
with `set_seed` then gives the same values under every plan on GPUs. Types without the declaration are spared the cost
of seeding.

A *draw* is a call of `rand`, `randn`, `rand_like`, `randn_like` or `ops::dropout`, Gumbel sampling, or a call of a
`Dropout` whose `train` flag is not the literal `false`. The lint looks for draws in a type's methods, in the helpers
that they call, and in the closures and opaque values that the type holds. It ignores draws on `Device::Cpu`, and draws
that a constructor makes while it runs. A child that derives `Shardable` needs the declaration for its own draws.

In code that never calls `set_seed`, the finding is only a warning.

In a `split` type, the runtime sets new seeds after each call of a child and after each statement of a `#[shardable]`
method. So the lint also reports a helper or a single statement that draws twice, on devices that may differ.

```rust
#[derive(Shardable)]
#[shard(residual)]
struct Block { mlp: Linear, dropout: Dropout }

impl Block {
    fn forward(&self, x: &Tensor, train: bool) -> Result<Tensor> {
        x + self.dropout.forward(&self.mlp.forward(x)?, train)?
    }
}

fn start(device: &Device) -> Result<()> { device.set_seed(42) }
```

Write instead:

```rust
#[derive(Shardable)]
#[shard(residual, random)]
struct Block { mlp: Linear, dropout: Dropout }

impl Block {
    fn forward(&self, x: &Tensor, train: bool) -> Result<Tensor> {
        x + self.dropout.forward(&self.mlp.forward(x)?, train)?
    }
}
```
"#,
};

/// The same lint, in code that sets no seed and so counts on no particular numbers.
static UNSEEDED: Lint = Lint {
    level: Level::Warn,
    ..LINT
};

pub(super) fn check(check: &mut Check) {
    let (def, name) = (check.program.types[check.id].def, &check.ty.name);
    let is_seeded = check.program.mentions("set_seed");
    let lint = if is_seeded { &LINT } else { &UNSEEDED };
    for draw in (check.seen.draws.unseeded.iter()).filter(|_| def.draws && def.is_split()) {
        let message = format!("split `{name}` may draw on two devices, with no new seed between");
        let finding = (lint.finding(draw.location, message))
            .label("draws again")
            .cut("the two draws on different GPUs")
            .help("make each draw in a statement of its own in the `#[shardable]` method");
        check.report(finding, draw.function, &[]);
    }
    let Some(draw) = (!def.draws).then(|| first_draw(check)).flatten() else {
        return;
    };
    let message = format!(
        "`{name}` may draw random numbers, which a seed reaches only if it is declared `random`"
    );
    let finding = (lint.finding(check.ty.location, message))
        .about(Subject::Type(check.id.index()))
        .label("not declared `random`")
        .related([(draw.location, "draws here")])
        .cut(format!(
            "`{name}` on another GPU than the one that was seeded"
        ))
        .help(format!("add `#[shard(random)]` to `{name}`"));
    check.report(finding, draw.function, &[]);
}

/// A draw that no child's declaration can cover.
fn first_draw(check: &Check) -> Option<At<Vec<FnId>>> {
    let (program, types) = (check.program, &check.program.types);
    let mut declarable = program.inside([check.id]);
    declarable.retain(|id| *id != check.id && types[*id].def.derives);
    let is_in_child = |running: &[FnId], belongs: &dyn Fn(FnId, TypeId) -> bool| {
        (running.iter()).any(|function| declarable.iter().any(|id| belongs(*function, *id)))
    };
    let is_method = |function, id: TypeId| {
        program.is_method(function) && types[id].functions.contains(&function)
    };
    let builds = |function, id| program.builds(function, id);
    let mut found = check.seen.draws.found.clone();
    found.retain(|draw| !is_in_child(&draw.what, &is_method));
    let mut built = Draws::default();
    if check.hides_code() {
        check.observe(Viewpoint::Building, program.makers(check.id), &mut built);
    }
    found.extend((built.found.into_iter()).filter(|draw| !is_in_child(&draw.what, &builds)));
    // The draws of these types count as this type's own: they cannot be declared `random`, or the runtime would not see
    // it.
    let made = built.made.iter().filter(|(id, running)| {
        *id != check.id && !declarable.contains(id) && !is_in_child(running, &builds)
    });
    let children = program.children(check.id).into_iter().map(|(id, _)| id);
    let manual = children.filter(|id| types[*id].is_shardable && !types[*id].def.derives);
    let hidden = types[check.id].hidden.iter().copied();
    let unseen = made.map(|(id, _)| *id).chain(manual).chain(hidden);
    let mut seen = Draws::default();
    for id in BTreeSet::from_iter(program.inside(unseen)) {
        check.observe(Viewpoint::Methods(id), program.methods_of(id), &mut seen);
    }
    let unowned = BTreeSet::from_iter(check.seen.unplaced.unowned.iter().copied());
    check.observe(Viewpoint::Function, unowned, &mut seen);
    found.into_iter().chain(seen.found).next()
}

pub(super) fn fix(finding: &Finding, editor: &mut Editor) -> Mended {
    if let Subject::Type(id) = finding.subject {
        editor.declare_random(id.into());
    }
    Ok(())
}
