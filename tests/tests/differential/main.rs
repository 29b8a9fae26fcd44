//! The analyzer and the runtime against virtual GPUs, on generated models and callers.
//!
//! The build script writes the models; `SHARDABLE_SEED` picks other ones, and `SHARDABLE_MODELS` how many.
//! `SHARDABLE_NEEDLESS` names a folder for the models that are rejected and do not fail.

mod caller;
mod case;
mod fixed;
mod indirect;
mod needless;
mod noise;
mod parts;
mod script;
mod trial;
mod variables;
mod views;

use std::collections::{BTreeSet, HashMap};

use shardable_analyzer::lints::Level;
use shardable_analyzer::report::{Finding, Type};
use shardable_analyzer::{Project, check};
use shardable_tests::gpus::{GIB, machine};

use script::Script;
use trial::{GPUS, Leniency, trial};

#[allow(unused, clippy::all)]
mod generated {
    use candle_core::{DType, Device, IndexOp, Module, Result, Tensor};
    use candle_nn::{Activation, Linear, VarBuilder};
    use shardable::{Shardable, shardable};

    use crate::caller::Model;
    use crate::case::{Case, boxed};
    use crate::indirect::*;
    use crate::noise::*;
    use crate::parts::*;
    use crate::script::Kinds;
    use crate::variables::*;
    use crate::views::*;

    include!(concat!(env!("OUT_DIR"), "/models.rs"));
}

/// What the parts import, each thing once.
const IMPORTS: &str = "use std::cell::RefCell;
use std::sync::{LazyLock, Mutex};
use candle_core::{DType, Device, Module, Result, Tensor, Var};
use candle_nn::{Activation, Dropout, Init, Linear, VarBuilder, VarMap};
use shardable::{Shardable, shardable};
";

/// The parts and the models as one file, as their author would write it: with no lint allowed.
fn source() -> String {
    let models = include_str!(concat!(env!("OUT_DIR"), "/models.rs"))
        .replace(env!("DIFFERENTIAL_ALLOW"), "");
    let parts = [
        include_str!("parts.rs"),
        include_str!("indirect.rs"),
        include_str!("views.rs"),
        include_str!("variables.rs"),
        include_str!("noise.rs"),
        &models,
    ]
    .concat();
    let is_dropped = |line: &str| {
        ["//!", "use ", "build!"]
            .iter()
            .any(|start| line.starts_with(start))
    };
    let lines = parts.lines().filter(|line| !is_dropped(line));
    lines.fold(IMPORTS.into(), |source, line| source + line + "\n")
}

/// The types that the lint denies, with their findings.
fn denied(source: &str) -> HashMap<String, Vec<Finding>> {
    let analysis = Project::new()
        .text("models.rs", source)
        .file("models.rs")
        .lint();
    let mut denied: HashMap<_, Vec<_>> = HashMap::new();
    for finding in analysis.findings {
        if finding.lint.level == Level::Deny {
            let is_before = |ty: &&Type| ty.location.start <= finding.location.start;
            let owner = analysis.types.iter().rfind(is_before).unwrap();
            denied.entry(owner.name.clone()).or_default().push(finding);
        }
    }
    denied
}

/// The types that the lint denies, with the names of their findings.
fn rejected(source: &str) -> HashMap<String, BTreeSet<&'static str>> {
    let names = |findings: Vec<Finding>| findings.iter().map(|found| found.lint.name).collect();
    (denied(source).into_iter())
        .map(|(name, findings)| (name, names(findings)))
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
        .keys()
        .filter(|name| !name.starts_with("Model"))
        .collect();
    assert_eq!(parts, ["Global"]);
    let (mut safe, mut caught, mut needless, mut missed) = (0, 0, Vec::new(), Vec::new());
    let mut leniency = Leniency::default();
    // For each kind, the models that have it and those of them that are accepted.
    let mut kinds = ["views", "variables", "draws", "callers"].map(|kind| (kind, 0, 0));
    for case in generated::MODELS {
        let (script, text) = (
            Script::new(case.seed, case.kinds),
            text_of(&source, case.name),
        );
        let lints = rejected.get(case.name).cloned().unwrap_or_default();
        let is_rejected = !lints.is_empty() || text.contains(": Global");
        let (outcome, race) = (trial(case, &script), gpus.take_races().into_iter().next());
        let has = [
            case.kinds.views,
            case.kinds.variables,
            case.kinds.draws,
            script.uses_results(),
        ];
        for ((_, all, accepted), _) in kinds.iter_mut().zip(has).filter(|(_, has)| *has) {
            *all += 1;
            *accepted += usize::from(!is_rejected);
        }
        match (
            is_rejected,
            outcome.and_then(|needed| race.map_or(Ok(needed), Err)),
        ) {
            (false, Ok(needed)) => {
                safe += 1;
                leniency.add(needed);
            }
            (true, Err(_)) => caught += 1,
            (true, Ok(_)) => needless.push(case.name),
            (false, Err(failure)) => {
                missed.push(format!("{failure} {lints:?}\nwith {script:?}\nin {text}"))
            }
        }
    }
    needless::report(&source, &needless);
    let count = generated::MODELS.len();
    println!(
        "{count} models: {safe} accepted and ran, {caught} rejected and failed, {} rejected needlessly, {} missed",
        needless.len(),
        missed.len()
    );
    for (kind, all, accepted) in kinds {
        println!("with {kind}: {all}, of which {accepted} accepted");
    }
    println!("of those that ran, {leniency}");
    assert!(
        missed.is_empty(),
        "these lint clean, and fail:\n{}",
        missed.concat()
    );
    // The test can fail only if many models do mismatch, and is of use only if many are accepted.
    assert!(count >= 300 && caught >= count / 5 && safe >= count / 3);
    assert!(kinds.iter().all(|(_, _, accepted)| *accepted >= count / 30));
    // The share of needless rejections is about an eighth, and varies with the seed.
    assert!(needless.len() * 5 < caught + needless.len());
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
            errors.is_empty() || rejected.contains_key(&name.to_string()),
            "{errors:?} in\n{}",
            text_of(&source, &name.to_string())
        );
        refused += usize::from(!errors.is_empty());
    }
    println!(
        "the macros reject {refused} of the {} that the lint does",
        rejected.len()
    );
    let has_join = |lints: &&BTreeSet<_>| lints.contains("unbridged_join");
    assert!(refused >= rejected.values().filter(has_join).count() / 3);
}
