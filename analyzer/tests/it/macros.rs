//! The macros' checks reject what one file proves, and nothing that other files could excuse.

use std::path::Path;

use shardable_analyzer::check::{check_derive, check_impl};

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
