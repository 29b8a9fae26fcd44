//! The macros' checks reject what one file proves, and nothing that other files could excuse.

use std::path::Path;

use shardable_analyzer::check::{check_derive, check_impl, gpu_kernels};

use crate::model;

/// The errors for the items of `code`, when the file on disk holds `saved`.
fn errors_with(code: &str, saved: &str, path: &Path) -> Vec<String> {
    std::fs::write(path, saved).unwrap();
    let errors = syn::parse_file(code)
        .unwrap()
        .items
        .into_iter()
        .flat_map(|item| match item {
            syn::Item::Struct(def) => check_derive(&def.into(), Some(path)),
            syn::Item::Impl(block) => check_impl(&block, Some(path)),
            _ => Vec::new(),
        });
    errors
        .map(|error| error.span().source_text().unwrap())
        .collect()
}

fn errors(code: &str) -> Vec<String> {
    errors_with(
        code,
        code,
        &tempfile::tempdir().unwrap().path().join("model.rs"),
    )
}

#[test]
fn the_error_is_on_the_joining_expression() {
    assert_eq!(
        errors(&model(
            "/* é */ let h = self.layers[0].forward(x)?; (h * &self.table)?.relu()"
        )),
        ["(h * &self.table)"]
    );
    assert_eq!(
        errors(&model("x.relu()").replace("#[shard(residual)]", "")),
        ["Block"]
    );
    assert_eq!(
        errors(&model("x.apply(&self.a)").replace("#[shardable]", "")),
        ["split"]
    );
}

#[test]
fn what_is_out_of_sight_is_left_for_the_lint() {
    for body in [
        "x + other::beside(y, x)?",
        "let mut h = y.clone(); other::settle(&mut h, x); h + x",
        "let mut h = y.clone(); settle!(h, x); h + x",
        "x + y.beside(x)?",
        "let h = if flag { x.clone() } else { other::f(x)? }; h + x",
    ] {
        assert_eq!(errors(&model(body)), [""; 0], "{body}");
    }
    let joining = model("x + self.a.forward(x)?");
    assert_eq!(errors(&joining).len(), 1);
    assert_eq!(
        errors(&joining.replace("a: Linear", "a: crate::Weightless")),
        [""; 0]
    );
    assert_eq!(
        errors(&joining.replace(
            "use candle_nn::{Activation, Embedding, Linear}",
            "use super::*"
        )),
        [""; 0]
    );
    assert_eq!(
        errors(&joining.replace("#[shardable]", "#[shardable(allow(unbridged_join))]")),
        [""; 0]
    );
}

#[test]
fn an_edited_file_is_read_again_and_an_unsaved_one_is_not_judged() {
    let folder = tempfile::tempdir().unwrap();
    let (path, broken, mended) = (
        folder.path().join("model.rs"),
        model("x + y"),
        model("x.to_device(y.device())? + y"),
    );
    assert_eq!(errors_with(&broken, &broken, &path), ["x + y"]);
    assert_eq!(errors_with(&mended, &broken, &path), [""; 0]);
    assert_eq!(errors_with(&broken, &mended, &path), [""; 0]);
    assert_eq!(errors_with(&broken, "struct {", &path), [""; 0]);
}

#[test]
fn a_part_that_is_out_of_sight_does_not_part_its_neighbours() {
    let code = |body: &str| {
        format!(
            "use candle_core::{{Module, Result, Tensor}}; use candle_nn::Linear;
            #[derive(Shardable)] #[shard(no_split)]
            struct Mlp {{ up: Linear }}
            impl Module for Mlp {{ fn forward(&self, x: &Tensor) -> Result<Tensor> {{ self.up.forward(x) }} }}
            #[derive(Shardable)] #[shard(attention)]
            struct Block {{ norm: crate::Norm, proj: Linear, mlp: Mlp, #[shard(skip)] span: tracing::Span }}
            impl Block {{ fn attend(&mut self, x: &Tensor) -> Result<Tensor> {{ self.proj.forward(x) }} }}
            #[derive(Shardable)] #[shard(split)]
            struct Model {{ layers: Vec<Block> }}
            #[shardable]
            impl Model {{ fn forward(&mut self, mut x: Tensor) -> Result<Tensor> {{
                for layer in self.layers.iter_mut() {{ {body} }}
                Ok(x)
            }} }}"
        )
    };
    for between in [
        "layer.norm.forward(&x)?",
        "layer.span.enter()",
        "layer.proj.extended()",
        "other::reset(&mut layer.mlp)",
        "layer.norm = other::norm()",
    ] {
        let body =
            format!("let h = layer.attend(&x)?; {between}; x = (layer.mlp.forward(&x)? + h)?;");
        assert_eq!(errors(&code(&body)), [""; 0], "{between}");
    }
    assert_eq!(
        errors(&code("x = (layer.mlp.forward(&x)? + &x)?;")).len(),
        1
    );
}

#[test]
fn a_misuse_of_a_field_that_is_apart_is_rejected_if_the_file_proves_it() {
    let host = |body: &str| {
        format!(
            "use candle_core::{{Module, Result, Tensor}}; use candle_nn::Linear;
            #[derive(Shardable)] #[shard(no_split)]
            struct Mlp {{ up: Linear, size: crate::Size }}
            impl Module for Mlp {{ fn forward(&self, x: &Tensor) -> Result<Tensor> {{ self.up.forward(x) }} }}
            #[derive(Shardable)] #[shard(residual)]
            struct Host {{
                #[shard(apart)] experts: Vec<Mlp>, #[shard(apart)] fused: Tensor, #[shard(apart)] far: crate::Far,
            }}
            #[shardable]
            impl Host {{ fn forward(&self, x: &Tensor) -> Result<Tensor> {{ {body} }} }}"
        )
    };
    let call = "x + self.experts[0].forward(x)?";
    for body in [
        call,
        "x * self.experts[0].size.0",
        "crate::product(x, &self.fused)",
        "self.far.iter().try_fold(x.clone(), |x, it| it.forward(&x))",
        "own_macro!(self.experts[0].forward(x))",
    ] {
        assert_eq!(errors(&host(body)), [""; 0], "{body}");
    }
    for code in [
        host("self.experts[0].up.forward(x)"),
        host("Mlp::forward(&self.experts[0], x)"),
        host("x.matmul(&self.fused)"),
        host(call).replace("#[shardable]", ""),
    ] {
        assert_eq!(errors(&code), ["residual"], "{code}");
    }
}

#[test]
fn a_type_is_known_to_need_a_gpu_by_the_kernels_that_its_code_reaches() {
    let kernels = |body: &str| {
        let code = format!(
            "#[derive(Shardable)] #[shard(no_split)]
            struct Host {{ dense: Tensor, packed: Arc<QTensor>, drop_in: shardable::gguf::QMatMul }}
            use candle_core::{{Result, Tensor, quantized::QTensor}}; use candle_nn::moe::{{self, moe_gemm as gemm}};
            fn helper(x: &Tensor, w: &QTensor) -> Result<Tensor> {{ moe::moe_gemm_gguf(x, w, &None, x, x, 2) }}
            impl Host {{ fn forward(&self, x: &Tensor) -> Result<Tensor> {{ {body} }} }}"
        );
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, &code).unwrap();
        let syn::Item::Struct(host) = syn::parse_file(&code).unwrap().items.remove(0) else {
            unreachable!()
        };
        gpu_kernels(&host.into(), Some(file.path())).join(" ")
    };
    for (body, expected) in [
        ("gemm(x, &self.dense, &None, x, x, 2, false)", "moe_gemm"),
        ("helper(x, &self.packed)", "moe_gemm_gguf"),
        (
            "self.packed.indexed_moe_forward(x, x)",
            "indexed_moe_forward",
        ),
        ("self.packed.indexed_moe_forward_placed(x, x)", ""),
        ("self.drop_in.indexed_moe_forward(x, x)", ""),
        (
            "shardable::nn::placed_moe_gemm(x, &self.dense, &None, x, x, 2, false)",
            "",
        ),
    ] {
        assert_eq!(kernels(body), expected, "{body}");
    }
}
