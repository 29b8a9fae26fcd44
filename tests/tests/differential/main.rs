//! The analyzer against virtual GPUs, on generated models.
//!
//! The build script writes the models; `SHARDABLE_SEED` picks other ones.

mod parts;

use std::collections::HashSet;

use candle_core::{DType, Device, Result, Tensor};
use shardable::{Place, Shardable};
use shardable_analyzer::lints::Level;
use shardable_analyzer::{Project, check};
use shardable_tests::gpus::{GIB, machine};
use shardable_tests::toy::{checkpoint, pinned};

use parts::{Build, SIDE};

/// More than any model has units, so that each gets a GPU of its own.
const GPUS: usize = 16;

trait Model {
    fn forward(&mut self, x: &Tensor, y: &Tensor, flag: bool) -> Result<Tensor>;
}

#[allow(unused, clippy::all)]
mod generated {
    use candle_core::{DType, Device, Module, Result, Tensor};
    use candle_nn::{Activation, Linear, VarBuilder};
    use shardable::{Shardable, shardable};

    use crate::parts::*;
    use crate::{Model, mismatches};

    include!(concat!(env!("OUT_DIR"), "/models.rs"));
}

/// Runs a model with each unit and each input on a GPU of its own, down both branches, and with its inputs moved.
fn mismatches<M: Model + Build + Shardable>() -> bool {
    let folder = checkpoint(M::build);
    let mut model = pinned(&folder, M::build, |unit| Place::Gpu(unit % (GPUS - 2)))
        .load(M::build)
        .unwrap();
    runs(&mut *model)
}

fn runs(model: &mut dyn Model) -> bool {
    let input =
        |gpu| Tensor::ones((SIDE, SIDE), DType::F32, &Device::new_cuda(gpu).unwrap()).unwrap();
    let (x, y) = (input(GPUS - 1), input(GPUS - 2));
    [
        (&x, &y, true),
        (&x, &y, false),
        (&y, &x, true),
        (&y, &x, false),
    ]
    .into_iter()
    .any(|(x, y, flag)| match model.forward(x, y, flag) {
        Ok(_) => false,
        Err(error) if error.to_string().contains("device mismatch") => true,
        Err(error) => panic!("not a mismatch: {error}"),
    })
}

/// The parts and the models as one file, as their author would write it: with no lint allowed.
fn source() -> String {
    let models = include_str!(concat!(env!("OUT_DIR"), "/models.rs"))
        .replace(env!("DIFFERENTIAL_ALLOW"), "");
    let lines = models.lines().filter(|line| !line.starts_with("build!"));
    lines.fold(include_str!("parts.rs").to_owned(), |source, line| {
        source + line + "\n"
    })
}

/// The types that the lint denies.
fn rejected(source: &str) -> HashSet<String> {
    let analysis = Project::new()
        .text("models.rs", source)
        .file("models.rs")
        .lint();
    let denied = analysis
        .findings
        .iter()
        .filter(|finding| finding.lint.level == Level::Deny);
    let owner = |at: usize| {
        analysis
            .types
            .iter()
            .rfind(|ty| ty.location.start <= at)
            .unwrap()
            .name
            .clone()
    };
    denied
        .map(|finding| owner(finding.location.start))
        .collect()
}

fn text_of<'s>(source: &'s str, name: &str) -> &'s str {
    let start = source.find(&format!("struct {name} ")).unwrap();
    source[start..].split("#[derive").next().unwrap()
}

#[test]
fn no_model_that_lints_clean_has_a_mismatch() {
    let _gpus = machine(GPUS, GIB);
    let source = source();
    let rejected = rejected(&source);
    assert!(
        rejected.iter().all(|name| name.starts_with("Model")),
        "the parts lint clean: {rejected:?}"
    );
    let (mut safe, mut caught, mut needless, mut missed) = (0, 0, Vec::new(), Vec::new());
    for (name, mismatches) in generated::MODELS {
        match (rejected.contains(*name), mismatches()) {
            (false, false) => safe += 1,
            (true, true) => caught += 1,
            (true, false) => needless.push(text_of(&source, name)),
            (false, true) => missed.push(text_of(&source, name)),
        }
    }
    println!("rejected needlessly:\n{}", needless.concat());
    let count = generated::MODELS.len();
    println!(
        "{count} models: {safe} accepted and ran, {caught} rejected and mismatched, {} rejected needlessly, {} missed",
        needless.len(),
        missed.len()
    );
    assert!(
        missed.is_empty(),
        "these lint clean, and mismatch:\n{}",
        missed.concat()
    );
    // The test can fail only if many models do mismatch, and is of use only if many are accepted.
    assert!(count >= 300 && caught >= count / 5 && safe >= count / 3);
    assert!(needless.len() <= count / 10);
}

#[test]
fn the_macros_reject_only_what_the_lint_does() {
    let (source, folder) = (source(), tempfile::tempdir().unwrap());
    let (path, rejected) = (folder.path().join("models.rs"), rejected(&source));
    std::fs::write(&path, &source).unwrap();
    let mut refused = 0;
    for item in syn::parse_file(&source).unwrap().items {
        let (name, errors) = match item {
            syn::Item::Struct(def) => (
                def.ident.clone(),
                check::check_derive(&def.into(), Some(&path)),
            ),
            syn::Item::Impl(block) => match &*block.self_ty {
                syn::Type::Path(ty) => (
                    ty.path.segments[0].ident.clone(),
                    check::check_impl(&block, Some(&path)),
                ),
                _ => continue,
            },
            _ => continue,
        };
        assert!(
            errors.is_empty() || rejected.contains(&name.to_string()),
            "{errors:?} in\n{}",
            text_of(&source, &name.to_string())
        );
        refused += usize::from(!errors.is_empty());
    }
    println!(
        "the macros reject {refused} of the {} that the lint does",
        rejected.len()
    );
    assert!(refused >= rejected.len() / 2);
}
