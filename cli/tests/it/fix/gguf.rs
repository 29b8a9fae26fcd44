//! What the fix leaves to candle in a model that reads GGUF. The snapshot `packed.rs` has what it changes.

use super::{clean, fixtures};

fn fixed_with(more: &str) -> String {
    clean(&(std::fs::read_to_string(fixtures("before").join("packed.rs")).unwrap() + more))
}

#[test]
fn candles_matmul_stays_where_its_variants_are_named() {
    let drop_in = "shardable::gguf::QMatMul";
    assert!(fixed_with("").contains(drop_in));
    let text =
        fixed_with("fn is_dense(layer: &QMatMul) -> bool { matches!(layer, QMatMul::Tensor(_)) }");
    assert!(!text.contains(drop_in) && text.contains("placed_tensor"));
}

#[test]
fn a_weight_that_is_expanded_on_the_cpu_by_name_stays_there() {
    let function =
        "fn on_host(weight: &QTensor) -> Result<Tensor> { weight.dequantize(&Device::Cpu) }";
    assert!(fixed_with(function).contains(function));
}

#[test]
fn a_method_of_the_same_name_that_is_the_crates_own_is_left() {
    let own = "struct Codes; impl Codes { fn dequantize(&self, scale: f32) -> f32 { scale } }
        fn half(codes: &Codes) -> f32 { codes.dequantize(0.5) }";
    assert!(fixed_with(own).contains(own));
}
