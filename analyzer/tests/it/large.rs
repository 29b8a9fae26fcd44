//! Generated code that is large or deeply nested is analysed as small code is.

use crate::{lints, model};

#[test]
fn loops_on_the_host_cost_no_more_for_being_nested() {
    let loops = "for _ in 0..2 { let mut sum = 0; sum = kernels::step(sum); ".repeat(24);
    let body = format!("{loops} {} x.relu()", "}".repeat(24));
    assert_eq!(lints(&model(&body)), [""; 0]);
}

#[test]
fn a_large_helper_that_is_called_again_still_shows_a_global() {
    let sums = "let p = (&p + q)?;".repeat(80);
    let code = |second: &str| {
        format!(
            "static TABLE: OnceLock<Tensor> = OnceLock::new();
            fn mix(p: &Tensor, q: &Tensor) -> Result<Tensor> {{ {sums} Ok(p) }}
            fn twice(p: &Tensor, q: &Tensor) -> Result<Tensor> {{ mix(&mix(p, q)?, {second}) }}
            #[derive(Shardable)] #[shard(residual)] struct Block {{ proj: Linear }}
            impl Block {{ fn forward(&self, x: &Tensor) -> Result<Tensor> {{ twice(x, &self.proj.forward(x)?) }} }}"
        )
    };
    assert_eq!(lints(&code("q")), [""; 0]);
    assert_eq!(lints(&code("TABLE.get().unwrap()")), ["global_tensor"]);
}
