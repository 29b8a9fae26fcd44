//! The name, the level and the explanation of each lint.

use shardable_analyzer::front_end::lint;
use shardable_analyzer::lints::{self, Level, Lint};

/// Every lint of this front end. It also reports `unanalysed_code` and `unknown_lint`.
pub static ALL: [&Lint; 5] = [
    &EXPOSED_JOIN,
    &MISSING_LIST,
    &OFFLOADED_WEIGHT,
    &UNMATCHED_NAME,
    &UNSEEN_CHILD,
];

/// The lint of this name, in either language. Hyphens may stand for underscores.
pub fn named(name: &str) -> Option<&'static Lint> {
    lints::named(name).or_else(|| {
        ALL.into_iter()
            .find(|lint| lint.name == name.replace('-', "_"))
    })
}

pub(super) static EXPOSED_JOIN: Lint = lint(
    "exposed_join",
    Level::Deny,
    "In PyTorch: tensors from different devices can meet under the model's `_no_split_modules`.",
    r#"accelerate may put the children of a module on different devices, unless `_no_split_modules` lists the module's
class. Such a module is *cut*. accelerate moves the arguments of each whole module's `forward`, and nothing else. So in
a cut module, an operation on the results of two children, or on an argument and a parameter, fails under any device map
that separates the two. Such an operation is a *join*.

Add the class to `_no_split_modules`. That does not help if the class holds the model's layers, since the whole model
would then be on one device, or if the join is in a method that is called directly and not through `forward`. In those
cases, move one tensor to the other's device:

```python
hidden = embedded + self.positions(ids).to(embedded.device)
```
"#,
);

pub(super) static MISSING_LIST: Lint = lint(
    "missing_list",
    Level::Warn,
    "In PyTorch: a model that needs `_no_split_modules` has none.",
    r#"transformers treats a missing `_no_split_modules` as an empty list. Under `device_map="auto"` it may then spread
any layer over two devices, and the model fails in `forward`. `shard-lint infer` prints the list that the model needs,
and `shard-lint --fix` writes it.

A plain `nn.Module` needs the same list, which you pass to accelerate as `no_split_module_classes`. If such a module has
no list of layers, it may itself be a layer of a model in a file that was not checked. It then gets this warning, and no
`exposed_join` for the places where its tensors meet.
"#,
);

pub(super) static OFFLOADED_WEIGHT: Lint = lint(
    "offloaded_weight",
    Level::Warn,
    "In PyTorch: a parameter is used outside its module's `forward`, where offload leaves it empty.",
    r#"When a device map offloads a module to `"cpu"` or `"disk"`, accelerate loads the module's parameters only while
its own `forward` runs. At other times they are meta tensors, which have no values. A parent that computes with
`self.head.weight` then fails, or gets garbage. Listing the parent in `_no_split_modules` does not help.

Call the child, or load its weights with accelerate's `align_module_device`:

```python
with align_module_device(self.head):
    logits = F.linear(hidden.to(self.head.weight.device), self.head.weight)
```
"#,
);

pub(super) static UNMATCHED_NAME: Lint = lint(
    "unmatched_name",
    Level::Warn,
    "In PyTorch: a name in `_no_split_modules` matches no class in the model.",
    r#"accelerate compares each name in the list with the exact class name of each module, and ignores a name that
matches none. The class that you meant to keep whole may then be split. The name may be misspelt, or left over from a
model that was copied. It may also name a base class, which does not match its subclasses.
"#,
);

pub(super) static UNSEEN_CHILD: Lint = lint(
    "unseen_child",
    Level::Warn,
    "In PyTorch: a child, a base class or a call cannot be seen, so the model is not proven safe.",
    r#"The lint could not find the code of something that the model uses. For example, the class of a child from
`AutoModel.from_config(..)` may be known only at run time, or an import may lead to a package that is not installed. The
lint assumes that the child's result may be on any device, but it cannot check the code inside the child.

The lint also reports a function or a hook that it cannot follow, a child that is replaced from outside, and a
`_no_split_modules` whose names it cannot read. It reports nothing inside a listed class, which stays on one device.

If the code is in transformers or diffusers, run the lint in the environment where they are installed. Otherwise lint
the child's own source and then allow this finding, or list the layer that holds the child.
"#,
);

pub(super) fn shared(name: &str) -> &'static Lint {
    lints::named(name).expect("the analyzer has this lint")
}
