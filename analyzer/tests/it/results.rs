//! Which results can return to the caller's GPU, and what a caller may then do with them.

use crate::{lints, model};

/// The lints of a split model with this method.
fn with_method(method: &str) -> Vec<&'static str> {
    lints(&format!(
        "{}
        struct Plain {{ logits: Tensor }}
        #[derive(Shardable)] struct Derived {{ logits: Tensor }}
        struct Usage {{ tokens: usize }}
        enum Own {{ Candle(candle_core::Error) }}
        enum Derives {{ Candle(#[from] candle_core::Error) }}
        struct Converts;
        impl From<candle_core::Error> for Converts {{ fn from(_: candle_core::Error) -> Self {{ Self }} }}
        type OwnResult<T> = std::result::Result<T, Own>;
        #[shardable] impl Model {{ {method} }}",
        model("self.a.forward(x)")
    ))
}

fn returning(ty: &str, value: &str) -> Vec<&'static str> {
    with_method(&format!(
        "pub fn run(&self, x: &Tensor) -> {ty} {{ let logits = self.a.forward(x).unwrap(); {value} }}"
    ))
}

#[test]
fn a_result_with_computed_tensors_has_to_be_shardable() {
    for (ty, value) in [
        ("Result<Plain>", "Ok(Plain { logits })"),
        ("Vec<Plain>", "vec![Plain { logits }]"),
        (
            "Result<(Tensor, Usage)>",
            "Ok((logits, Usage { tokens: 1 }))",
        ),
        ("impl Iterator<Item = Tensor>", "std::iter::once(logits)"),
        (
            "Result<Box<dyn Iterator<Item = Tensor>>>",
            "Ok(Box::new(std::iter::once(logits)))",
        ),
        ("impl Fn() -> Tensor", "move || logits.clone()"),
        ("std::result::Result<Tensor, String>", "Ok(logits)"),
        ("std::io::Result<Tensor>", "Ok(logits)"),
        ("OwnResult<Tensor>", "Ok(logits)"),
        ("Option<Result<Tensor>>", "Some(Ok(logits))"),
    ] {
        assert_eq!(returning(ty, value), ["unmovable_result"], "{ty}");
    }
    for (ty, value) in [
        ("Tensor", "logits"),
        (
            "Result<(Derived, Option<Vec<Tensor>>, usize)>",
            "Ok((Derived { logits }, None, 1))",
        ),
        ("anyhow::Result<Tensor>", "Ok(logits)"),
        (
            "std::result::Result<Tensor, Box<dyn std::error::Error>>",
            "Ok(logits)",
        ),
        ("std::result::Result<Tensor, Converts>", "Ok(logits)"),
        ("std::result::Result<Tensor, Derives>", "Ok(logits)"),
        ("OwnResult<Usage>", "Ok(Usage { tokens: logits.rank() })"),
        ("OwnResult<Vec<f32>>", "Ok(logits.to_vec1().unwrap())"),
        ("&Tensor", "&self.table"),
        (
            "Result<Plain>",
            "Ok(Plain { logits: logits.to_device(x.device())? })",
        ),
    ] {
        assert_eq!(returning(ty, value), [""; 0], "{ty}");
    }
}

#[test]
fn a_private_method_counts_only_if_code_outside_the_models_calls_it() {
    let helper =
        "fn inner(&self, x: &Tensor) -> Result<Plain> { Ok(Plain { logits: self.a.forward(x)? }) }
        pub fn run(&self, x: &Tensor) -> Result<Tensor> { Ok(self.inner(x)?.logits) }";
    assert_eq!(with_method(helper), [""; 0]);
    let called = format!("{helper} }} fn serve(model: &Model, x: &Tensor) {{ model.inner(x);");
    assert_eq!(with_method(&called), ["unmovable_result"]);
}

#[test]
fn a_caller_has_the_result_on_the_gpu_of_its_input() {
    let caller = |body: &str| {
        let serve =
            format!("fn serve(model: &mut Model, x: &Tensor, other: &Device) {{ {body}; }}");
        lints(&(model("self.a.forward(x)") + &serve))
    };
    assert_eq!(
        caller("model.forward(x, x, true)?.to_device(x.device())"),
        [""; 0]
    );
    assert_eq!(
        caller("model.forward(x, x, true)?.to_device(other)"),
        ["unordered_bridge"]
    );
    let in_place =
        "loader().results_in_place(true); model.forward(x, x, true)?.to_device(x.device())";
    assert_eq!(caller(in_place), ["unordered_bridge"]);
    let from_host =
        "let x = x.to_device(&Device::Cpu)?; model.forward(&x, &x, true)?.to_device(other)";
    assert_eq!(caller(from_host), ["unordered_bridge"]);
}
