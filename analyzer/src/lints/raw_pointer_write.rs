//! Code gets a mutable pointer into a tensor that it did not allocate.

use super::check::Check;
use super::unanalysed_code;
use crate::report::{Level, Lint};
use crate::trace::pointers;

pub(super) static LINT: Lint = Lint {
    name: "raw_pointer_write",
    level: Level::Deny,
    summary: "Code gets a mutable pointer into a tensor that it did not allocate.",
    explanation: r#"A layer's argument may be a copy of the caller's tensor, and an offloaded weight is a copy too. The
runtime has to carry a write from the copy to the original, and it notices the write only because candle takes the
tensor's lock for writing. `storage_and_layout` and a `CustomOp` take that lock only for reading. So if code turns their
storage into a `*mut` and writes through it, the write is lost under some plans.

Put the write in an `InplaceOp1`, `InplaceOp2` or `InplaceOp3`, and run that with `inplace_op1`, `inplace_op2` or
`inplace_op3` on the tensor that changes. It is fine to read through a `*const`, and to fill a tensor that the code has
just made.

```rust
#[derive(Shardable)]
struct Counter { total: Tensor }

impl Counter {
    fn count(&self) -> Result<()> {
        if let Storage::Cpu(values) = &*self.total.storage_and_layout().0 {
            unsafe { *(values.as_slice::<f32>()?.as_ptr() as *mut f32) += 1. }
        }
        Ok(())
    }
}
```

Write instead:

```rust
#[derive(Shardable)]
struct Counter { total: Tensor }

impl Counter {
    fn count(&self) -> Result<()> { self.total.inplace_op1(&Increment) }
}

struct Increment;

impl InplaceOp1 for Increment {
    fn name(&self) -> &'static str { "increment" }

    fn cpu_fwd(&self, storage: &mut CpuStorage, layout: &Layout) -> Result<()> {
        let CpuStorage::F32(values) = storage else { bail!("expected f32") };
        values[layout.start_offset()] += 1.;
        Ok(())
    }
}
```
"#,
};

pub(super) fn check(check: &mut Check) {
    if !check
        .program
        .files
        .iter()
        .any(|file| file.has_mutable_pointer)
    {
        return;
    }
    let stored = check
        .program
        .makers(check.id)
        .filter(|_| check.hides_code());
    let (found, unfinished) = pointers::mutable(
        check.program,
        check.entries().into_iter().chain(Vec::from_iter(stored)),
    );
    unanalysed_code::unfinished(check, unfinished);
    for pointer in found {
        let message = format!(
            "`{}` may write through a raw pointer into a tensor that may be a copy",
            check.ty.name
        );
        let finding = LINT
            .finding(pointer.location, message)
            .label("the runtime does not see a write through this")
            .related([(pointer.what, "opened for reading")])
            .cut("the tensor offloaded, or passed from another device")
            .help(
                "write in an `InplaceOp1` and call `inplace_op1` on the tensor, \
                which takes the write lock; if the code only reads, use `*const`",
            );
        check.report_once(finding, pointer.function);
    }
}
