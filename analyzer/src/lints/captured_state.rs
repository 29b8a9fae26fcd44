//! Layers share state that their constructor made, through a closure or an opaque value.

use super::check::Check;
use crate::report::{Level, Lint};
use crate::trace::captures::Kind;

pub(super) static LINT: Lint = Lint {
    name: "captured_state",
    level: Level::Deny,
    summary: "Layers share state that their constructor made, through a closure or an opaque value.",
    explanation: r#"The loader runs a model's constructor once for each device, and takes each layer from the run for
that layer's device. It then reconnects the values that the layers share, but it cannot see into a closure, a trait
object or an opaque field. If layers share a value through one of those, each device ends up with its own. Nothing
fails, but a change to the value no longer reaches every layer.

That matters for an atomic, a lock, a cell, a `Var`, a tensor that is written in place, and a random value. Make the
value before the load and pass it to the constructor, so that every run gets the same one. If it is a tensor, a closure
must then move it to the device of its input, with `shardable::transfer`. A value that only one layer holds is fine.

```rust
#[derive(Shardable)]
#[shard(split)]
struct Model { layers: Vec<Func<'static>> }

impl Model {
    fn new(vb: VarBuilder) -> Result<Self> {
        let calls = Arc::new(AtomicUsize::new(0));
        let layers = (0..4).map(|i| counted(vb.pp(i), calls.clone()));
        Ok(Self { layers: layers.collect::<Result<_>>()? })
    }
}

fn counted(vb: VarBuilder, calls: Arc<AtomicUsize>) -> Result<Func<'static>> {
    let proj = linear(8, 8, vb)?;
    Ok(Func::new(move |x| proj.forward(x)? * calls.fetch_add(1, Relaxed) as f64))
}
```

Write instead:

```rust
#[derive(Shardable)]
#[shard(split)]
struct Model { layers: Vec<Func<'static>> }

impl Model {
    fn new(vb: VarBuilder, calls: &Arc<AtomicUsize>) -> Result<Self> {
        let layers = (0..4).map(|i| counted(vb.pp(i), calls.clone()));
        Ok(Self { layers: layers.collect::<Result<_>>()? })
    }
}
```
"#,
};

pub(super) fn check(check: &mut Check) {
    if !check.hides_code() {
        return;
    }
    for made in check.verdicts.captures(check.id).shared {
        let what = match made.what {
            Kind::Cell => "mutable state",
            Kind::Variable => "a variable",
            Kind::Random => "a random value",
            _ => "a tensor that is written in place",
        };
        let mut help = String::from("make it before the load, and pass it to the constructor");
        if made.what != Kind::Cell {
            help +=
                "; in a closure, move a tensor to the input's device with `shardable::transfer`";
        }
        let name = &check.ty.name;
        let message = format!(
            "the parts of split `{name}` share {what} through a closure or an opaque value"
        );
        let finding = LINT
            .finding(made.location, message)
            .label("made again for each device")
            .cut("two of its holders on different devices")
            .help(help);
        check.report_once(finding, made.function);
    }
}
