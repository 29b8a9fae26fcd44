//! A type's derive and one of its attributes are under different features.

use super::check::Check;
use crate::ir::Name;
use crate::report::{Level, Lint, Location};

pub(super) static LINT: Lint = Lint {
    name: "mismatched_features",
    level: Level::Deny,
    summary: "A type's derive and one of its attributes are under different features.",
    explanation: r#"The lint checks the code as if the condition of every `cfg_attr` were true. A build that has the
derive but lacks one of the attributes is then not the program that was checked: without `#[shardable]`, for example, no
argument is moved. A build that has `shard(..)` but lacks the derive does not compile.

Put the same condition on the derive, on each `shard(..)` and on `#[shardable]`.

```rust
#[cfg_attr(feature = "multi-gpu", derive(Shardable))]
#[cfg_attr(feature = "cuda", shard(split))]
struct Model { layers: Vec<Linear> }
```

Write instead:

```rust
#[cfg_attr(feature = "multi-gpu", derive(Shardable), shard(split))]
struct Model { layers: Vec<Linear> }
```
"#,
};

pub(super) fn check(check: &mut Check) {
    let (program, info) = (check.program, &check.program.types[check.id]);
    let (name, wanted) = (&info.def.name, &info.def.condition);
    let own = (info.def.marks.iter()).map(|(condition, span)| (condition, info.file, *span));
    let impls = info
        .impls
        .iter()
        .map(|id| &program.impls[*id])
        .filter(|it| {
            // A `#[cfg]` on the impl or on its module may take the place of `cfg_attr`. If it is the wrong one, the
            // compiler reports that.
            let may_be_gated = it.def.has_cfg || it.scope != info.scope;
            it.def.shardable && (it.def.condition.is_some() || !may_be_gated)
        });
    let all = own.chain(impls.map(|it| (&it.def.condition, it.file, it.def.head)));
    for (condition, file, span) in all.filter(|(it, ..)| info.def.derives && *it != wanted) {
        let (found, derived) = (builds(condition), builds(wanted));
        let message =
            format!("`{name}` derives `Shardable` {derived}, but has an attribute {found}");
        let finding = LINT
            .finding(Location::new(file, span), message)
            .label(format!("marked {found}"))
            .related([(check.ty.location, format!("derived {derived}"))])
            .help("put the derive and the attribute under the same `cfg_attr` condition");
        check.report(finding, None, &[]);
    }
}

fn builds(condition: &Option<Name>) -> String {
    (condition.as_ref()).map_or("in every build".into(), |it| format!("under `{it}`"))
}
