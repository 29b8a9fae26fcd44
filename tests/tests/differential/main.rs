//! The analyzer against virtual GPUs, on generated models.
//!
//! The build script writes the models; `SHARDABLE_SEED` picks other ones, and `SHARDABLE_MODELS` how many.

mod indirect;
mod parts;

use std::collections::HashSet;
use std::panic::{AssertUnwindSafe, catch_unwind};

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
    use candle_core::{DType, Device, IndexOp, Module, Result, Tensor};
    use candle_nn::{Activation, Linear, VarBuilder};
    use shardable::{Shardable, shardable};

    use crate::indirect::*;
    use crate::parts::*;
    use crate::{Model, trial};

    include!(concat!(env!("OUT_DIR"), "/models.rs"));
}

/// Runs a model on one GPU, then with each unit and each input on a GPU of its own, and then with every other unit
/// offloaded. Tells how a run failed, if one did.
fn trial<M: Model + Build + Shardable>() -> Option<String> {
    let folder = checkpoint(M::build);
    let run = |place: &dyn Fn(usize) -> Place, inputs: [usize; 2]| {
        let mut model = pinned(&folder, M::build, place).load(M::build).unwrap();
        let units = model.plan().units().iter();
        let on_cpu: Vec<_> = units.map(|unit| unit.executes == Place::Cpu).collect();
        // An operator has no way to return an error, so a mismatch in one is a panic.
        let values = catch_unwind(AssertUnwindSafe(|| outputs(&mut *model, inputs)))
            .unwrap_or_else(|_| candle_core::bail!("a panic"));
        values.map(|values| (values.concat(), on_cpu))
    };
    let Ok((expected, _)) = run(&|_| Place::Gpu(0), [0, 0]) else {
        return Some("an error on one GPU".into());
    };
    let apart = |unit| Place::Gpu(1 + unit % (GPUS - 3));
    let offloaded = |unit| {
        if unit % 2 == 0 {
            Place::Gpu(1 + unit % 3)
        } else {
            Place::Cpu
        }
    };
    [apart, offloaded]
        .into_iter()
        .find_map(|place| match run(&place, [GPUS - 1, GPUS - 2]) {
            Ok((values, _)) if values.len() != expected.len() => Some("other shapes".into()),
            Ok((values, on_cpu)) => {
                let first = values
                    .iter()
                    .zip(&expected)
                    .find(|(found, expected)| found != expected)?;
                // A unit that cannot stream computes on the CPU, which rounds sums in another way. The bits must then
                // be those of one GPU with only such units on the CPU, and the values close to those of one GPU.
                let mixed = |unit: usize| {
                    if on_cpu[unit] {
                        Place::Cpu
                    } else {
                        Place::Gpu(0)
                    }
                };
                if on_cpu.contains(&true)
                    && values.iter().zip(&expected).all(is_close)
                    && run(&mixed, [0, 0]).is_ok_and(|(mixed, _)| mixed == values)
                {
                    return None;
                }
                Some(format!("wrong values, first in the bits {first:x?}"))
            }
            Err(error) => Some(error.to_string()),
        })
}

/// Whether two floats, given as bits, differ by no more than rounding.
fn is_close((found, expected): (&u32, &u32)) -> bool {
    let [x, y] = [found, expected].map(|bits| f32::from_bits(*bits));
    found.abs_diff(*expected) <= 1 || (x - y).abs() <= f32::EPSILON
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
    // `relu` of -0 is 0 on one kind of device and -0 on another, and a unit that cannot stream computes on the CPU.
    for value in all.iter_mut().flatten() {
        if f32::from_bits(*value) == 0. {
            *value = 0;
        }
    }
    Ok(all)
}

/// The parts and the models as one file, as their author would write it: with no lint allowed.
fn source() -> String {
    let models = include_str!(concat!(env!("OUT_DIR"), "/models.rs"))
        .replace(env!("DIFFERENTIAL_ALLOW"), "");
    let indirect = include_str!("indirect.rs").replace("//!", "//");
    let indirect: Vec<_> = indirect
        .lines()
        .filter(|line| !line.starts_with("use c"))
        .collect();
    let parts = format!("{}{}\n", include_str!("parts.rs"), indirect.join("\n"));
    let lines = models.lines().filter(|line| !line.starts_with("build!"));
    lines.fold(parts, |source, line| source + line + "\n")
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
    let parts: Vec<_> = rejected
        .iter()
        .filter(|name| !name.starts_with("Model"))
        .collect();
    assert_eq!(parts, ["Global"]);
    let (mut safe, mut caught, mut needless, mut missed) = (0, 0, Vec::new(), Vec::new());
    for (name, trial) in generated::MODELS {
        let (failure, race) = (trial(), gpus.take_races().into_iter().next());
        let text = text_of(&source, name);
        let is_rejected = rejected.contains(*name) || text.contains(": Global");
        match (is_rejected, failure.or(race)) {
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
    assert!(refused >= rejected.len() / 3);
}
