//! An impl of a split type calls its children, and lacks the attribute that moves their arguments.

use super::check::Check;

use crate::edit::{Editor, Mended};
use crate::report::{Finding, Level, Lint, Subject};

pub(super) static LINT: Lint = Lint {
    name: "missing_shardable",
    level: Level::Deny,
    summary: "An impl of a split type calls its children, and lacks the attribute that moves their arguments.",
    explanation: r#"Only `#[shardable]` moves a call's arguments to the child's device. Without it, the first call that
crosses a cut fails. Each impl that calls children or bridges needs it, trait impls too. One with only constructors does
not.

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
    for (at, lacking) in lacking.filter(|(_, it)| it.calls_children && !it.is_shardable) {
        let def = check.program.impls[check.program.types[check.id].impls[at]].def;
        let head = match &def.of_trait {
            Some(path) => format!("impl {} for {name}", path.last()),
            None => format!("impl {name}"),
        };
        let message =
            format!("`{name}` is split, but `{head}` calls its children without `#[shardable]`");
        let finding = (LINT.finding(lacking.head, message))
            .about(Subject::Impl(check.id.index(), at))
            .label("its calls are not routed")
            .related(ty.declared.iter().map(|it| (it.1, "declared split here")))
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
