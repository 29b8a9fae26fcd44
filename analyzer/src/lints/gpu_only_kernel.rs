//! A model calls one of candle's kernels for experts, which run only on the GPU that has the weights.

use super::check::Check;
use crate::report::{Level, Lint};

pub(super) static LINT: Lint = Lint {
    name: "gpu_only_kernel",
    level: Level::Warn,
    summary: "A model calls one of candle's kernels for experts, which run only on the GPU that has the weights.",
    explanation: r#"candle's `moe_gemm`, `moe_gemm_gguf` and `indexed_moe_forward` cannot run on the CPU, so the loader
refuses a plan that computes their layer there. A plan also cannot
[keep their experts on another device](offload.md#mixtures-of-experts) than the rest of the layer.

Call `placed_moe_gemm`, `placed_moe_gemm_gguf` or `PlacedQTensor::indexed_moe_forward_placed` instead. They take the
same arguments, and work wherever the weights are. So does the `indexed_moe_forward` of `shardable::gguf::QMatMul`.
`--fix` makes these replacements.

```rust
#[derive(Shardable)]
#[shard(no_split)]
struct Experts { up: Tensor }

impl Experts {
    fn forward(&self, x: &Tensor, rows: &Tensor, experts: &Tensor) -> Result<Tensor> {
        candle_nn::moe::moe_gemm(x, &self.up, &None, rows, experts, 2, false)
    }
}
```

Write instead:

```rust
#[derive(Shardable)]
#[shard(no_split)]
struct Experts { #[shard(apart)] up: Tensor }

impl Experts {
    fn forward(&self, x: &Tensor, rows: &Tensor, experts: &Tensor) -> Result<Tensor> {
        shardable::nn::placed_moe_gemm(x, &self.up, &None, rows, experts, 2, false)
    }
}
```
"#,
};

pub(super) fn check(check: &mut Check) {
    for call in &check.seen.kernels.found {
        let (name, kernel) = (&check.ty.name, call.what.name);
        let message = format!("`{name}` calls candle's `{kernel}`, which cannot run on the CPU");
        let help = match kernel {
            "indexed_moe_forward" => "on a `QTensor`, call `indexed_moe_forward_placed` of \
                `shardable::gguf::PlacedQTensor`; for a `QMatMul`, use that of `shardable::gguf`"
                .into(),
            _ => format!("call `shardable::nn::placed_{kernel}`"),
        };
        let finding = LINT.finding(call.location, message);
        check.report_once(finding.label("needs a GPU").help(help), call.function);
    }
}
