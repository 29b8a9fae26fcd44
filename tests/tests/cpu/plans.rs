//! Plans of the reference models at full size, made with no GPU.

use candle_core::Result;
use candle_nn::VarBuilder;
use serde_json::Value;
use shardable::{Description, Loader, MaxMemory, Plan, Planner, Shardable};
use shardable_checkpoint::Checkpoint;
use shardable_models::config::read;
use shardable_models::llama::Llama;
use shardable_models::pegasus_x::PegasusX;
use shardable_models::t5::T5;
use shardable_models::videomae::VideoMae;
use shardable_planner::{TensorKind, TensorSpec};
use shardable_tests::sparse::{headers_dir, sparse_checkpoint};

fn four_gpus() -> MaxMemory {
    "4x80GiB".parse().unwrap()
}

fn fullest(plan: &Plan) -> u64 {
    plan.devices().iter().map(|gpu| gpu.weights).max().unwrap()
}

/// The model's own plan is optimal, and it follows both transformers' map and a stored plan of
/// its bare checkpoint.
fn assert_agrees<M: Shardable>(
    name: &str,
    construct: impl Fn(VarBuilder) -> Result<M>,
) -> Result<()> {
    let cases = std::fs::read_to_string(headers_dir("../accelerate/cases.jsonl"))?;
    let mut cases = cases
        .lines()
        .map(|line| serde_json::from_str::<Value>(line).unwrap());
    let case = cases
        .find(|case| case["model"] == name && case["transformers_map"].is_object())
        .unwrap();
    let folder = sparse_checkpoint(name);
    let loader = Loader::open(&folder)?.max_memory(four_gpus());

    let own = loader.plan(&construct)?;
    assert!(
        fullest(&own) as f64 <= 1.01 * case["optimum"].as_f64().unwrap(),
        "{own}"
    );
    let written = Description::from_json(&loader.describe(&construct)?.to_json()).unwrap();
    let planner = Planner::new(&written, four_gpus()).headroom(Planner::DEFAULT_HEADROOM);
    assert_eq!(planner.plan().unwrap(), own);
    let stored = Plan::from_json(&own.to_json()).unwrap();
    assert_eq!(loader.clone().replay(stored).plan(&construct)?, own);

    let map = case["transformers_map"].to_string().parse().unwrap();
    let mapped = loader.clone().device_map(map).plan(&construct)?;
    let weights: Vec<u64> = mapped.devices().iter().map(|gpu| gpu.weights).collect();
    assert_eq!(
        Value::from(weights),
        case["transformers_gpu_bytes"],
        "{mapped}"
    );

    let checkpoint = Checkpoint::open(&folder).unwrap();
    let tensors = (checkpoint.tensors())
        .map(|(key, entry)| TensorSpec::new(key, entry.bytes(), &entry.shape, TensorKind::Weight));
    let bare = Description::from_checkpoint(tensors.collect(), checkpoint.config().cloned());
    let bare = Planner::new(&bare, four_gpus()).plan().unwrap();
    let replayed = loader.replay(bare.clone()).plan(&construct)?;
    assert!(fullest(&replayed) <= fullest(&bare), "{replayed}");
    Ok(())
}

#[test]
fn the_loader_the_bare_checkpoint_and_transformers_name_the_same_units() -> Result<()> {
    for name in ["llama-3.1-8b", "llama-3.2-1b"] {
        assert_agrees(name, |vb| Llama::new(&read(headers_dir(name))?, vb))?;
    }
    let name = "t5-large";
    assert_agrees(name, |vb| T5::new(&read(headers_dir(name))?, vb))?;
    let name = "pegasus-x-large";
    assert_agrees(name, |vb| PegasusX::new(&read(headers_dir(name))?, vb))?;
    let name = "videomae-base";
    assert_agrees(name, |vb| VideoMae::new(&read(headers_dir(name))?, vb))
}

#[cfg(not(feature = "cuda"))]
#[test]
fn measuring_without_a_gpu_points_to_the_virtual_ones() -> Result<()> {
    use candle_core::{Device, Tensor};
    use shardable::Workload;

    let folder = sparse_checkpoint("llama-3.2-1b");
    let llama = |vb: VarBuilder| Llama::new(&read(&folder)?, vb);
    let workloads = [Workload::inference(1, 8)];
    let result =
        Loader::open(&folder)?.measure(llama, &workloads, |_, _| Tensor::new(0f32, &Device::Cpu));
    assert!(
        result
            .unwrap_err()
            .to_string()
            .contains("cargo shard-lint simulate")
    );
    Ok(())
}
