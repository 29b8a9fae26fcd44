//! Declaring fields `apart`, and replacing candle's fused products of experts.

use shardable_analyzer::{Apart, FixOptions, Project};

use super::{Fixed, clean, fix, fix_with};

const MODEL: &str = "\
use candle_core::{Module, Result, Tensor};
use candle_nn::{Linear, RmsNorm};

struct Traced { inner: Linear }
impl Module for Traced {
    fn forward(&self, x: &Tensor) -> Result<Tensor> { self.inner.forward(x) }
}

struct Unit { wide: Linear, narrow: Linear }
impl Unit {
    fn forward(&self, x: &Tensor) -> Result<Tensor> { x.apply(&self.wide)?.apply(&self.narrow) }
}

struct Block { norm: RmsNorm, router: Traced, tied: Linear, pool: Vec<Unit>, chain: Vec<Linear> }
impl Block {
    fn forward(&self, x: &Tensor) -> Result<Tensor> {
        let best = x.apply(&self.norm)?.apply(&self.router)?.argmax(0)?.to_scalar::<u32>()?;
        let mut y = self.pool[best as usize].forward(x)?;
        for link in &self.chain { y = link.forward(&y)?; }
        x + self.tied.forward(&y)?.matmul(self.tied.weight())?
    }
}
impl Block {
    fn size(&self) -> usize { self.pool.len() }
}

struct Head { first: Linear, second: Linear }
impl Head {
    fn forward(&self, x: &Tensor) -> Result<Tensor> { x + x.apply(&self.first)?.apply(&self.second)? }
}

pub struct Model { blocks: Vec<Block>, head: Head }
impl Model {
    pub fn forward(&self, x: &Tensor) -> Result<Tensor> {
        self.head.forward(&self.blocks.iter().try_fold(x.clone(), |x, block| block.forward(&x))?)
    }
}
";

/// The fields that are declared.
fn declared(text: &str) -> Vec<&str> {
    let after = text.split("#[shard(apart)]").skip(1);
    after
        .filter_map(|rest| rest.trim().split(':').next())
        .collect()
}

fn asking(all: bool, fields: &[&str]) -> FixOptions {
    let fields = fields.iter().map(ToString::to_string).collect();
    FixOptions::default().apart(Apart { all, fields })
}

fn fixed(options: FixOptions) -> String {
    let mut fixed = fix_with(&[("lib.rs", MODEL)], options);
    assert_eq!(fixed.lints, [""; 0]);
    fixed.texts.remove(0)
}

#[test]
fn experts_are_declared_unasked_and_only_the_impl_that_calls_them_is_routed() {
    let text = clean(MODEL);
    assert_eq!(declared(&text), ["pool"]);
    assert_eq!(
        text.matches("#[shardable]\nimpl Block {\n    fn forward")
            .count(),
        1
    );
    assert_eq!(text.matches("#[shardable]").count(), 2);

    // So they are in a crate that was fixed before there was such a declaration, and that lints clean.
    let earlier =
        (text.replace("#[shard(apart)] ", "")).replace("#[shardable]\nimpl Block", "impl Block");
    let project = Project::new().text("lib.rs", &earlier).file("lib.rs");
    assert!(project.lint().findings.is_empty());
    assert_eq!(clean(&earlier), text);
}

#[test]
fn experts_that_are_unsafe_or_behind_a_generic_impl_are_left() {
    let opened = MODEL.replace("self.pool.len()", "self.pool[0].wide.weight().rank()");
    let generic = (MODEL
        .replace("struct Block {", "struct Block<N> {")
        .replace("norm: RmsNorm", "norm: N"))
    .replace("impl Block", "impl<N: Module> Block<N>")
    .replace("Vec<Block>", "Vec<Block<RmsNorm>>");
    for text in [opened, generic] {
        assert_eq!(declared(&clean(&text)), [""; 0]);
    }
}

#[test]
fn on_request_the_safe_matrices_of_the_layers_are_declared() {
    assert_eq!(declared(&fixed(asking(true, &[]))), ["router", "pool"]);
    let named = asking(false, &["Block.chain", "lib::Head.first", "Block.norm"]);
    assert_eq!(declared(&fixed(named)), ["norm", "pool", "chain", "first"]);
}

#[test]
fn a_field_that_is_named_and_cannot_be_declared_is_an_error() {
    let project = Project::new().text("lib.rs", MODEL).file("lib.rs");
    for (name, words) in [
        (
            "Block.tied",
            "cannot be brought back, at `self.tied.weight()` in `forward`",
        ),
        (
            "Block.gate",
            "has no such field; it has chain, norm, pool, router, tied",
        ),
        ("Layer.pool", "has a type `Layer`"),
        ("other::Block.pool", "has a type `other::Block`"),
        ("Model.head", "is split"),
    ] {
        let error = project
            .fix(&asking(false, &[name]))
            .unwrap_err()
            .to_string();
        assert!(error.contains(words) && error.contains(name), "{error}");
    }
}

#[test]
fn the_declaration_is_removed_from_a_type_that_is_split() {
    let text = clean(&MODEL.replace("head: Head", "#[shard(apart)] head: Head"));
    assert_eq!(declared(&text), ["pool"]);
}

fn fused(imports: &str, call: &str) -> String {
    format!(
        "use candle_core::{{Result, Tensor, quantized::QTensor}};\n{imports}\n\
        pub struct Fused {{ dense: Tensor, packed: std::sync::Arc<QTensor> }}\n\
        impl Fused {{ pub fn forward(&self, x: &Tensor) -> Result<Tensor> {{ let moe = {call}; moe }} }}\n"
    )
}

#[test]
fn fused_products_are_replaced_and_leave_no_import_unused() {
    for (imports, function, left) in [
        ("", "candle_nn::moe::moe_gemm", ""),
        ("use candle_nn::moe;", "moe::moe_gemm", ""),
        ("use candle_nn as nn;", "nn::moe::moe_gemm", ""),
        ("use candle_nn::moe::*;", "moe_gemm", ""),
        ("use candle_nn::moe::moe_gemm as gemm;", "gemm", ""),
        (
            "use candle_nn::{Linear, moe, ops};",
            "moe::moe_gemm",
            "use candle_nn::{Linear, ops};",
        ),
        (
            "use candle_nn::{moe::{moe_gemm}, ops};",
            "moe_gemm",
            "use candle_nn::{ops};",
        ),
        (
            "pub use candle_nn::moe;",
            "moe::moe_gemm",
            "pub use candle_nn::moe;",
        ),
        (
            "use candle_nn::moe;\nfn other() { moe::moe_gemm_gguf; }",
            "moe::moe_gemm",
            "use candle_nn::moe;",
        ),
    ] {
        let text = clean(&fused(
            imports,
            &format!("({function}(x, &self.dense, &None, x, x, 2, false))"),
        ));
        assert!(
            text.contains("= (shardable::nn::placed_moe_gemm(x, &self.dense,"),
            "{text}"
        );
        let kept = text.lines().filter(|line| line.contains("use candle_nn"));
        assert_eq!(
            (kept.collect::<String>(), declared(&text)),
            (left.into(), vec!["dense"])
        );
    }
    let text = clean(&fused("", "self.packed.indexed_moe_forward(x, x)"));
    assert!(
        text.contains(".indexed_moe_forward_placed(x, x)") && text.contains("PlacedQTensor as _;")
    );
    assert_eq!(declared(&text), ["packed"]);
}

#[test]
fn a_weight_is_not_declared_while_candles_product_stays() {
    let text = fused(
        "",
        "candle_nn::moe::moe_gemm(x, &self.dense, &None, x, x, 2, false)",
    );
    let allowed = text.replace(
        "pub struct",
        "#[derive(Shardable)] #[shard(allow(gpu_only_kernel))] pub struct",
    );
    let ignored = fix_with(
        &[("lib.rs", &text)],
        FixOptions::default().ignore("gpu_only_kernel"),
    );
    for fixed in [fix(&[("lib.rs", &allowed)]), ignored] {
        assert!(!fixed.texts[0].contains("placed") && !fixed.texts[0].contains("apart"));
    }
}

#[test]
fn the_method_of_a_matmul_is_placed_by_its_drop_in() {
    let text = fused("", "self.packed.indexed_moe_forward(x, x)");
    let text = clean(
        &text
            .replace("std::sync::Arc<QTensor>", "QMatMul")
            .replace("QTensor", "QMatMul"),
    );
    assert!(
        text.contains("shardable::gguf::QMatMul") && !text.contains("_placed"),
        "{text}"
    );
}

#[test]
fn a_call_that_may_not_be_of_candles_product_of_a_tensor_is_left_with_its_warning() {
    let twins =
        "#[cfg(unix)] use candle_nn::moe::moe_gemm;\n#[cfg(not(unix))] use other::moe_gemm;";
    for (imports, call) in [
        (twins, "moe_gemm(x, &self.dense)"),
        (
            "",
            "{ let gemm = candle_nn::moe::moe_gemm; gemm(x, &self.dense) }",
        ),
        (
            "",
            "candle_core::quantized::QMatMul::from_arc(self.packed.clone())?.indexed_moe_forward(x, x)",
        ),
    ] {
        let Fixed { texts, lints, .. } = fix(&[("lib.rs", &fused(imports, call))]);
        assert!(
            !texts[0].contains("placed") && !texts[0].contains("apart"),
            "{}",
            texts[0]
        );
        assert!(lints.contains(&"gpu_only_kernel"), "{call}");
    }
}
