//! Estimates for transformers, against the peaks that `scripts/trace_transformers.py` traced.

use std::collections::BTreeMap;

use serde::Deserialize;
use serde_json::{Value, json};
use shardable_planner::{
    Description, Engine, MaxMemory, Optimizer, Place, Plan, Planner, TensorKind, Workload,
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
    let text = std::fs::read_to_string(std::env::var("TRACED").unwrap_or("tests/fixtures/traced-peaks.jsonl".into())).unwrap();
    text.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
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
        let stored = tensors.filter(|it| it.kind != TensorKind::Buffer && !it.key.contains("lora_"));
        let mut by_key = BTreeMap::new();
        for mut tensor in stored.cloned() {
            tensor.key = tensor.key.replace(".base_layer", "");
            (tensor.kind, tensor.child) = (TensorKind::Weight, None);
            by_key.insert(tensor.key.clone(), tensor);
        }
        let mut config = self.description["config"].clone();
        config["_attn_implementation"] = Value::Null;
        Description::from_checkpoint(by_key.into_values().collect(), Some(config))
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
    words[2..].iter().fold(workload, |workload, word| match *word {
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
    let gpus = plan.devices().iter().filter(|it| matches!(it.device, Place::Gpu(_)));
    gpus.map(|it| it.retained + it.activations + it.training_state).collect()
}

#[test]
fn no_gpu_needs_more_than_its_estimate() {
    let mut faults = Vec::new();
    for traced in traced() {
        let model = traced.description();
        let places = model.units().iter().zip(traced.gpus.bytes());
        let map: BTreeMap<_, _> = places.map(|(unit, gpu)| (&unit.name, gpu - b'0')).collect();
        for (run, peaks) in &traced.runs {
            let alone = planner(&model, "4TiB", workload(run)).plan().unwrap();
            let spread = planner(&model, "4x4TiB", workload(run))
                .device_map(json!(map).to_string().parse().unwrap());
            let estimates = [working(&alone), working(&spread.plan().unwrap())].concat();
            let truths = peaks.alone.iter().chain(&peaks.spread);
            let mut line = format!("{:18} {run:30}", traced.name);
            for (&estimate, &truth) in estimates.iter().zip(truths) {
                let ratio = estimate as f64 / truth.max(1) as f64;
                line += &format!(" {ratio:5.2}{} of {:5.2}", if ratio < 1.0 {"!"} else {" "}, truth as f64 / GIB as f64);
                if estimate < truth || estimate > 2 * truth + 512 * MIB {
                    faults.push(format!("{}, {run}: {estimate} for {truth}", traced.name));
                }
            }
            println!("{line} {}", alone.notes().len());
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}
