//! Small models and shorthands.

use proptest::prelude::{Strategy, prop};
use proptest::test_runner::{Config, RngSeed};
use shardable_planner::{
    Description, MaxMemory, Place, Plan, PlanError, Planner, Profile, TensorKind, TensorSpec, Unit,
    UnitProfile, Workload,
};

pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;

pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    }
}

pub fn tensor(key: &str, bytes: u64, kind: TensorKind) -> TensorSpec {
    TensorSpec::new(key, bytes, &[bytes as usize, 1], kind)
}

pub fn weight(key: &str, bytes: u64) -> TensorSpec {
    tensor(key, bytes, TensorKind::Weight)
}

pub fn unit(name: &str, bytes: u64) -> Unit {
    Unit::new(name, vec![weight(&format!("{name}.weight"), bytes)])
}

pub fn stack(name: &str, count: usize, bytes: u64) -> impl Iterator<Item = Unit> {
    (0..count).map(move |index| {
        let part = |part, bytes| weight(&format!("{name}.{index}.{part}.weight"), bytes);
        let parts = vec![part("attn", bytes / 2), part("mlp", bytes - bytes / 2)];
        let mut layer = Unit::new(format!("{name}.{index}"), parts);
        layer.type_name = "Block".into();
        layer.stack = Some((name.into(), index));
        layer
    })
}

/// `embed`, `layers.*` and `head`.
pub fn decoder(ends: u64, layers: usize, layer: u64) -> Vec<Unit> {
    let layers = stack("layers", layers, layer);
    [unit("embed", ends)]
        .into_iter()
        .chain(layers)
        .chain([unit("head", ends)])
        .collect()
}

/// The same, with the head holding the embedding's weight.
pub fn tied_decoder(ends: u64, layers: usize, layer: u64) -> Vec<Unit> {
    let mut units = decoder(ends, layers, layer);
    units[layers + 1].tensors = units[0].tensors.clone();
    units
}

pub fn gpus(budgets: &[u64]) -> MaxMemory {
    let each = budgets.iter().enumerate();
    each.fold(MaxMemory::new(), |all, (gpu, &bytes)| all.gpu(gpu, bytes))
}

pub fn plan(units: Vec<Unit>, budgets: MaxMemory) -> Plan {
    Planner::new(&Description::new(units), budgets)
        .plan()
        .unwrap()
}

pub fn mapped(units: Vec<Unit>, budgets: MaxMemory, map: &str) -> Result<Plan, PlanError> {
    Planner::new(&Description::new(units), budgets)
        .device_map(map.parse()?)
        .plan()
}

/// One character for each unit: its GPU, `c` for the CPU or `d` for the disk.
pub fn stored(plan: &Plan) -> String {
    let letter = |place| match place {
        Place::Gpu(gpu) => gpu.to_string(),
        Place::Cpu => "c".into(),
        _ => "d".into(),
    };
    plan.units()
        .iter()
        .map(|unit| letter(unit.stored))
        .collect()
}

pub fn peaks(plan: &Plan) -> Vec<u64> {
    plan.devices().iter().map(|device| device.peak).collect()
}

/// Adds a measurement in which unit `i` retains and transiently needs `needs(i)`.
pub fn record(
    profile: &mut Profile,
    model: &Description,
    workload: Workload,
    needs: impl Fn(usize) -> (u64, u64),
) {
    let measure = |(index, unit): (usize, &Unit)| {
        let (retained, transient) = needs(index);
        UnitProfile {
            name: unit.name.clone(),
            retained,
            transient,
        }
    };
    profile.record(
        workload,
        model.units().iter().enumerate().map(measure).collect(),
        0,
    );
}

pub fn profile(model: &Description, needs: impl Fn(usize) -> (u64, u64)) -> Profile {
    let mut profile = Profile::new(model);
    record(&mut profile, model, Workload::inference(1, 1), needs);
    profile
}

/// Where a plan's device map puts a tensor, by the longest key.
pub fn lookup(plan: &Plan, tensor: &str) -> Option<Place> {
    let covers = |key: &str| tensor == key || tensor.starts_with(&format!("{key}."));
    let found = plan.device_map().filter(|(key, _)| covers(key));
    found
        .max_by_key(|(key, _)| key.len())
        .map(|(_, place)| place)
}

#[track_caller]
pub fn assert_says<T: std::fmt::Debug>(result: Result<T, PlanError>, words: &str) {
    let message = result.unwrap_err().to_string();
    assert!(message.contains(words), "`{words}` is not in: {message}");
}

/// A bare checkpoint in bf16. Each word of `tensors` is `module:ROWSxCOLUMNS`, and `{a-b}` in it is each index in turn.
pub fn checkpoint(tensors: &str, config: serde_json::Value) -> Description {
    let mut specs = Vec::new();
    for word in tensors.split_whitespace() {
        let (name, shape) = word.split_once(':').unwrap_or((word, "64x64"));
        let shape: Vec<usize> = shape.split('x').map(|dim| dim.parse().unwrap()).collect();
        let names: Vec<String> = match name.split(['{', '-', '}']).collect::<Vec<_>>()[..] {
            [head, from, to, tail] => (from.parse::<u32>().unwrap()..=to.parse().unwrap())
                .map(|index| format!("{head}{index}{tail}"))
                .collect(),
            _ => vec![name.into()],
        };
        let bytes = 2 * shape.iter().product::<usize>() as u64;
        let suffix = if name.ends_with("A_log") {
            ""
        } else {
            ".weight"
        };
        specs.extend(names.iter().map(|name| {
            TensorSpec::new(format!("{name}{suffix}"), bytes, &shape, TensorKind::Weight)
        }));
    }
    Description::from_checkpoint(specs, Some(config).filter(|config| !config.is_null()))
}

/// Text put together from these pieces.
pub fn soup(pieces: &'static [&'static str]) -> impl Strategy<Value = String> {
    prop::collection::vec(prop::sample::select(pieces), 0..9).prop_map(|pieces| pieces.concat())
}

/// Llama 3 in 16 bits, with `layers` of the 8B model's size or of the 70B's.
pub fn llama(layers: usize, hidden: usize, is_tied: bool) -> Description {
    let wide = hidden * 7 / 2;
    let layer = [
        ("input_layernorm", format!("{hidden}")),
        ("self_attn.q_proj", format!("{hidden}x{hidden}")),
        ("self_attn.k_proj", format!("1024x{hidden}")),
        ("self_attn.v_proj", format!("1024x{hidden}")),
        ("self_attn.o_proj", format!("{hidden}x{hidden}")),
        ("mlp.gate_proj", format!("{wide}x{hidden}")),
        ("mlp.up_proj", format!("{wide}x{hidden}")),
        ("mlp.down_proj", format!("{hidden}x{wide}")),
    ];
    let mut tensors = format!("model.embed_tokens:128256x{hidden} model.norm:{hidden}");
    for (name, shape) in layer {
        tensors += &format!(" model.layers.{{0-{}}}.{name}:{shape}", layers - 1);
    }
    if !is_tied {
        tensors += &format!(" lm_head:128256x{hidden}");
    }
    let config = serde_json::json!({
        "architectures": ["LlamaForCausalLM"], "tie_word_embeddings": is_tied, "vocab_size": 128256,
        "hidden_size": hidden, "intermediate_size": wide, "num_attention_heads": hidden / 128, "num_key_value_heads": 8,
    });
    checkpoint(&tensors, config)
}

pub fn on<'a>(model: &'a Description, gpus: &str) -> Planner<'a> {
    Planner::new(model, gpus.parse().unwrap())
}
