//! Every line of advice is followed as a user would follow it, and must give a plan that its engine takes.

use std::fmt::Display;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::TestRunner;
use serde_json::json;
use shardable_planner::{
    Description, DeviceMap, Engine, Gguf, MaxMemory, Place, Plan, PlanError, Planner,
    Strategy as Spread, Workload,
};

use crate::common::*;

const KIB: u64 = 1024;

#[derive(Debug, Clone)]
struct Request {
    model: Description,
    engine: Option<Engine>,
    strategy: Spread,
    gpus: String,
    host: Vec<String>,
    map: &'static str,
    workload: Option<(usize, usize)>,
    headroom: f64,
}

fn decoder_of((last, vocabulary, tied): (u32, u64, bool), scale: u64) -> Description {
    let [words, width, keys, inner] = [vocabulary, 64, 32, 256].map(|side| side * scale);
    let head = match tied {
        true => String::new(),
        false => format!("output:{words}x{width}"),
    };
    let layers =
        format!("blk.{{0-{last}}}.attn_k:{keys}x{width} blk.{{0-{last}}}.ffn_up:{inner}x{width}");
    let config = json!({"tie_word_embeddings": tied, "vocab_size": words, "hidden_size": width});
    let tensors = format!("token_embd:{words}x{width} {layers} output_norm:{width} {head}");
    let metadata = json!({"general.architecture": "x", "x.attention.head_count": 1});
    checkpoint(&tensors, config).with_gguf(Gguf::new(metadata.as_object().unwrap().clone()))
}

fn requests() -> impl Strategy<Value = Request> {
    let engines = vec![
        None,
        Some(Engine::Transformers),
        Some(Engine::Vllm),
        Some(Engine::LlamaCpp),
    ];
    let strategies = vec![Spread::Balanced, Spread::BalancedLow0, Spread::Sequential];
    let model = (2..9u32, 10..900u64, any::<bool>());
    let gpus = (vec(10..260u64, 1..4), 1..3usize);
    let host = proptest::sample::subsequence(vec![("cpu", 60), ("disk", 40)], 0..=2);
    let maps = select(vec![
        "{}",
        "{}",
        "0=0-2",
        "0=0-1",
        "0=2",
        "cpu=0",
        "{'output_norm': 0}",
    ]);
    let workload = prop::option::of((1..6usize, 1..60usize));
    let options = (
        select(engines),
        select(strategies),
        maps,
        workload,
        select(vec![0.0, 0.0, 0.2]),
    );
    (model, gpus, host, options).prop_map(
        |(model, (sizes, step), host, (engine, strategy, map, workload, headroom))| {
            // These engines' caches and buffers would dwarf a small model, so each side of its matrices is longer.
            let scale = if matches!(engine, Some(Engine::Vllm | Engine::LlamaCpp)) {
                128
            } else {
                1
            };
            let budget = |device: &dyn Display, size: u64| {
                format!("{device}={}B", size * KIB * scale * scale + 7)
            };
            let gpus = sizes
                .iter()
                .enumerate()
                .map(|(n, &size)| budget(&(n * step), size));
            Request {
                model: decoder_of(model, scale),
                engine,
                strategy,
                gpus: gpus.collect::<Vec<_>>().join(","),
                host: host
                    .iter()
                    .map(|(name, size)| budget(name, *size))
                    .collect(),
                map,
                workload,
                headroom,
            }
        },
    )
}

impl Request {
    fn budgets(&self) -> Result<MaxMemory, PlanError> {
        format!("{},{}", self.gpus, self.host.join(",")).parse()
    }

    fn plan(&self) -> Result<Plan, PlanError> {
        let planner = Planner::new(&self.model, self.budgets()?)
            .strategy(self.strategy)
            .headroom(self.headroom);
        let planner = self.engine.into_iter().fold(planner, Planner::engine);
        let workload = self
            .workload
            .map(|(batch, length)| Workload::inference(batch, length));
        let planner = workload.into_iter().fold(planner, Planner::workload);
        let plan = planner.device_map(self.map.parse::<DeviceMap>()?).plan()?;
        match self.engine {
            Some(Engine::Vllm) => plan.to_vllm()?,
            Some(Engine::LlamaCpp) => plan.to_llama_cpp()?,
            _ => plan.to_transformers(),
        };
        assert!(
            plan.devices()
                .iter()
                .all(|it| it.peak + it.headroom <= it.budget),
            "{plan}"
        );
        Ok(plan)
    }

    /// The requests that one line of advice proposes.
    fn following(&self, line: &str) -> Vec<Self> {
        let mut new = self.clone();
        let (what, value) = line.split_once(": ").unwrap_or((line, ""));
        let numbers: Vec<usize> = value
            .split([' ', ','])
            .filter_map(|word| word.parse().ok())
            .collect();
        match what {
            "larger GPUs" | "more GPUs" => new.gpus = value.into(),
            "no device map" => new.map = "{}",
            "less work" if value.contains(", or") => {
                let (batch, length) = self.workload.unwrap();
                let sizes = [(numbers[0], length), (batch, numbers[1])];
                return sizes
                    .map(|size| Self {
                        workload: Some(size),
                        ..self.clone()
                    })
                    .into();
            }
            "less work" if value.starts_with("batch") => {
                new.workload = Some((numbers[0], numbers[1]))
            }
            "less work" => new.workload = Some((numbers[1], numbers[0])),
            _ if what.starts_with("a smaller headroom") => new.headroom = 0.0,
            _ if what.starts_with("offload") => {
                new.host.retain(|budget| budget[..3] != value[..3]);
                new.host.push(value.into());
            }
            _ => panic!("unknown advice: {line}"),
        }
        vec![new]
    }
}

#[test]
fn every_line_of_advice_is_true_for_every_engine() {
    let followed = std::cell::RefCell::new(std::collections::BTreeSet::new());
    let check = |request: Request| {
        let Some(error) = request
            .plan()
            .err()
            .filter(|error| error.shortfall().is_some())
        else {
            return Ok(());
        };
        prop_assert!(error.shortfall() > Some(0), "{error}");
        let facts = error.does_not_fit().unwrap();
        let given = request.budgets()?;
        prop_assert_eq!(facts.has, given.get(facts.device).unwrap_or(0));
        for remedy in &facts.remedies {
            // The data and the line that is pasted give the same budgets.
            let pasted = request.following(&remedy.to_string())[0].budgets()?;
            prop_assert_eq!(remedy.budgets(&given).unwrap_or(given.clone()), pasted);
        }
        for line in error
            .to_string()
            .lines()
            .filter_map(|line| line.strip_prefix("  "))
        {
            for new in request.following(line) {
                let plan = new.plan();
                prop_assert!(plan.is_ok(), "`{line}` gives {plan:?}");
                let plan = plan.unwrap();
                let on_cpu = plan
                    .units()
                    .iter()
                    .filter(|u| u.name.starts_with("blk") && u.executes == Place::Cpu);
                if line.starts_with("offload to host memory:") && request.workload.is_some() {
                    prop_assert!(
                        on_cpu.count() <= usize::from(request.map == "cpu=0"),
                        "`{line}` gives {plan}"
                    );
                }
            }
            followed
                .borrow_mut()
                .insert((format!("{:?}", request.engine), line[..9].to_owned()));
        }
        Ok(())
    };
    TestRunner::new(seeded(1000))
        .run(&requests(), check)
        .unwrap();
    // Six kinds of line for each of four engines, but vLLM does not offload.
    assert_eq!(followed.borrow().len(), 23, "{followed:?}");
}

#[test]
fn offload_is_not_offered_when_it_would_move_every_cache_to_the_cpu() {
    let model = Description::new(stack("layers", 4, 10).collect());
    let advice = |cache, transient| {
        let planner =
            Planner::new(&model, gpus(&[100])).profile(profile(&model, |_| (cache, transient)));
        planner.plan().unwrap_err().to_string()
    };
    assert!(
        advice(40, 0)
            .contains("offload to host memory, with 2 of 4 layers computed on the CPU: cpu=100B")
    );
    assert!(!advice(1, 200).contains("offload"));
}
