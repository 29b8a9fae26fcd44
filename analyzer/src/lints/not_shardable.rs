//! The runtime cannot move a field, or an argument that a split type passes to a child.

use super::check::Check;
use crate::contract::Obstacle;
use crate::library::Layer;
use crate::program::Ty;
use crate::report::{Level, Lint, Subject};
use crate::verdicts::Verdicts;

pub(super) static LINT: Lint = Lint {
    name: "not_shardable",
    level: Level::Deny,
    summary: "The runtime cannot move a field, or an argument that a split type passes to a child.",
    explanation: r#"The runtime finds the tensors in a value through the `Shardable` trait. If any part of an argument's
type lacks the trait, the argument is passed as it is, and its tensors meet the child's tensors on the wrong device. The
compiler accepts this, since such an argument is fine when it holds no tensor. The lint also reports the other
[arguments that cannot be moved](declarations.md#arguments), such as a type parameter with no `Shardable` bound.

Two kinds of field are reported too, and both are also compile errors. One is a field whose type lacks the trait. The
other is a direct child of a `split` type that hides its weights, as candle's `GroupNorm`, `LSTM` and `GRU` do. Replace
such a child with the layer of the same name in `shardable::nn`.

```rust
struct Masks { causal: Tensor }

#[derive(Shardable)]
#[shard(no_split)]
struct Layer { proj: Linear }

impl Layer {
    fn forward(&self, x: &Tensor, masks: &Masks) -> Result<Tensor> { self.proj.forward(x)? * &masks.causal }
}

#[derive(Shardable)]
#[shard(split)]
struct Model { layer: Layer }

#[shardable]
impl Model {
    fn forward(&self, x: &Tensor, masks: &Masks) -> Result<Tensor> { self.layer.forward(x, masks) }
}
```

Write instead:

```rust
#[derive(Shardable)]
struct Masks { causal: Tensor }
```
"#,
};

/// The part of a field's type that is hardest to place.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum FieldKind {
    /// It is `Shardable` once the program's types in it are.
    Shardable,
    /// A type parameter or a trait object, whose bound the compiler checks.
    Bounded,
    /// A layer that hides its weights and has a drop-in in `shardable::nn`.
    Hidden,
    /// A closure, an opaque field, or a type of another crate that is not known to be `Shardable`.
    Other,
}

impl FieldKind {
    fn of(ty: &Ty) -> Self {
        let own = match ty {
            Ty::Unknown
            | Ty::Foreign
            | Ty::Builder
            | Ty::Function(_)
            | Ty::Inert
            | Ty::Layer(Layer::Closures | Layer::Opaque) => Self::Other,
            Ty::Layer(Layer::Hidden) => Self::Hidden,
            Ty::Bounded(_) => Self::Bounded,
            _ => Self::Shardable,
        };
        ty.parts().iter().map(Self::of).fold(own, Self::max)
    }
}

pub(super) fn check(check: &mut Check) {
    let (ty, types) = (check.ty, &check.verdicts.types);
    let info = &check.program.types[check.id];
    let fields = ty.fields.iter().enumerate();
    for (at, field) in
        fields.filter(|(_, field)| !field.skip && ty.is_shardable && !info.def.is_manual)
    {
        let kind = FieldKind::of(&info.fields[at]);
        let place = format!("`{}.{}`", ty.name, field.name);
        let lacking =
            (field.types.iter()).find(|id| !types[**id].is_shardable && kind != FieldKind::Bounded);
        let (subject, message, help) = match (lacking, kind) {
            (Some(&id), _) => {
                let name = &types[id].name;
                let skip = match types[id].holds_tensors {
                    true => "",
                    false => ", or mark the field `#[shard(skip)]`",
                };
                (
                    Subject::Type(id),
                    format!("{place} holds `{name}`, which is not `Shardable`"),
                    format!("derive `Shardable` for `{name}`{skip}"),
                )
            }
            (None, FieldKind::Hidden) if check.is_split() => (
                Subject::Field(check.id.index(), at),
                format!("{place} hides its weights, and its owner is split"),
                "use the layer of the same name in `shardable::nn`".into(),
            ),
            _ => continue,
        };
        check.report(
            LINT.finding(field.type_location, message)
                .about(subject)
                .label("cannot be placed")
                .help(help),
            None,
            &[at],
        );
    }
    for argument in &check.seen.arguments.found {
        let (what, help) = words(check.verdicts, argument.what);
        let (subject, defined) = match argument.what {
            Obstacle::Lacks(id) => (Subject::Type(id.index()), Some(types[id].location)),
            Obstacle::Shared(id) | Obstacle::Unique(id) => {
                (Subject::Code, Some(types[id].location))
            }
            Obstacle::Skipped(id, at) => (Subject::Code, Some(types[id].fields[at].location)),
            _ => (Subject::Code, None),
        };
        let finding = LINT
            .finding(
                argument.location,
                format!(
                    "an argument with tensors crosses a call in split `{}`, and {what}",
                    ty.name
                ),
            )
            .about(subject)
            .label("cannot be moved")
            .related(defined.zip(Some("defined here")))
            .cut("the callee on another GPU than this argument's tensors")
            .help(help);
        check.report(finding, argument.function, &[]);
    }
}

/// What is wrong with an argument, and how to mend it.
pub(super) fn words(verdicts: &Verdicts, obstacle: Obstacle) -> (String, String) {
    let (name, field) = match obstacle {
        Obstacle::Skipped(id, at) => (Some(id), &*verdicts.types[id].fields[at].name),
        Obstacle::Lacks(id) | Obstacle::Shared(id) | Obstacle::Unique(id) => (Some(id), ""),
        _ => (None, ""),
    };
    let name = name.map_or("", |id| &verdicts.types[id].name);
    let (what, help): (&str, &str) = match obstacle {
        Obstacle::Lacks(_) => (
            &format!("`{name}` is not `Shardable`"),
            &format!("derive `Shardable` for `{name}`"),
        ),
        Obstacle::Shared(_) => (
            &format!(
                "a copy of the shared `{name}` would lose the writes to its cells, or run its `Drop` again"
            ),
            "pass it by `&`, or keep each of its cells in an `Arc` of its own",
        ),
        Obstacle::Skipped(..) => (
            &format!("a copy of `{name}` cannot stand in for its skipped field `{field}`"),
            "keep that field in an `Arc`, or pass the struct by `&mut`",
        ),
        Obstacle::Unique(_) => (
            &format!("it has to be copied, but `{name}` has a `Drop` and no `Clone`"),
            &format!(
                "pass the argument by `&mut`, implement `Clone` for `{name}`, or keep what it releases in an `Arc`"
            ),
        ),
        Obstacle::Foreign | Obstacle::Error => (
            "a part of its type is not known to be `Shardable`",
            "pass its tensors as arguments of their own, or in a struct that derives `Shardable`",
        ),
        Obstacle::Unbounded => (
            "its type is known only by traits that do not include `Shardable`",
            "add `Shardable` to its bounds or to its trait's supertraits, or pass the tensor itself",
        ),
        Obstacle::Wrapped => (
            "it borrows a trait object or a type parameter inside another value",
            "pass the reference itself, or write `Some(value)` at the call",
        ),
        Obstacle::Hidden => (
            "it is, or holds, a closure, an opaque field or a layer that hides its tensors",
            "pass a layer that shows its weights, such as a `Linear` or a struct that derives \
             `Shardable`, or give each layer its own",
        ),
        Obstacle::Borrowed => (
            "it is changed in place, but only borrows some of its tensors",
            "hold those tensors by value, which costs nothing, or pass them as arguments of their own",
        ),
        Obstacle::Watched => (
            "it has cells, which a closure or another argument of the call may use while the callee has a copy",
            "hand the closure what it needs as its parameters, and pass the struct once, by `&mut`",
        ),
        Obstacle::Returned => (
            "the callee's result borrows from it, which does not compile, since its copy ends with the call",
            "return the tensor by value, which costs nothing",
        ),
        Obstacle::Exclusive => (
            "it has to be copied, but holds a `&mut` or a guard",
            "pass the struct by `&mut`, or pass that part as an argument of its own",
        ),
    };
    (what.into(), help.into())
}
