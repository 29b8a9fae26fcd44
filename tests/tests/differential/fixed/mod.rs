//! The same test on models that the default fix has edited.
//!
//! Some of the generated models are written out as three programs, in the folder `fixed` of cargo's `tmp`:
//!
//! - `unedited` is plain candle, with no annotation and no bridge between GPUs;
//! - `stripped` is that program after the fix;
//! - `annotated` has the models that the lint rejects as they were generated, after the fix.
//!
//! The fix has to run before the compiler, so this test calls cargo to build `runner.rs` with those programs.

mod program;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::process::Command;

use shardable_analyzer::Outcome;

use self::program::{Program, update};
use crate::generated::MODELS;
use crate::trial::needs_several_gpus;

/// One in this many models is taken, since each is compiled up to three times.
const SHARE: usize = 2;

/// A model's bits in plain candle, how its trial failed, and its first race.
type Run = (
    Result<Vec<(usize, u32)>, String>,
    Option<String>,
    Option<String>,
);

/// The run of each model, by its name.
type Runs = BTreeMap<String, Run>;

/// A program before and after the fix.
struct Edited<'n> {
    name: &'static str,
    models: Vec<&'n str>,
    before: Program,
    after: Program,
    outcomes: BTreeMap<String, Outcome>,
    denied: BTreeSet<&'n str>,
}

impl<'n> Edited<'n> {
    fn new(name: &'static str, models: Vec<&'n str>, before: Program) -> Self {
        let mut after = before.clone();
        let outcomes = after.fix();
        Self {
            name,
            denied: after.denied(&models),
            models,
            before,
            after,
            outcomes,
        }
    }

    /// Prints the figures, and describes each model that the fix has broken or wrongly calls safe.
    fn judge(&self, runs: &Runs, unedited: &Runs) -> Vec<String> {
        let mut faults = Vec::new();
        let (mut compared, mut bridged, mut split, mut whole, mut rejected) = (0, 0, 0, 0, 0);
        for case in MODELS
            .iter()
            .filter(|case| self.models.contains(&case.name))
        {
            let (name, (plain, failure, race)) = (case.name, &runs[case.name]);
            let (before, after) = (self.before.model(name), self.after.model(name));
            let mut fault = |what: &str| {
                faults.push(format!("{}: {what}\n{before}became\n{after}", self.name));
            };
            match (&unedited[name].0, plain) {
                // It is wrong on one GPU already.
                (Err(_), _) => {}
                (Ok(_), Err(error)) => fault(&format!("it now fails in plain candle: {error}")),
                // Its author's `random` has changed the numbers that a seed gives. The default fix writes none.
                (Ok(_), Ok(_)) if case.kinds.draws && self.before.declares_random() => {}
                (Ok(expected), Ok(found)) if expected == found => compared += 1,
                (Ok(_), Ok(_)) => fault("its values have changed"),
            }
            let bridges = |text: &str| text.matches("device(").count();
            bridged += usize::from(bridges(after) > bridges(before));
            let failure = match self.outcomes[name] {
                outcome if outcome == Outcome::Unproven || self.denied.contains(name) => {
                    rejected += 1;
                    None
                }
                // Its caller would have to put the inputs on its device, and this one does not.
                Outcome::Whole => {
                    whole += 1;
                    failure.as_ref().filter(|it| !needs_several_gpus(it))
                }
                _ => {
                    split += 1;
                    failure.as_ref().or(race.as_ref())
                }
            };
            if let Some(failure) = failure.filter(|_| unedited[name].0.is_ok()) {
                fault(&format!("it lints clean, and fails {failure}"));
            }
        }
        let (name, count) = (self.name, self.models.len());
        println!(
            "{count} {name} models after the fix: {bridged} got bridges, {compared} have the bits of the unedited \
             program, {split} are split and clean, {whole} are whole, {rejected} are still rejected; {} faults",
            faults.len()
        );
        // The test can fail only if the fix edits many models, and makes many clean.
        if bridged < count / 5 || split < count / 4 || compared < count / 2 {
            faults.push(format!("too few {name} models were fixed or compared\n"));
        }
        faults
    }
}

/// Builds and runs the programs. Gives the runs of each, by its name.
fn run(programs: [(&str, &Program); 3]) -> BTreeMap<String, Runs> {
    let tmp = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let folder = tmp.join("fixed");
    let items = programs.map(|(name, program)| program.write(&folder, name));
    update(&folder.join("programs.rs"), &items.concat());
    let output = Command::new(env!("CARGO"))
        .args(["test", "--quiet", "--offline", "--features", "fixed"])
        .args(["--package", env!("CARGO_PKG_NAME"), "--test", "fixed"])
        // The inherited path may be relative to another folder.
        .env("CARGO_TARGET_DIR", tmp.parent().unwrap())
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "the fixed models do not build, or do not run to the end:\n{}",
        String::from_utf8_lossy(&output.stderr)
    );
    serde_json::from_slice(&std::fs::read(folder.join("runs.json")).unwrap()).unwrap()
}

#[test]
fn the_default_fix_changes_no_value_and_what_it_makes_clean_is_safe() {
    let all: Vec<_> = MODELS.iter().step_by(SHARE).map(|case| case.name).collect();
    let rejected = Vec::from_iter(Program::of(&all).denied(&all));
    let unedited = Program::of(&all).stripped().without_loader();
    let stripped = Program::of(&all).stripped();
    let stripped = Edited::new("stripped", all, stripped);
    let mut annotated = Edited::new("annotated", rejected.clone(), Program::of(&rejected));
    // The fix leaves a type split if its author said so, even with a join that has no bridge.
    for name in &annotated.denied {
        annotated.after.allow_joins(name);
    }
    let runs = run([
        ("unedited", &unedited),
        (stripped.name, &stripped.after),
        (annotated.name, &annotated.after),
    ]);
    let faults = [stripped, annotated].map(|it| it.judge(&runs[it.name], &runs["unedited"]));
    assert!(faults.concat().is_empty(), "{}", faults.concat().concat());
}
