//! A model does not derive `Shardable`, in a crate where other types do.

use std::collections::HashSet;

use super::check::Check;
use crate::ids::TypeId;
use crate::report::{Finding, Level, Lint};
use crate::verdicts::Verdicts;

pub(super) static LINT: Lint = Lint {
    name: "unadopted_model",
    level: Level::Warn,
    summary: "A model does not derive `Shardable`, in a crate where other types do.",
    explanation: r#"The other lints check only the types that derive `Shardable`, so a clean run says nothing about a
model that lacks the derive. The loader cannot load that model either. `cargo shard-lint --fix` adds the derive and the
declarations.

To leave a model out on purpose, put `#[cfg_attr(any(), shard(allow(unadopted_model)))]` on it. The lint reads that
attribute, and the compiler ignores it.

```rust
#[derive(Shardable)]
struct Head { proj: Linear }

struct Model { layers: Vec<Linear> }
```

Write instead:

```rust
#[derive(Shardable)]
struct Head { proj: Linear }

#[derive(Shardable)]
#[shard(split)]
struct Model { layers: Vec<Linear> }
```
"#,
};

pub(super) fn check(check: &mut Check) {
    let ty = check.ty;
    if check.program.types[check.id].is_annotated() {
        return;
    }
    let message = format!(
        "the model `{}` is not `Shardable`, so it is not checked and cannot be placed",
        ty.name
    );
    let finding = LINT
        .finding(ty.location, message)
        .label("not adopted")
        .help("run `cargo shard-lint --fix`");
    check.report(finding, None, &[]);
}

/// Checks the models among `types` whose crates have an annotated type among them too.
pub(super) fn among(verdicts: &Verdicts, types: &[TypeId]) -> Vec<Finding> {
    let program = verdicts.program;
    let crate_of = |id: &TypeId| program.crate_of(program.types[*id].file);
    let begun: HashSet<_> = (types.iter().filter(|id| program.types[**id].is_annotated()))
        .map(crate_of)
        .collect();
    let roots = verdicts.structure.roots.iter();
    roots
        .filter(|id| types.binary_search(id).is_ok() && begun.contains(&crate_of(id)))
        .flat_map(|id| Check::run(verdicts, *id, check))
        .collect()
}
