//! Estimates for transformers, against the peaks that `scripts/trace_transformers.py` traced.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use shardable_planner::{
    Description, Engine, MaxMemory, Optimizer, Place, Plan, Planner, TensorKind, TensorSpec,
    Workload,
};

use crate::common::{GIB, MIB};

#[derive(Deserialize)]
struct Traced {
    name: String,
    runs: BTreeMap<String, Peaks>,
    /// A digit for each unit.
    gpus: String,
    description: Value,
}

/// The bytes that each GPU needs besides the model's tensors.
#[derive(Deserialize)]
struct Peaks {
    alone: Vec<u64>,
    spread: Vec<u64>,
}

fn traced() -> Vec<Traced> {
    include_str!("../fixtures/traced-peaks.jsonl")
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect()
}

fn named(name: &str) -> Traced {
    traced().into_iter().find(|it| it.name == name).unwrap()
}

impl Traced {
    /// The fixture lists equal layers once, with `@` for the name of each.
    fn description(&self) -> Description {
        let mut units = Vec::new();
        for unit in self.description["units"].as_array().unwrap() {
            for step in 0..unit["count"].as_u64().unwrap_or(1) {
                let mut unit = unit.clone();
                unit.as_object_mut().unwrap().remove("count");
                if let Some(first) = unit["stack"][1].as_u64().filter(|_| step > 0) {
                    let stack = unit["stack"][0].as_str().unwrap();
                    unit["name"] = json!(format!("{stack}.{}", first + step));
                    unit["stack"][1] = json!(first + step);
                }
                let name = format!("\"{}.", unit["name"].as_str().unwrap());
                let text = unit.to_string().replace("\"@.", &name);
                units.push(serde_json::from_str(&text).unwrap());
            }
        }
        let mut description = self.description.clone();
        description["units"] = Value::Array(units);
        Description::from_json(&description.to_string()).unwrap()
    }

    /// The same model as its checkpoint shows it, with no adapters, and with a config that names no attention.
    fn bare(&self) -> Description {
        let description = self.description();
        let tensors = description.units().iter().flat_map(|unit| &unit.tensors);
        let stored =
            tensors.filter(|it| it.kind != TensorKind::Buffer && !it.key.contains("lora_"));
        let mut by_key = BTreeMap::new();
        for mut tensor in stored.cloned() {
            tensor.key = tensor.key.replace(".base_layer", "");
            (tensor.kind, tensor.child) = (TensorKind::Weight, None);
            by_key.extend(packed(tensor).into_iter().map(|it| (it.key.clone(), it)));
        }
        let mut config = self.description["config"].clone();
        config["_attn_implementation"] = Value::Null;
        Description::from_checkpoint(by_key.into_values().collect(), Some(config))
    }
}

/// What GPTQ stores for a matrix of four bits. Any other tensor is stored as it is.
fn packed(tensor: TensorSpec) -> Vec<TensorSpec> {
    match tensor.shape[..] {
        [outputs, inputs] if tensor.bytes < (outputs * inputs) as u64 => {
            let part = |name, rows: usize, size: usize| {
                let key = tensor.key.replace(".weight", name);
                TensorSpec::new(
                    key,
                    (rows * outputs * size) as u64,
                    &[rows, outputs],
                    TensorKind::Weight,
                )
            };
            vec![
                part(".qweight", inputs / 8, 4),
                part(".scales", inputs / 128, 2),
            ]
        }
        _ => vec![tensor],
    }
}

fn workload(run: &str) -> Workload {
    let words: Vec<&str> = run.split(' ').collect();
    let (batch, length) = words[1].split_once('x').unwrap();
    let (batch, length) = (batch.parse().unwrap(), length.parse().unwrap());
    let workload = match words[0] {
        "adamw" => Workload::training(batch, length, Optimizer::AdamW),
        "sgd" => Workload::training(batch, length, Optimizer::Sgd),
        "forward" => Workload::inference(batch, length).all_logits(),
        _ => Workload::inference(batch, length),
    };
    words[2..]
        .iter()
        .fold(workload, |workload, word| match *word {
            "recompute" => workload.recompute(),
            "fused" => workload.fused_attention(),
            _ => workload,
        })
}

fn planner<'a>(model: &'a Description, gpus: &str, workload: Workload) -> Planner<'a> {
    let budgets: MaxMemory = gpus.parse().unwrap();
    (Planner::new(model, budgets).engine(Engine::Transformers)).workload(workload)
}

/// What each GPU is given besides the model's tensors.
fn working(plan: &Plan) -> Vec<u64> {
    let gpus = plan
        .devices()
        .iter()
        .filter(|it| matches!(it.device, Place::Gpu(_)));
    gpus.map(|it| it.retained + it.activations + it.training_state)
        .collect()
}

/// The most that an estimate may be for a true peak. On a GPU with little to do, a few hidden states are many times
/// the truth.
fn ceiling(truth: u64) -> u64 {
    5 * truth / 2 + 640 * MIB
}

#[test]
fn no_gpu_needs_more_than_its_estimate() {
    let (mut faults, mut ratios) = (Vec::new(), Vec::new());
    for traced in traced() {
        let model = traced.description();
        let places = model.units().iter().zip(traced.gpus.bytes());
        let map: BTreeMap<_, _> = places.map(|(unit, gpu)| (&unit.name, gpu - b'0')).collect();
        for (run, peaks) in &traced.runs {
            let alone = planner(&model, "4TiB", workload(run)).plan().unwrap();
            let spread = planner(&model, "4x4TiB", workload(run))
                .device_map(json!(map).to_string().parse().unwrap());
            let estimates = [working(&alone), working(&spread.plan().unwrap())].concat();
            let mut line = format!("{:22} {run:30}", traced.name);
            let mut is_right = true;
            for (estimate, &truth) in estimates
                .into_iter()
                .zip(peaks.alone.iter().chain(&peaks.spread))
            {
                is_right &= (truth..=ceiling(truth)).contains(&estimate);
                ratios.extend((truth >= GIB).then_some(estimate as f64 / truth as f64));
                let [estimate, truth] = [estimate, truth].map(|it| it as f64 / GIB as f64);
                line += &format!(" {estimate:6.2} for {truth:6.2} |");
            }
            println!("{line}");
            faults.extend((!is_right).then_some(line));
        }
    }
    ratios.sort_by(f64::total_cmp);
    let [least, median, most] = [0, ratios.len() / 2, ratios.len() - 1].map(|at| ratios[at]);
    println!(
        "{} peaks of 1 GiB or more: estimates are {least:.2} to {most:.2} times the truth, median {median:.2}",
        ratios.len()
    );
    assert!(faults.is_empty(), "{faults:#?}");
    assert!(median < 1.4);
}

#[test]
fn a_bare_checkpoint_is_estimated_as_its_loaded_model() {
    for (name, adapters) in [
        ("llama-tied", None),
        ("llama-lora", Some(64)),
        ("llama-gptq-lora", Some(64)),
        ("gemma2", None),
        ("gpt-oss", None),
        ("mixtral", None),
        ("t5", None),
        ("bert-classifier", None),
    ] {
        let traced = named(name);
        let mut bare = traced.bare();
        if let Some(rank) = adapters {
            bare = bare.with_adapters(rank, &[]).unwrap();
        }
        for (run, peaks) in &traced.runs {
            let estimate = working(&planner(&bare, "4TiB", workload(run)).plan().unwrap())[0];
            let truth = peaks.alone[0];
            assert!(
                (truth..=ceiling(truth)).contains(&estimate),
                "{name}, {run}: {estimate} for {truth}"
            );
        }
    }
}

#[test]
fn the_loss_of_a_long_fine_tune_leaves_room_for_one_sequence() {
    let traced = named("llama-gptq-lora");
    // The head's GPU, beside a head of 0.98 GiB.
    assert!(traced.runs["adamw 2x8192 recompute"].spread[3] > 23 * GIB + 512 * MIB);
    let bare = traced.bare().with_adapters(64, &[]).unwrap();
    let work = workload("adamw 1x8192 recompute");
    for model in [&traced.description(), &bare] {
        assert_eq!(planner(model, "4x24GiB", work).largest_batch().unwrap(), 1);
    }
    // Our own loader computes the loss in blocks.
    let ours = Planner::new(&bare, "4x24GiB".parse().unwrap()).workload(work);
    assert_eq!(ours.largest_batch().unwrap(), 2);
}

#[test]
fn blocks_are_refused() {
    let model = named("llama").description();
    let work = workload("adamw 1x128").in_blocks();
    let error = planner(&model, "80GiB", work)
        .plan()
        .unwrap_err()
        .to_string();
    assert!(error.contains("leave out --in-blocks"), "{error}");
}

#[test]
fn what_is_assumed_is_said() {
    let says = |model: &Description, words: &str| {
        let plan = planner(model, "4TiB", workload("adamw 1x128"))
            .plan()
            .unwrap();
        plan.notes().iter().any(|note| note.contains(words))
    };
    let llama = named("llama");
    assert!(!says(&llama.description(), "The estimate"));
    assert!(says(&llama.bare(), "takes attention to be SDPA"));

    let recurrent = llama
        .description()
        .to_json()
        .replace("self_attn.q_proj.weight", "mixer.A_log");
    assert!(says(
        &Description::from_json(&recurrent).unwrap(),
        "may be too low"
    ));

    let mut mixtral = named("mixtral");
    mixtral.description["config"]["num_experts_per_tok"] = Value::Null;
    assert!(says(&mixtral.description(), "counts them all"));
}
