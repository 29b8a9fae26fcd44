//! The analyzer, from source text to verdicts and findings.

mod apart;
mod bad_input;
mod cases;
mod joins;
mod large;
mod layers;
mod lints;
mod macros;
mod modules;
mod named;
mod names;
mod roots;
mod structure;

use std::path::PathBuf;

use shardable_analyzer::report::Type;
use shardable_analyzer::{Analysis, Project};

/// Lints files held in memory. The first is the crate's root.
fn lint_files(files: &[(&str, &str)]) -> Analysis {
    let project = files.iter().fold(Project::new(), |project, (path, text)| {
        project.text(path, *text)
    });
    project.file(files[0].0).lint()
}

fn lint(code: &str) -> Analysis {
    lint_files(&[("in memory/lib.rs", code)])
}

/// The name of each finding's lint, and the code that it points at.
fn found(analysis: &Analysis) -> Vec<(&str, &str)> {
    let findings = analysis.findings.iter();
    findings
        .map(|finding| {
            (
                finding.lint.name,
                analysis.files[finding.location.file].at(finding.location),
            )
        })
        .collect()
}

/// The name of each finding's lint.
fn lints(code: &str) -> Vec<&'static str> {
    (lint(code).findings.iter().map(|finding| finding.lint.name)).collect()
}

fn named<'a>(analysis: &'a Analysis, name: &str) -> &'a Type {
    analysis.types.iter().find(|ty| ty.name == name).unwrap()
}

/// A split model with children of many kinds, whose `forward` has this body.
fn model(body: &str) -> String {
    format!(
        "use candle_core::{{Device, Module, Result, Tensor}};
        use candle_nn::{{Activation, Embedding, Linear}};
        #[derive(Shardable)] #[shard(residual)]
        struct Block {{ proj: Linear }}
        impl Block {{
            fn forward(&self, x: &Tensor) -> Result<Tensor> {{ x + self.proj.forward(x)? }}
            fn masked(&self, x: &Tensor, mask: Option<&Tensor>) -> Result<Tensor> {{ todo!() }}
        }}
        #[derive(Shardable)] #[shard(split)]
        struct Model {{
            a: Linear, b: Linear, embed: Embedding, act: Activation, layers: Vec<Block>,
            table: Tensor, cache: Option<(Tensor, Tensor)>, memo: Mutex<Vec<Tensor>>, device: Device, scale: f64,
        }}
        #[shardable]
        impl Model {{ pub fn forward(&mut self, x: &Tensor, y: &Tensor, flag: bool) -> Result<Tensor> {{ {body} }} }}"
    )
}

/// The files in a folder, at any depth.
fn files_under(path: PathBuf) -> Vec<PathBuf> {
    if !path.is_dir() {
        return vec![path];
    }
    let entries = std::fs::read_dir(path).unwrap();
    (entries.flat_map(|entry| files_under(entry.unwrap().path()))).collect()
}
