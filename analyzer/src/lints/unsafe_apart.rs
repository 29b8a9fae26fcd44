//! A field is declared `apart`, but is used in a way that works only beside the type that holds it.

use super::check::Check;
use super::not_shardable;
use crate::apart::{Cause, FieldId, Hazard};
use crate::flow::At;
use crate::ids::FileId;
use crate::report::{Finding, Level, Lint, Location, Subject};
use crate::verdicts::Verdicts;

pub(super) static LINT: Lint = Lint {
    name: "unsafe_apart",
    level: Level::Deny,
    summary: "A field is declared `apart`, but is used in a way that works only beside the type that holds it.",
    explanation: r#"A plan may put a field that is declared [`apart`](offload.md#mixtures-of-experts) on another device
than its *host*, the whole type that holds it. When the host calls the field in a `#[shardable]` impl, the runtime takes
the arguments there and brings the result back. It moves nothing for any other use. So the lint follows the field
through the whole crate, and accepts only [the uses that it knows to be safe](checking.md#fields-that-are-apart):

- A layer may be called in a `#[shardable]` impl. Its arguments may not be state that it changes, nor weights of the
  host. Its result may be a tensor, or a simple tuple, `Option` or `Vec` of tensors.
- A tensor that holds the weights of all experts may be passed to `placed_moe_gemm` and the other placed products.

Move any other work into a method of the child, or remove the declaration.

```rust
#[derive(Shardable)]
#[shard(residual)]
struct Block { #[shard(apart)] mlp: Linear }

#[shardable]
impl Block {
    fn forward(&self, x: &Tensor) -> Result<Tensor> { x + self.mlp.forward(&x.matmul(self.mlp.weight())?)? }
}
```

Write instead:

```rust
#[derive(Shardable)]
#[shard(residual)]
struct Block { #[shard(apart)] mlp: Linear }

#[shardable]
impl Block {
    fn forward(&self, x: &Tensor) -> Result<Tensor> { x + self.mlp.forward(x)? }
}
```
"#,
};

pub(super) fn check(check: &mut Check) {
    let (id, fields) = (check.id, check.verdicts.apart().iter());
    for (field, judgement) in fields.filter(|((host, _), _)| *host == id) {
        for hazard in &judgement.hazards {
            let finding = finding(check.verdicts, *field, hazard);
            check.report(finding, hazard.function, &[field.1]);
        }
    }
}

/// What the reported files do with the fields of types in other files.
pub(super) fn in_callers(
    verdicts: &Verdicts,
    is_reported: &dyn Fn(FileId) -> bool,
) -> Vec<Finding> {
    let (program, mut findings) = (verdicts.program, Vec::new());
    for (&(host, at), judgement) in verdicts.apart() {
        let info = &program.types[host];
        for hazard in judgement.hazards.iter().filter(|_| !is_reported(info.file)) {
            if is_reported(hazard.location.file_id())
                && !info.def.allows(LINT.name, [at])
                && !program.impl_allows(hazard.function, LINT.name)
            {
                findings.push(finding(verdicts, (host, at), hazard));
            }
        }
    }
    findings
}

fn finding(verdicts: &Verdicts, (host, at): FieldId, hazard: &At<Hazard>) -> Finding {
    let info = &verdicts.program.types[host];
    let (host_name, field) = (&info.def.name, &info.def.fields[at]);
    let (name, declared) = (&field.name, Location::new(info.file, field.span));
    let (what, help) = words(verdicts, hazard.what.cause);
    let message = format!("`{host_name}.{name}` is declared `apart`, but {what}");
    (LINT.finding(hazard.location, message))
        .about(Subject::Field(host.index(), at))
        .label("needs it on its host's device")
        .related((declared != hazard.location).then_some((declared, "declared here")))
        .cut(format!("`{name}` on another device than `{host_name}`"))
        .help(format!("{help}, or remove `apart`"))
}

/// What is wrong, and how to mend it.
pub(crate) fn words(verdicts: &Verdicts, cause: Cause) -> (String, String) {
    let (what, help) = match cause {
        Cause::Argument(obstacle) => {
            let (what, help) = not_shardable::words(verdicts, obstacle);
            return (format!("an argument cannot be moved: {what}"), help);
        }
        Cause::Shape => (
            "it is not a layer with weights, an option or a list of such layers, or a fused weight",
            "give it one of those types",
        ),
        Cause::Opaque => (
            "it is, or holds, something whose tensors the runtime cannot see",
            "build it of layers that derive `Shardable`",
        ),
        Cause::Deviceless => (
            "it may hold no tensor, and then nothing shows its device",
            "make the field an `Option` of a layer that always has weights",
        ),
        Cause::Split => ("it holds a `split` type", "make that type whole"),
        Cause::SharesState => (
            "it has tensors behind a lock that others may share",
            "let it own that state",
        ),
        Cause::Draws => (
            "it may draw random numbers, which would depend on its device",
            "draw them in the host",
        ),
        Cause::Identifies => (
            "it asks which tensor it has, and may get a copy",
            "pass it a flag or a number instead",
        ),
        Cause::Opened => (
            "a part of it that may hold tensors is used directly",
            "do this in a method of the child, and call that",
        ),
        Cause::Moved => (
            "it is replaced, reordered, or copied without its host",
            "give it its value in the struct literal that makes the host",
        ),
        Cause::Escapes => (
            "it is handed to code whose calls are not routed",
            "call it directly, in a `#[shardable]` impl of its host",
        ),
        Cause::Unrouted => (
            "this call of it is not routed",
            "call it through `self`, in a `#[shardable]` impl of its host and outside any macro",
        ),
        Cause::Macro => (
            "a macro that cannot be seen may use it",
            "write that code without the macro",
        ),
        Cause::Computed => (
            "it is a weight, and is used by something else than a placed product of experts",
            "pass it only to `placed_moe_gemm` and its like, and read only its shape and its type",
        ),
        Cause::Unplaced => (
            "candle's own product needs it on the input's device",
            "call the placed product, as `cargo shard-lint --fix` writes",
        ),
        Cause::Stays => (
            "an argument is a closure, an iterator or a cast, whose tensors are not moved",
            "pass the tensors themselves",
        ),
        Cause::State => (
            "it is given state, which would be left on its device",
            "let the child own that state",
        ),
        Cause::Lent => (
            "it is given a weight or a layer of its caller",
            "let the child hold that",
        ),
        Cause::Result => (
            "the result of this call cannot be brought back",
            "return a `Tensor`, an `Option` or a `Vec` of them, or a pair or a triple, \
            in a `Result` whose error converts from candle's",
        ),
    };
    (what.into(), help.into())
}
