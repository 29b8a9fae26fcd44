//! The analyzer against virtual GPUs, on generated models.
//!
//! The build script writes the models; `SHARDABLE_SEED` picks other ones.

mod parts;

use std::collections::HashSet;

use candle_core::{Device, Result, Tensor};
use shardable::{Place, Shardable};
use shardable_analyzer::lints::Level;
use shardable_analyzer::{Project, check};
use shardable_tests::gpus::{GIB, machine};
use shardable_tests::quantized::wave;
use shardable_tests::toy::{bits, checkpoint, pinned};

use parts::{Build, SIDE};

/// More than any model has units, so that each gets a GPU of its own.
const GPUS: usize = 16;

trait Model {
    fn forward(&mut self, x: &Tensor, y: &Tensor, flag: bool) -> Result<Vec<Tensor>>;
}

#[allow(unused, clippy::all)]
mod generated {
    use candle_core::{DType, Device, Module, Result, Tensor};
    use candle_nn::{Activation, Linear, VarBuilder};
    use shardable::{Shardable, shardable};

    use crate::parts::*;
    use crate::{Model, trial};

    include!(concat!(env!("OUT_DIR"), "/models.rs"));
}

/// Runs a model with each unit and each input on a GPU of its own, and again with everything on one.
/// Tells how the first run failed, if it did.
fn trial<M: Model + Build + Shardable>() -> Option<String> {
    let folder = checkpoint(M::build);
    let run = |place: fn(usize) -> usize, inputs: [usize; 2]| {
        let loader = pinned(&folder, M::build, |unit| Place::Gpu(place(unit)));
        outputs(&mut *loader.load(M::build).unwrap(), inputs)
    };
    let expected = run(|_| 0, [0, 0]).unwrap();
    match run(|unit| unit % (GPUS - 2), [GPUS - 1, GPUS - 2]) {
        Ok(outputs) => (outputs != expected).then(|| "wrong values".into()),
        Err(error) if error.to_string().contains("device mismatch") => Some("a mismatch".into()),
        Err(error) => panic!("not a mismatch: {error}"),
    }
}

/// The bits of every output, down both branches, and with the inputs swapped.
fn outputs(model: &mut dyn Model, gpus: [usize; 2]) -> Result<Vec<Vec<u32>>> {
    let values = wave(&[2, SIDE, SIDE]);
    let input = |which: usize| {
        values
            .get(which)?
            .copy()?
            .to_device(&Device::new_cuda(gpus[which])?)
    };
    let (x, y, mut all) = (input(0)?, input(1)?, Vec::new());
    for (x, y) in [(&x, &y), (&y, &x)] {
        for flag in [true, false] {
            all.extend(model.forward(x, y, flag)?.iter().map(bits));
        }
    }
    Ok(all)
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
fn a_model_that_lints_clean_gives_the_values_of_one_gpu() {
    let gpus = machine(GPUS, GIB);
    let source = source();
    let rejected = rejected(&source);
    assert!(
        rejected.iter().all(|name| name.starts_with("Model")),
        "the parts lint clean: {rejected:?}"
    );
    let (mut safe, mut caught, mut needless, mut missed) = (0, 0, Vec::new(), Vec::new());
    for (name, trial) in generated::MODELS {
        let (failure, race) = (trial(), gpus.take_races().into_iter().next());
        let text = text_of(&source, name);
        match (rejected.contains(*name), failure.or(race)) {
            (false, None) => safe += 1,
            (true, Some(_)) => caught += 1,
            (true, None) => needless.push(text),
            (false, Some(failure)) => missed.push(format!("{failure} in\n{text}")),
        }
    }
    println!("rejected needlessly:\n{}", needless.concat());
    let count = generated::MODELS.len();
    println!(
        "{count} models: {safe} accepted and ran, {caught} rejected and failed, {} rejected needlessly, {} missed",
        needless.len(),
        missed.len()
    );
    assert!(
        missed.is_empty(),
        "these lint clean, and fail:\n{}",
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
