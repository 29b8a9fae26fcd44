//! An impl calls children that may be on other devices, and lacks `#[shardable]`.

use super::check::Check;
use crate::edit::{Editor, Mended};
use crate::report::{Finding, Level, Lint, Subject};

pub(super) static LINT: Lint = Lint {
    name: "missing_shardable",
    level: Level::Deny,
    summary: "An impl calls children that may be on other devices, and lacks `#[shardable]`.",
    explanation: r#"`#[shardable]` moves the arguments of each call to the device of the child that is called. Without
it, the first call to a child on another device fails with a device mismatch.

In a `split` type, every impl that calls children or uses `to_device` needs the attribute, trait impls included. An impl
that has only constructors does not. In a whole type, an impl needs it if it calls a field that is declared
[`apart`](offload.md#mixtures-of-experts).

```rust
#[derive(Shardable)]
#[shard(split)]
struct Model { first: Linear, second: Linear }

impl Module for Model {
    fn forward(&self, x: &Tensor) -> Result<Tensor> { x.apply(&self.first)?.apply(&self.second) }
}
```

Write instead:

```rust
#[derive(Shardable)]
#[shard(split)]
struct Model { first: Linear, second: Linear }

#[shardable]
impl Module for Model {
    fn forward(&self, x: &Tensor) -> Result<Tensor> { x.apply(&self.first)?.apply(&self.second) }
}
```
"#,
};

pub(super) fn check(check: &mut Check) {
    let (ty, name) = (check.ty, &check.ty.name);
    let lacking = ty.impls.iter().enumerate();
    for (at, lacking) in lacking.filter(|(_, it)| !it.is_shardable) {
        let block = check.program.types[check.id].impls[at];
        let head = match &check.program.impls[block].def.of_trait {
            Some(path) => format!("impl {} for {name}", path.last()),
            None => format!("impl {name}"),
        };
        let mut apart = check.verdicts.apart().iter();
        let finding = if check.is_split() && lacking.calls_children {
            let message = format!(
                "`{name}` is split, but `{head}` calls its children without `#[shardable]`"
            );
            (LINT.finding(lacking.head, message))
                .related(ty.declared.iter().map(|it| (it.1, "declared split here")))
        } else if let Some((&(host, at), _)) = apart.find(|(_, it)| it.impls.contains(&block)) {
            let host = &check.verdicts.types[host];
            let field = format!("{}.{}", host.name, host.fields[at].name);
            let message =
                format!("`{field}` is apart, but `{head}` calls it without `#[shardable]`");
            (LINT.finding(lacking.head, message))
                .related([(host.fields[at].location, "declared `apart` here")])
        } else {
            continue;
        };
        let finding = finding
            .about(Subject::Impl(check.id.index(), at))
            .label("its calls are not routed")
            .cut(format!("a child of `{name}` on another GPU than its input"))
            .help(format!("add `#[shardable]` to `{head}`"));
        check.report(finding, None, &[]);
    }
}

pub(super) fn fix(finding: &Finding, editor: &mut Editor) -> Mended {
    if let Subject::Impl(id, at) = finding.subject {
        editor.route(editor.code.program.types[id].impls[at]);
    }
    Ok(())
}
