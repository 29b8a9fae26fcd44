//! Plans that cut inside a layer.

use serde_json::json;
use shardable_planner::{
    Child, ChildKind, Description, Engine, Place, Plan, Planner, Strategy, TensorKind, TensorSpec,
    Unit, Workload,
};

use crate::common::*;

const GPU: Place = Place::Gpu(0);
const STREAMED: Option<(Place, Place)> = Some((Place::Cpu, GPU));

fn add_child(unit: &mut Unit, name: &str, kind: ChildKind, bytes: u64) {
    let name = format!("{}.{name}", unit.name);
    let mut tensor = weight(&format!("{name}.weight"), bytes);
    tensor.child = Some(unit.children.len());
    unit.tensors.push(tensor);
    unit.children.push(Child::new(name, kind));
}

/// A decoder with ends of 1 MiB, whose layers have 1 MiB of their own and whatever `fill` adds.
fn model(layers: usize, fill: impl Fn(&mut Unit)) -> Vec<Unit> {
    let mut units = decoder(MIB, layers, MIB);
    units[1..=layers].iter_mut().for_each(fill);
    units
}

/// Each layer has 16 experts of 1 MiB.
fn mixture(layers: usize) -> Vec<Unit> {
    model(layers, |unit| {
        for index in 0..16 {
            let list = format!("{}.experts", unit.name);
            add_child(
                unit,
                &format!("experts.{index}"),
                ChildKind::Expert { list, index },
                MIB,
            );
        }
    })
}

/// Each layer has two fused weights of 8 MiB, and cannot stream as a whole.
fn fused(layers: usize) -> Vec<Unit> {
    model(layers, |unit| {
        unit.resident = true;
        for name in ["up", "down"] {
            add_child(unit, name, ChildKind::Fused { experts: 16 }, 8 * MIB);
        }
    })
}

/// Each layer has four dense children of 4 MiB.
fn dense(layers: usize) -> Vec<Unit> {
    model(layers, |unit| {
        for name in ["q", "gate", "up", "down"] {
            add_child(unit, name, ChildKind::Dense, 4 * MIB);
        }
    })
}

fn planned(units: Vec<Unit>, budgets: &str) -> Plan {
    let model = Description::new(units);
    checked(&on(&model, budgets), &model)
}

/// A plan that fits, whose accounts and device map agree with its placements, and that replays as it is.
#[track_caller]
fn checked(planner: &Planner, model: &Description) -> Plan {
    let plan = planner.plan().unwrap();
    let mut tensors = Vec::new();
    for (unit, placed) in model.units().iter().zip(plan.units()) {
        for tensor in unit
            .tensors
            .iter()
            .filter(|it| it.kind != TensorKind::Buffer)
        {
            let child = tensor
                .child
                .and_then(|child| placed.of_child(&unit.children[child]));
            let stored = child.unwrap_or(placed).stored;
            assert_eq!(lookup(&plan, &tensor.key), Some(stored), "{}", tensor.key);
            tensors.push((stored, tensor.bytes));
        }
    }
    for usage in plan.devices() {
        let here = tensors.iter().filter(|(place, _)| *place == usage.device);
        assert_eq!(
            usage.weights,
            here.map(|(_, bytes)| bytes).sum::<u64>(),
            "{plan}"
        );
        assert!(usage.peak + usage.headroom <= usage.budget, "{plan}");
    }
    assert_eq!(
        planner
            .replay(&Plan::from_json(&plan.to_json()).unwrap())
            .unwrap(),
        plan
    );
    plan
}

/// Where a unit's first child is stored and executed, if it is cut off.
fn first_apart(plan: &Plan, unit: usize) -> Option<(Place, Place)> {
    plan.units()[unit]
        .apart
        .first()
        .map(|it| (it.stored, it.executes))
}

fn cut_units(plan: &Plan) -> Vec<usize> {
    (0..plan.units().len())
        .filter(|&unit| first_apart(plan, unit).is_some())
        .collect()
}

fn without_children(mut units: Vec<Unit>) -> Vec<Unit> {
    for unit in &mut units {
        unit.children.clear();
        unit.tensors.iter_mut().for_each(|it| it.child = None);
    }
    units
}

#[test]
fn children_change_nothing_while_whole_layers_fit() {
    for units in [mixture(4), fused(4), dense(4)] {
        for budgets in ["2x40MiB", "0=20MiB,1=60MiB,cpu=1GiB"] {
            let whole = planned(without_children(units.clone()), budgets);
            assert_eq!(planned(units.clone(), budgets).to_json(), whole.to_json());
        }
    }
}

#[test]
fn experts_leave_first_and_get_the_room_that_is_left() {
    let plan = planned(mixture(4), "0=45MiB,cpu=1GiB");
    assert_eq!(
        (stored(&plan), cut_units(&plan)),
        ("000000".into(), vec![3, 4])
    );
    assert_eq!(first_apart(&plan, 3), STREAMED);
    assert_eq!(
        (
            plan.units()[3].apart.len(),
            plan.units()[3].apart[0].experts
        ),
        (1, Some((0, 15)))
    );
    let gpu = plan.device(GPU).unwrap();
    assert_eq!(
        (gpu.weights, gpu.slots, gpu.expert_room),
        (38 * MIB, 0, 7 * MIB)
    );
    insta::assert_snapshot!(plan);

    // Two experts must have room.
    assert_eq!(cut_units(&planned(mixture(4), "0=40MiB,cpu=1GiB")), [3, 4]);
    assert_eq!(
        cut_units(&planned(mixture(4), "0=39MiB,cpu=1GiB")),
        [2, 3, 4]
    );
}

#[test]
fn the_fused_weights_of_a_layer_leave_together() {
    let plan = planned(fused(4), "0=50MiB,cpu=1GiB");
    assert_eq!(
        (stored(&plan), cut_units(&plan)),
        ("000000".into(), vec![3, 4])
    );
    assert!(plan.units()[3..5].iter().all(|unit| unit.apart.len() == 2));
    let least = 6 * MIB + 2 * (MIB / 2 + 1024);
    let tight = |bytes| stored(&planned(fused(4), &format!("0={bytes}B,cpu=1GiB")));
    assert_eq!(tight(least), "000000");
    assert_ne!(tight(least - 1), "000000");
}

#[test]
fn several_gpus_give_up_equal_shares() {
    let plan = planned(mixture(8), "0=42MiB,1=42MiB,cpu=1GiB");
    assert_eq!(
        (stored(&plan), cut_units(&plan)),
        ("0000011111".into(), vec![3, 4, 7, 8])
    );
    assert_eq!(first_apart(&plan, 8), Some((Place::Cpu, Place::Gpu(1))));
    assert!(
        plan.devices()[..2]
            .iter()
            .all(|gpu| gpu.expert_room == 5 * MIB)
    );
}

#[test]
fn every_strategy_keeps_the_layers_on_the_gpus() {
    let model = Description::new(mixture(8));
    for strategy in [
        Strategy::Balanced,
        Strategy::BalancedLow0,
        Strategy::Sequential,
        Strategy::Fastest,
    ] {
        let planner = on(&model, "0=RTX 4090@42MiB,1=RTX 3060@26MiB,cpu=1GiB").strategy(strategy);
        let plan = checked(&planner, &model);
        assert!(!stored(&plan).contains('c'), "{plan}");
        assert_eq!(cut_units(&plan).len(), 5, "{plan}");
    }
}

#[test]
fn experts_compute_on_the_cpu_if_asked_or_if_they_cannot_stream() {
    let model = Description::new(mixture(4));
    let planner = on(&model, "0=39MiB,cpu=1GiB").compute_on_cpu(true);
    let plan = checked(&planner, &model);
    assert_eq!(cut_units(&plan), [3, 4]);
    assert_eq!(first_apart(&plan, 4), Some((Place::Cpu, Place::Cpu)));
    assert!(plan.devices().iter().all(|it| it.expert_room == 0));

    let mut units = mixture(2);
    units[2]
        .children
        .iter_mut()
        .for_each(|it| it.resident = true);
    assert_eq!(cut_units(&planned(units.clone(), "0=24MiB,cpu=1GiB")), [1]);
    let plan = planned(units, "0=8MiB,cpu=1GiB");
    assert_eq!(
        [first_apart(&plan, 1), first_apart(&plan, 2)],
        [STREAMED, Some((Place::Cpu, Place::Cpu))]
    );
}

#[test]
fn a_child_on_another_device_needs_activations_there_and_keeps_its_buffers() {
    let mut units = mixture(1);
    let mut table = tensor("table", 100, TensorKind::Buffer);
    units[1].tensors.push(table.clone());
    table.child = Some(3);
    units[1].tensors.push(table);
    let model = Description::new(units);
    let planner = on(&model, "0=8MiB,cpu=1GiB").compute_on_cpu(true);
    let plan = checked(&planner.profile(profile(&model, |_| (10, 500))), &model);
    let account = |place| {
        plan.device(place)
            .map(|it| (it.buffers, it.retained, it.activations))
    };
    assert_eq!(
        [account(GPU), account(Place::Cpu)],
        [Some((100, 30, 500)), Some((100, 0, 500))]
    );
}

#[test]
fn the_disk_takes_what_host_memory_cannot() {
    let plan = planned(mixture(3), "0=8MiB,cpu=20MiB,disk=1GiB");
    let stores: Vec<_> = (1..=3)
        .map(|unit| first_apart(&plan, unit).unwrap().0)
        .collect();
    assert_eq!(stores, [Place::Cpu, Place::Disk, Place::Disk]);

    let mut units = mixture(3);
    units[3]
        .children
        .iter_mut()
        .for_each(|it| it.in_memory = true);
    assert_eq!(
        first_apart(&planned(units, "0=8MiB,cpu=20MiB,disk=1GiB"), 3),
        STREAMED
    );

    // The CPU reads fused weights in the file, and needs room for others.
    for (units, room) in [(fused(2), 0), (mixture(2), 3 * MIB)] {
        let model = Description::new(units);
        let plan = checked(
            &on(&model, "0=8MiB,cpu=3MiB,disk=1GiB").compute_on_cpu(true),
            &model,
        );
        assert_eq!(first_apart(&plan, 1), Some((Place::Disk, Place::Cpu)));
        assert_eq!(plan.device(Place::Cpu).unwrap().expert_room, room);
    }
}

#[test]
fn a_list_is_parted_only_if_the_host_cannot_take_it_whole() {
    let plan = planned(mixture(2), "0=30MiB,cpu=10MiB");
    assert_eq!(cut_units(&plan), [2]);
    assert_eq!(plan.units()[2].apart[0].experts, Some((8, 15)));
}

#[test]
fn the_ends_leave_before_any_attention() {
    let mut units = mixture(4);
    units[0] = unit("embed_tokens", 3 * MIB);
    let model = Description::new(units);
    assert_eq!(
        stored(&checked(&on(&model, "0=7MiB,cpu=1GiB"), &model)),
        "c00000"
    );
    let on_cpu = |budgets| checked(&on(&model, budgets).compute_on_cpu(true), &model);
    assert_eq!(stored(&on_cpu("0=4MiB,cpu=1GiB")), "c0000c");
    let plan = on_cpu("0=3MiB,cpu=1GiB");
    assert_eq!(
        (stored(&plan), cut_units(&plan)),
        ("c000cc".into(), vec![1, 2, 3])
    );
}

#[test]
fn a_layer_larger_than_a_gpu_is_spread_with_no_offload() {
    // A layer of 17 MiB is one and a half GPUs.
    for units in [dense(2), mixture(2), fused(1)] {
        for host in ["", ",cpu=1GiB"] {
            let plan = planned(
                units.clone(),
                &format!("0=11605KiB,1=11605KiB,2=11605KiB,3=11605KiB{host}"),
            );
            assert_eq!(plan.device(Place::Cpu).map_or(0, |it| it.peak), 0, "{plan}");
            assert!(
                plan.devices()
                    .iter()
                    .all(|it| it.slots + it.expert_room == 0),
                "{plan}"
            );
        }
    }
    insta::assert_snapshot!(planned(mixture(2), "4x11605KiB"));
}

#[test]
fn only_the_layers_that_must_be_are_spread() {
    let mut units = dense(7);
    for unit in units.iter_mut().filter(|unit| unit.name != "layers.3") {
        unit.tensors.iter_mut().for_each(|it| it.bytes /= 8);
    }
    assert_eq!(cut_units(&planned(units, "4x12MiB")), [4]);
}

#[test]
fn a_layer_too_large_to_stream_streams_child_by_child() {
    let plan = planned(dense(3), "0=14MiB,cpu=1GiB");
    assert!(
        plan.units().iter().all(|unit| unit.executes == GPU),
        "{plan}"
    );
    assert_eq!(plan.device(GPU).unwrap().slots, 8 * MIB);
    assert_eq!(
        cut_units(&planned(dense(6), "0=60MiB,cpu=1GiB")),
        [0usize; 0]
    );
}

#[test]
fn training_spreads_children_and_offloads_none() {
    let model = Description::new(dense(1));
    let mut measured = shardable_planner::Profile::new(&model);
    let workload = Workload::training(1, 1, shardable_planner::Optimizer::Sgd);
    record(&mut measured, &model, workload, |unit| {
        (if unit == 1 { MIB } else { 0 }, 0)
    });
    let planner = |budgets| on(&model, budgets).profile(measured.clone());
    assert_says(
        planner("0=140MiB,cpu=1GiB").plan(),
        "training cannot use offload",
    );
    let plan = checked(&planner("2x140MiB"), &model);
    assert_eq!(first_apart(&plan, 1), Some((Place::Gpu(1), Place::Gpu(1))));
    assert!(
        plan.devices()
            .iter()
            .all(|it| it.retained == MIB && it.training_state == it.weights)
    );
}

#[test]
fn whole_layers_can_be_asked_for() {
    let model = Description::new(mixture(4));
    let plan = on(&model, "0=60MiB,cpu=1GiB")
        .whole_layers(true)
        .plan()
        .unwrap();
    assert_eq!(
        plan,
        planned(without_children(mixture(4)), "0=60MiB,cpu=1GiB")
    );
}

#[test]
fn a_map_pins_lists_experts_and_other_children() {
    let model = Description::new(mixture(2));
    let map =
        r#"{"": 0, "layers.0.experts": "cpu", "layers.0.experts.3": 0, "layers.1.experts.4-7": 1}"#;
    let plan = checked(
        &on(&model, "2x1GiB").device_map(map.parse().unwrap()),
        &model,
    );
    let runs = |unit: usize| -> Vec<_> {
        plan.units()[unit]
            .apart
            .iter()
            .map(|it| (it.experts.unwrap(), it.stored))
            .collect()
    };
    assert_eq!(runs(1), [((0, 2), Place::Cpu), ((4, 15), Place::Cpu)]);
    assert_eq!(runs(2), [((4, 7), Place::Gpu(1))]);
    // The room holds them all, and is no larger.
    assert_eq!(plan.device(GPU).unwrap().expert_room, 15 * MIB);
    let again = on(&model, "2x1GiB").device_map(plan.to_json().parse().unwrap());
    assert_eq!(again.plan().unwrap().units(), plan.units());

    // The layers are balanced around these pins, and a streamed child runs where its layer does.
    let plan = mapped(fused(2), gpus(&[GIB, GIB]), r#"{"layers.*.up": "disk"}"#).unwrap();
    assert_eq!(stored(&plan), "0011");
    assert_eq!(first_apart(&plan, 2), Some((Place::Disk, Place::Gpu(1))));
    let plan = mapped(dense(2), gpus(&[GIB]), r#"{"layers.0-1.gate": "cpu"}"#).unwrap();
    assert_eq!(
        (first_apart(&plan, 1), plan.device(GPU).unwrap().slots),
        (STREAMED, 8 * MIB)
    );
}

#[test]
fn a_pinned_layer_keeps_its_children_unless_they_have_keys() {
    let whole = mapped(mixture(1), gpus(&[GIB]), r#"{"layers.0": "cpu"}"#).unwrap();
    assert_eq!(
        (first_apart(&whole, 1), whole.device(GPU).unwrap().slots),
        (None, 34 * MIB)
    );
    let map = r#"{"layers.0": "cpu", "layers.0.experts": "cpu"}"#;
    let cut = mapped(mixture(1), gpus(&[GIB]), map).unwrap();
    assert_eq!(
        (first_apart(&cut, 1), cut.device(GPU).unwrap().slots),
        (STREAMED, 2 * MIB)
    );
}

#[test]
fn a_pin_that_is_no_child_is_refused_with_the_fix() {
    let refusal = |units, map| mapped(units, gpus(&[GIB]), map);
    assert_says(
        refusal(mixture(1), r#"{"": 0, "layers.0.attn": "cpu"}"#),
        "`#[shard(apart)]`",
    );
    let whole = without_children(mixture(1));
    assert_says(
        refusal(whole.clone(), r#"{"layers.0.experts": "cpu"}"#),
        "`cargo shard-lint --fix`",
    );
    assert_says(
        on(&Description::new(whole), "4x12MiB").plan(),
        "`#[shard(apart)]`",
    );
    assert_says(
        refusal(mixture(1), r#"{"layers.0.experts.2": 1}"#),
        "`layers.0.experts.2` on GPU 1, but",
    );
    assert_says(
        refusal(mixture(1), r#"{"layers.*.expert": 0}"#),
        "name nothing",
    );

    let mut units = dense(1);
    let mut bias = weight("layers.0.q.bias", 1);
    bias.child = Some(0);
    units[1].tensors.push(bias);
    assert_says(
        refusal(units, r#"{"": 0, "layers.0.q.bias": "cpu"}"#),
        "cuts `layers.0.q`",
    );
}

#[test]
fn advice_and_limits_count_on_cuts() {
    let model = Description::new(mixture(2));
    let error = on(&model, "2x12MiB").plan().unwrap_err().to_string();
    assert!(
        error.contains("more GPUs: 3x12.00MiB") && error.contains("cpu=16.00MiB"),
        "{error}"
    );
    let planner = on(&model, "4x12MiB").profile(profile(&model, |_| (0, MIB)));
    assert_eq!(planner.largest_batch().unwrap(), 3);
}

#[test]
fn a_cut_plan_is_format_2_and_replays_only_with_its_children() {
    let stored = include_str!("../fixtures/plan-v2.json");
    let model = Description::new(mixture(2));
    let planner = on(&model, "0=24MiB,cpu=1GiB");
    assert_eq!(planner.plan().unwrap().to_json(), stored);
    assert!(stored.contains("\"format\": 2"));
    let plan = Plan::from_json(stored).unwrap();

    let whole = Description::new(without_children(mixture(2)));
    assert_says(on(&whole, "24MiB").replay(&plan), "declares no such child");
    let old = on(&whole, "0=24MiB,cpu=1GiB").plan().unwrap();
    assert_eq!(planner.replay(&old).unwrap(), old);
    let edited = Plan::from_json(&stored.replace("15\n", "14\n")).unwrap();
    assert_says(planner.replay(&edited), "was edited");

    // The room shrinks with the budget, down to two experts, and does not grow.
    let room = |budget| {
        Ok(on(&model, budget)
            .replay(&plan)?
            .device(GPU)
            .unwrap()
            .expert_room)
    };
    assert_eq!([room("1GiB"), room("23MiB")], [Ok(4 * MIB), Ok(3 * MIB)]);
    assert_says(room("21MiB"), "no longer fits");
}

#[test]
fn models_planned_together_share_the_room() {
    let models =
        [("a", mixture(2)), ("b", fused(2))].map(|(name, units)| (name, Description::new(units)));
    let all = Description::together(models.clone()).unwrap();
    assert_eq!(Description::from_json(&all.to_json()).unwrap(), all);
    let plan = checked(&on(&all, "0=20MiB,cpu=1GiB"), &all);
    let rooms = models.map(|(name, model)| {
        let part = on(&model, "20MiB")
            .replay(&plan.part(name).unwrap())
            .unwrap();
        assert_eq!(cut_units(&part), [1, 2]);
        part.device(GPU).unwrap().expert_room
    });
    assert!(rooms.iter().all(|&room| room > 5 * MIB));
    assert_eq!(rooms[0] + rooms[1], plan.device(GPU).unwrap().expert_room);
}

#[test]
fn bad_children_are_refused() {
    type Damage = fn(&mut Vec<Unit>);
    let cases: [(Damage, &str); 6] = [
        (
            |units| units[1].tensors[0].child = Some(16),
            "which has 16 children",
        ),
        (
            |units| units[2].children[0].name = "layers.0.experts.0".into(),
            "two children named",
        ),
        (
            |units| units[1].children[1].kind = units[1].children[0].kind.clone(),
            "expert 0 of",
        ),
        (
            |units| units[1].children[0].kind = ChildKind::Fused { experts: 0 },
            "0 experts",
        ),
        (
            |units| units[0].tensors[0].key = "layers.0.experts.0.weight".into(),
            "can share no weight",
        ),
        (
            |units| units[1].tensors[3].key = "layers.0.experts.0.weight".into(),
            "can share no weight",
        ),
    ];
    for (damage, words) in cases {
        let mut units = mixture(2);
        damage(&mut units);
        let model = Description::new(units);
        assert_says(on(&model, "0=8MiB,cpu=1GiB").plan(), words);
        assert_says(Description::from_json(&model.to_json()), words);
    }
}

fn children_of(tensors: &str) -> Vec<String> {
    let model = checkpoint(tensors, json!(null));
    let children = model.units().iter().flat_map(|unit| &unit.children);
    children.map(|child| child.name.clone()).collect()
}

#[test]
fn a_bare_checkpoint_has_its_routed_experts_as_children() {
    let listed = children_of(
        "h.0.mlp.experts.{9-10}.up h.0.mlp.experts.{9-10}.down h.0.mlp.shared_experts.0.up",
    );
    assert_eq!(listed, ["h.0.mlp.experts.9", "h.0.mlp.experts.10"]);
    assert_eq!(
        children_of("h.0.experts.up:4x8x8 h.0.conv:4x8x8 h.0.experts.gate:4x8"),
        ["h.0.experts.up"]
    );
    assert_eq!(
        children_of("blk.0.ffn_up_exps:4x8x8 blk.0.ffn_up_shexp blk.0.ffn_up"),
        ["blk.0.ffn_up_exps"]
    );
    assert_eq!(
        children_of("blk.0.ffn_up.{0-1}"),
        ["blk.0.ffn_up.0", "blk.0.ffn_up.1"]
    );
    assert_eq!(children_of("experts.{0-1}.up"), [""; 0]);
}

/// Qwen3-30B-A3B in bf16.
fn qwen3_moe() -> Description {
    let layer = "input_layernorm:2048 self_attn.q_proj:4096x2048 self_attn.k_proj:512x2048 \
        self_attn.v_proj:512x2048 self_attn.o_proj:2048x4096 mlp.gate:128x2048 mlp.experts.{0-127}.gate_proj:768x2048 \
        mlp.experts.{0-127}.up_proj:768x2048 mlp.experts.{0-127}.down_proj:2048x768";
    let mut tensors =
        "model.embed_tokens:151936x2048 model.norm:2048 lm_head:151936x2048".to_owned();
    for index in 0..48 {
        tensors.extend(
            layer
                .split_whitespace()
                .map(|it| format!(" model.layers.{index}.{it}")),
        );
    }
    let config = json!({
        "hidden_size": 2048, "num_attention_heads": 32, "num_key_value_heads": 4, "head_dim": 128,
        "num_experts": 128, "num_experts_per_tok": 8, "vocab_size": 151936,
    });
    checkpoint(&tensors, config)
}

#[test]
fn a_large_mixture_keeps_every_attention_on_a_small_gpu() {
    let model = qwen3_moe();
    let planner = on(&model, "0=RTX 3060,cpu=64GiB");
    let plan = planner.plan().unwrap();
    assert!(plan.units().iter().all(|unit| unit.stored == GPU));
    insta::assert_snapshot!(plan);

    // A token uploads 8 experts in each layer that gave them up, less the share that the room holds.
    let (layers, expert) = (cut_units(&plan).len() as f64, 3.0 * 768.0 * 2048.0 * 2.0);
    let missed = 1.0 - plan.device(GPU).unwrap().expert_room as f64 / (layers * 128.0 * expert);
    let link = "RTX 3060"
        .parse::<shardable_planner::Card>()
        .unwrap()
        .link();
    let uploads = layers * 8.0 * expert * missed / link;
    let decode = |planner: Planner| planner.plan().unwrap().speed().unwrap().decode;
    let computing = 1.0 / decode(on(&model, "RTX 3060 (memory 1TiB)"));
    let time = 1.0 / plan.speed().unwrap().decode;
    assert!(
        (time / (uploads + computing) - 1.0).abs() < 0.001,
        "{time} {uploads} {computing}"
    );
    assert!(1.0 / time > 8.0 * decode(planner.clone().whole_layers(true)));
    assert!(decode(planner.compute_on_cpu(true)) > 1.0 / time);
    assert!(
        plan.speed_notes()
            .iter()
            .any(|note| note.starts_with("Computing offloaded experts on the CPU"))
    );
}

#[test]
fn other_engines_get_whole_layers() {
    let model = checkpoint("h.{0-3}.attn h.{0-3}.experts.up:16x64x64", json!(null));
    let planner = on(&model, "0=410KiB,cpu=1GiB");
    assert_eq!(cut_units(&planner.plan().unwrap()).len(), 2);
    let planner = planner.engine(Engine::Transformers);
    assert_eq!(cut_units(&planner.plan().unwrap()).len(), 0);
    assert_says(
        planner
            .device_map(r#"{"h.0.experts": "cpu"}"#.parse().unwrap())
            .plan(),
        "cuts `h.0`",
    );
}

#[test]
fn a_bare_plan_replays_where_the_model_has_the_same_children() {
    let units = mixture(4);
    let tensors = units.iter().flat_map(|unit| &unit.tensors);
    let tensors = tensors.map(|it| TensorSpec::new(&it.key, it.bytes, &it.shape, it.kind));
    let bare = Description::from_checkpoint(tensors.collect(), None);
    for on_cpu in [false, true] {
        let plan = on(&bare, "0=50MiB,cpu=1GiB")
            .headroom(0.1)
            .compute_on_cpu(on_cpu)
            .plan()
            .unwrap();
        let replayed = on(&Description::new(units.clone()), "50MiB")
            .replay(&plan)
            .unwrap();
        assert_eq!(replayed.units(), plan.units());
        assert_eq!(peaks(&replayed), peaks(&plan));
        let whole = Description::new(without_children(units.clone()));
        assert_says(
            on(&whole, "50MiB").replay(&plan),
            "`layers.2.experts` apart from its layer",
        );
    }
}

#[test]
fn with_no_gpu_experts_are_the_first_to_wait_on_disk() {
    for units in [mixture(4), fused(4)] {
        let plan = planned(units, "cpu=42MiB,disk=1GiB");
        assert_eq!(
            (stored(&plan), cut_units(&plan)),
            ("cccccc".into(), vec![3, 4])
        );
        assert_eq!(first_apart(&plan, 4), Some((Place::Disk, Place::Cpu)));
    }
}

#[test]
fn experts_whose_weights_are_scattered_are_named_by_their_field() {
    let units = model(1, |unit| {
        for index in 0..4 {
            let list = "blocks.0.experts".to_owned();
            for matrix in ["up", "down"] {
                let mut tensor = weight(&format!("layers.0.{matrix}.{index}.weight"), MIB);
                tensor.child = Some(index);
                unit.tensors.push(tensor);
            }
            (unit.children).push(Child::new(
                format!("{list}.{index}"),
                ChildKind::Expert { list, index },
            ));
        }
    });
    let model = Description::new(units);
    let run = |map: &str| {
        let plan = checked(&on(&model, "1GiB").device_map(map.parse().unwrap()), &model);
        plan.units()[1].apart[0].experts
    };
    assert_eq!(run(r#"{"blocks.0.experts": "cpu"}"#), Some((0, 3)));
    assert_eq!(run(r#"{"blocks.0.experts.1-2": "cpu"}"#), Some((1, 2)));
    assert_eq!(
        run(r#"{"layers.0.up.3": "cpu", "layers.0.down.3": "cpu"}"#),
        Some((3, 3))
    );
}

#[test]
fn an_adapter_goes_with_its_expert() {
    let bare = checkpoint("h.0.attn h.0.experts.{0-1}.up", json!(null));
    let model = bare.with_adapters(2, &["up".into()]).unwrap();
    let of_second = model.units()[0]
        .tensors
        .iter()
        .filter(|it| it.child == Some(1));
    assert_eq!(of_second.count(), 3);
}

#[test]
fn a_child_on_another_device_costs_two_copies_a_call() {
    let model = Description::new(dense(2));
    let time = |map: &str| {
        let plan = on(&model, "2x4090").device_map(map.parse().unwrap()).plan();
        1.0 / plan.unwrap().speed().unwrap().decode
    };
    let whole = time(r#"{"": 0}"#);
    // Going there and back for a whole layer is two copies too.
    let two_copies = time(r#"{"": 0, "layers.0": 1}"#) - whole;
    let extra = time(r#"{"": 0, "layers.*.up": 1}"#) - whole;
    assert!(
        (extra / two_copies - 2.0).abs() < 0.01,
        "{extra} {two_copies}"
    );
}

/// Layers that each have some of every kind of child, with flags, and budgets around their size.
fn any_case() -> impl proptest::strategy::Strategy<Value = (Vec<Unit>, String)> {
    use proptest::prelude::*;
    let child = (0..3u8, 1..6u64, 0..8u8);
    let layers = prop::collection::vec((prop::collection::vec(child, 0..5), 0..6u8), 1..5);
    let gpus = prop::collection::vec(2..30u64, 0..4);
    (layers, gpus, 0..40u64, 0..40u64).prop_map(|(layers, gpus, cpu, disk)| {
        let mut units = decoder(MIB, layers.len(), MIB);
        for (unit, (children, flag)) in units[1..].iter_mut().zip(layers) {
            (unit.glued, unit.resident) = (flag == 0, flag == 1);
            for (index, (kind, size, flag)) in children.into_iter().enumerate() {
                let list = format!("{}.parts", unit.name);
                let kind = match kind {
                    0 => ChildKind::Dense,
                    1 => ChildKind::Expert { list, index },
                    _ => ChildKind::Fused { experts: 8 },
                };
                add_child(unit, &format!("parts.{index}"), kind, size * MIB);
                let child = &mut unit.children[index];
                (child.resident, child.in_memory) = (flag == 0, flag == 1);
            }
        }
        let gpus = gpus
            .iter()
            .enumerate()
            .map(|(gpu, size)| format!("{gpu}=4090@{size}MiB,"));
        (
            units,
            format!("{}cpu={cpu}MiB,disk={disk}MiB", gpus.collect::<String>()),
        )
    })
}

proptest::proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn a_cut_plan_is_sound_and_exists_whenever_a_whole_one_does(
        (units, budgets) in any_case(), strategy in 0..4usize, on_cpu: bool, working in 0..MIB,
    ) {
        let model = Description::new(units);
        let strategy = [Strategy::Auto, Strategy::BalancedLow0, Strategy::Sequential, Strategy::Fastest][strategy];
        let mut measured = shardable_planner::Profile::new(&model);
        record(&mut measured, &model, Workload::inference(1, 1), |_| (working / 4, working));
        let planner = on(&model, &budgets).strategy(strategy).compute_on_cpu(on_cpu).profile(measured);
        let whole = planner.clone().whole_layers(true).plan();
        if whole.is_err() && planner.plan().is_err_and(|error| error.shortfall().is_some()) {
            return Ok(());
        }
        let plan = checked(&planner, &model);
        for (unit, placed) in model.units().iter().zip(plan.units()) {
            for (child, at) in unit.children.iter().filter_map(|it| Some((it, placed.of_child(it)?))) {
                assert!(!child.resident || at.stored == at.executes, "{plan}");
                assert!(!child.in_memory || at.stored != Place::Disk, "{plan}");
                assert!(at.stored == at.executes || [placed.executes, Place::Cpu].contains(&at.executes), "{plan}");
            }
        }
        if let Ok(whole) = whole && !stored(&whole).contains(['c', 'd']) {
            assert_eq!(plan.devices(), whole.devices());
        }
    }
}
