//! Runs the programs that `mod.rs` has written, and records what their models do. It judges nothing.

use std::collections::HashMap;

use serde_json::{Map, json};
use shardable_tests::gpus::{GIB, machine};

include!(concat!(env!("CARGO_TARGET_TMPDIR"), "/fixed/programs.rs"));

fn main() {
    let gpus = machine(stripped::trial::GPUS, GIB);
    // Weights are random, so all programs take those that the first has made.
    let mut weights = HashMap::new();
    // Gives each model's bits in plain candle, its failure in the trial, and its first race. Each program has types of
    // its own, so this cannot be a function.
    macro_rules! run {
        ($program:ident, $trial:expr) => {{
            let mut runs = Map::new();
            for case in $program::models::MODELS {
                let script = $program::script::Script::new(case.seed, case.kinds);
                let weights =
                    (weights.entry(case.name)).or_insert_with(|| case.checkpoint(&script));
                let plain = case.run_plain(&script, weights).map(|seen| seen.values);
                let plain = plain.map_err(|error| error.to_string());
                let failure: Option<String> = $trial(case, &script).err();
                let race = gpus.take_races().into_iter().next();
                runs.insert(case.name.into(), json!([plain, failure, race]));
            }
            runs
        }};
    }
    let runs = json!({
        "unedited": run!(unedited, |_, _| Ok(())),
        "stripped": run!(stripped, stripped::trial::trial),
        "annotated": run!(annotated, annotated::trial::trial),
    });
    let path = concat!(env!("CARGO_TARGET_TMPDIR"), "/fixed/runs.json");
    std::fs::write(path, runs.to_string()).unwrap();
}
