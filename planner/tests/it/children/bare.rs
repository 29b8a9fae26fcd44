//! The children that are found in a bare checkpoint.

use super::*;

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
fn an_adapter_goes_with_its_expert() {
    let bare = checkpoint("h.0.attn h.0.experts.{0-1}.up", json!(null));
    let model = bare.with_adapters(2, &["up".into()]).unwrap();
    let of_second = model.units()[0]
        .tensors
        .iter()
        .filter(|it| it.child == Some(1));
    assert_eq!(of_second.count(), 3);
}
