//! Plans for llama.cpp, against what it reports of its own memory.

use std::path::Path;

use serde::Deserialize;
use serde_json::{Value, json};
use shardable_checkpoint::Checkpoint;
use shardable_planner::{Description, Engine, Gguf, Planner, TensorKind, TensorSpec, Workload};
use tempfile::TempDir;

use super::gguf_writer::{Stored, write};
use super::plan;

const MIB: f64 = (1 << 20) as f64;

/// A name, a shape with the row's length first, a type, its bytes, and the layers that have it.
type Tensor = (String, Vec<usize>, u32, u64, Vec<usize>);
/// Budgets, layers, length, batch, our flags, and each device's weights, cache and buffer in whole MiB.
type Case = (String, String, usize, usize, String, Vec<[f64; 3]>);

#[derive(Deserialize)]
struct Measured {
    name: String,
    metadata: Value,
    tensors: Vec<Tensor>,
    cases: Vec<Case>,
}

fn measured() -> impl Iterator<Item = Measured> {
    let lines = include_str!("../../../../tests/data/llama_cpp/measured.jsonl").lines();
    lines.map(|line| serde_json::from_str(line).unwrap())
}

impl Measured {
    fn write(&self, path: &Path) {
        let mut stored = Vec::new();
        for (name, shape, type_id, bytes, layers) in &self.tensors {
            let names = layers.iter().map(|layer| format!("blk.{layer}.{name}"));
            stored.extend(
                names
                    .chain(layers.is_empty().then(|| name.clone()))
                    .map(|name| Stored {
                        name,
                        shape: shape.iter().rev().copied().collect(),
                        type_id: *type_id,
                        bytes: *bytes,
                        data: Vec::new(),
                    }),
            );
        }
        write(path, &self.metadata, &stored);
    }
}

/// A folder with that model as `m.gguf`.
fn folder_with(name: &str, change: impl FnOnce(&mut Measured)) -> TempDir {
    let mut model = measured().find(|model| model.name == name).unwrap();
    change(&mut model);
    let folder = TempDir::new().unwrap();
    model.write(&folder.path().join("m.gguf"));
    folder
}

fn describe(path: &Path) -> Description {
    let file = Checkpoint::open(path).unwrap();
    let tensors = (file.tensors())
        .map(|(name, it)| TensorSpec::new(name, it.bytes(), &it.shape, TensorKind::Weight));
    Description::from_checkpoint(tensors.collect(), file.config().cloned())
        .with_gguf(Gguf::new(file.gguf().unwrap().values.clone()))
}

#[test]
fn no_device_is_given_less_than_llama_cpp_takes_and_large_models_are_within_five_percent() {
    let folder = TempDir::new().unwrap();
    let (mut faults, mut close) = (Vec::new(), 0);
    for model in measured() {
        let path = folder.path().join("m.gguf");
        model.write(&path);
        let description = describe(&path);
        let (mut least, mut most) = (f64::INFINITY, 0f64);
        for (budgets, layers, length, batch, flags, theirs) in &model.cases {
            let planner = Planner::new(&description, budgets.parse().unwrap())
                .engine(Engine::LlamaCpp)
                .device_map(layers.parse().unwrap())
                .workload(Workload::inference(*batch, *length));
            let plan = planner.plan().unwrap();
            assert_eq!(&plan.to_llama_cpp().unwrap(), flags);
            let ours: Vec<f64> = plan
                .devices()
                .iter()
                .map(|it| it.peak as f64 / MIB)
                .collect();
            let theirs: Vec<f64> = theirs.iter().map(|parts| parts.iter().sum()).collect();
            assert_eq!(ours.len(), theirs.len());
            let ratio = ours.iter().sum::<f64>() / theirs.iter().sum::<f64>();
            (least, most) = (least.min(ratio), most.max(ratio));
            if ours.iter().zip(&theirs).any(|(ours, theirs)| ours < theirs) {
                let over: Vec<_> = ours
                    .iter()
                    .zip(&theirs)
                    .map(|(ours, theirs)| (ours - theirs) as i64)
                    .collect();
                faults.push(format!(
                    "{}, {layers}, {batch} x {length}: {ratio:.3}, over by {over:?} MiB",
                    model.name
                ));
            }
        }
        println!("{:<30} {least:.3} to {most:.3}", model.name);
        close += usize::from(most <= 1.05);
        // The buffers of a small model are a larger share of it. Newer releases take much more for layers' own inputs.
        let has_layer_inputs = model.tensors.iter().any(|it| it.0.starts_with("per_layer"));
        let bound = match std::fs::metadata(&path).unwrap().len() > 10 << 30 {
            true => 1.05,
            false if has_layer_inputs => 1.6,
            false => 1.25,
        };
        if most > bound {
            faults.push(format!("{}: {most:.3} times its figure", model.name));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
    assert!(close >= 13, "only {close} models are within 5%");
}

/// The llama.cpp of llama-cpp-python 0.3.38 on two RPC servers, in the cases where it takes the most above b9222.
#[test]
fn a_newer_release_is_given_enough_too() {
    for (name, layers, theirs) in [
        ("Llama 3.3 70B", "0=0-39,1=40", [19_442, 19_976, 739]),
        ("Falcon Mamba 7B", "0=0-31,1=32", [2111, 2323, 222]),
        ("Gemma 4 E4B", "0=0-21,1=22", [1491, 3678, 1983]),
    ] {
        let description = describe(&folder_with(name, |_| {}).path().join("m.gguf"));
        let planner = Planner::new(&description, "2x1TiB".parse().unwrap())
            .engine(Engine::LlamaCpp)
            .device_map(layers.parse().unwrap())
            .workload(Workload::inference(1, 4096));
        let plan = planner.plan().unwrap();
        let ours = plan.devices().iter().map(|it| it.peak >> 20);
        assert!(
            ours.zip(theirs).all(|(ours, theirs)| ours >= theirs),
            "{plan}"
        );
    }
}

fn context(flags: &str) -> usize {
    let mut words = flags.split(' ').skip_while(|word| *word != "--ctx-size");
    words.nth(1).unwrap().parse().unwrap()
}

#[test]
fn with_no_length_the_context_is_the_longest_that_the_gpus_hold() {
    let folder = folder_with("Llama 3.3 70B", |_| {});
    let run = |options: &str| plan(&folder, &format!("m.gguf --format llama.cpp {options}"));
    let chosen = run("--gpus 2x24GiB --max-memory cpu=64GiB");
    chosen.assert_fails(0, "no --length is given");
    let flags = chosen.text();
    let length = context(&flags);
    // 36.4 GiB of weights leave less than 11.6 GiB, and a token takes 320 KiB.
    assert!(
        flags.contains("--n-gpu-layers 81 ") && (20_000..38_000).contains(&length),
        "{flags}"
    );
    assert_eq!(
        run(&format!("--gpus 2x24GiB --length {length}")).text(),
        flags
    );
    run(&format!("--gpus 2x24GiB --length {}", length + 256)).assert_fails(1, "does not fit");

    assert_eq!(context(&run("--gpus 2x80GiB").text()), 131_072);
    let spilled = run("--gpus 24GiB --max-memory cpu=64GiB").text();
    assert!(
        context(&spilled) == 4096 && !spilled.contains("layers 81"),
        "{spilled}"
    );
    run("--gpus 24GiB").assert_fails(1, "length 4096");
}

#[test]
fn a_gpu_keeps_room_for_the_cuda_context() {
    let folder = folder_with("Llama 3.2 1B", |_| {});
    let run = |size| {
        plan(
            &folder,
            &format!("m.gguf --format llama.cpp --length 4096 --gpus {size}"),
        )
    };
    // llama.cpp's own buffers take 1,045 MiB.
    run("1200MiB").assert_fails(1, "plus 192.00 MiB of headroom");
    run("1400MiB").assert_fails(0, "192.00 MiB free for the CUDA context");
}

#[test]
fn a_full_cache_is_counted_and_asked_for() {
    let folder = folder_with("Gemma 4 31B", |_| {});
    let run = |option| {
        plan(
            &folder,
            &format!("m.gguf --format llama.cpp --gpus 80GiB --length 32768{option}"),
        )
    };
    run("").assert_fails(0, "3.67 GiB of cache");
    let full = run(" --full-cache");
    full.assert_fails(0, "27.50 GiB of cache");
    assert!(full.text().ends_with(" --swa-full\n"));
}

#[test]
fn layers_stay_with_the_cache_that_they_read() {
    let folder = folder_with("Gemma 4 E4B", |_| {});
    let run = |options| {
        plan(
            &folder,
            &format!("m.gguf --format llama.cpp --gpus 2x24GiB --length 4096{options}"),
        )
    };
    assert!(run("").text().contains("--tensor-split 22,21 "));
    run(" --layers 0=0-29,1=30-41").assert_fails(2, "blk.");
}

#[test]
fn a_cache_that_cannot_be_counted_is_refused() {
    let folder = folder_with("DeepSeek V3", |model| {
        model.metadata["deepseek2.attention.indexer.key_length"] = json!(128);
    });
    plan(&folder, "m.gguf --format llama.cpp --gpus 8x80GiB").assert_fails(2, "--fit on");
}

#[test]
fn a_projector_beside_the_model_or_named_after_it_takes_room_on_the_first_local_gpu() {
    let folder = folder_with("Gemma 3 27B", |_| {});
    let projector = |name: &str, width: usize, rows: usize| {
        let tensor = Stored {
            name: "mm.input_projection.weight".into(),
            shape: vec![rows, width],
            type_id: 1,
            bytes: 2 * (rows * width) as u64,
            data: Vec::new(),
        };
        write(
            &folder.path().join(name),
            &json!({"general.architecture": "clip"}),
            &[tensor],
        );
    };
    projector("mmproj-large.gguf", 5376, 400_000);
    projector("mmproj-small.gguf", 5376, 200_000);
    projector("other-model-mmproj.gguf", 4096, 4_000_000);
    let run = |words: &str| {
        plan(
            &folder,
            &format!("{words} --format llama.cpp --gpus 2x12GiB --length 4096"),
        )
    };
    let first = |words| {
        let flags = run(words).text();
        let split = flags.split_once("--tensor-split ").unwrap().1;
        split.split_once(',').unwrap().0.parse::<usize>().unwrap()
    };
    let without = first("m.gguf --no-projector");
    // A layer takes about 0.24 GiB, and half of the projector's 4 or 2 GiB moves to the other GPU.
    assert!((8..=9).contains(&(without - first("m.gguf"))));
    assert!((4..=5).contains(&(without - first("m.gguf mmproj-small.gguf"))));
    assert!(first("m.gguf --rpc a:1") > without);
    run(".").assert_fails(0, "mmproj-large.gguf");
    std::fs::create_dir(folder.path().join("Q4_K")).unwrap();
    let below = folder.path().join("Q4_K/m-q4_k.gguf");
    std::fs::hard_link(folder.path().join("m.gguf"), below).unwrap();
    run("Q4_K").assert_fails(0, "mmproj-large.gguf");
    run("mmproj-small.gguf").assert_fails(2, "is a projector");
    plan(&folder, "m.gguf --format llama.cpp --max-memory 1=80GiB")
        .assert_fails(2, "CUDA_VISIBLE_DEVICES");
}

/// The word after a flag.
fn value<'a>(flags: &'a str, flag: &str) -> Option<&'a str> {
    flags.split(' ').skip_while(|word| *word != flag).nth(1)
}

#[test]
fn a_mixture_keeps_its_layers_on_the_gpus_and_as_many_experts_as_fit() {
    let description = describe(&folder_with("Qwen3 30B-A3B", |_| {}).path().join("m.gguf"));
    // The experts of one layer.
    let layer = 324 << 20;
    for gpus in ["0=12GiB", "0=6GiB,1=6GiB", "0=8GiB,1=4GiB,2=3GiB"] {
        let plan = Planner::new(&description, format!("{gpus},cpu=64GiB").parse().unwrap())
            .engine(Engine::LlamaCpp)
            .workload(Workload::inference(1, 8192))
            .plan()
            .unwrap();
        let flags = plan.to_llama_cpp().unwrap();
        let cut = plan.units().iter().filter(|unit| !unit.apart.is_empty());
        assert_eq!(value(&flags, "--n-gpu-layers"), Some("49"));
        assert_eq!(
            value(&flags, "--n-cpu-moe"),
            Some(&*cut.count().to_string())
        );
        assert_eq!(value(&flags, "--override-tensor"), None);
        for gpu in &plan.devices()[..plan.devices().len() - 1] {
            let free = gpu.budget - gpu.headroom - gpu.peak;
            assert!(free < layer * 11 / 10, "{plan}");
        }
    }
}

#[test]
fn whole_layers_leave_instead_if_that_is_asked_for() {
    let folder = folder_with("Qwen3 30B-A3B", |_| {});
    let options = "m.gguf --format llama.cpp --gpus 12GiB --max-memory cpu=64GiB --whole-layers";
    let flags = plan(&folder, options).text();
    assert_eq!(value(&flags, "--n-cpu-moe"), None);
    assert!(
        value(&flags, "--n-gpu-layers")
            .unwrap()
            .parse::<u8>()
            .unwrap()
            < 40
    );
}

#[test]
fn other_experts_than_the_first_layers_are_named() {
    let folder = folder_with("gpt-oss 20B", |_| {});
    let run = |map: Value| {
        std::fs::write(folder.path().join("map.json"), map.to_string()).unwrap();
        plan(
            &folder,
            "m.gguf --format llama.cpp --gpus 2x24GiB --length 4096 --device-map map.json",
        )
    };
    let mut map = json!({"blk.7.ffn_up_exps": "cpu"});
    for layers in ["0-1", "5"] {
        for matrix in ["gate", "up", "down"] {
            map[format!("blk.{layers}.ffn_{matrix}_exps")] = json!("cpu");
        }
    }
    let flags = run(map).text();
    assert_eq!(value(&flags, "--n-cpu-moe"), Some("2"));
    assert_eq!(
        value(&flags, "--override-tensor"),
        Some("blk.5.ffn_.+_exps=CPU,blk.7.ffn_up_exps=CPU")
    );
    run(json!({"blk.0": 0, "blk.0.ffn_up_exps": 1})).assert_fails(2, "only for the CPU");
}
