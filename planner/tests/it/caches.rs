//! What each kind of layer keeps between tokens.

use serde_json::{Value, json};
use shardable_planner::{Description, Plan, Planner, Workload};

use crate::common::*;

const LENGTH: u64 = 1000;
/// Four layers whose keys and values are 16 wide each.
const GROUPED: &str =
    "layers.{0-3}.attn.k_proj:16x64 layers.{0-3}.attn.v_proj:16x64 layers.{0-3}.mlp.up:256x64";
const LATENT: &str =
    "layers.{0-3}.attn.kv_a_proj_with_mqa:24x64 layers.{0-3}.attn.kv_b_proj:128x16";

fn model(tensors: &str, mut settings: Value) -> Description {
    let mut config =
        json!({"hidden_size": 64, "num_attention_heads": 4, "architectures": ["XForCausalLM"]});
    config
        .as_object_mut()
        .unwrap()
        .append(settings.as_object_mut().unwrap());
    checkpoint(tensors, config)
}

fn planner(model: &Description) -> Planner<'_> {
    Planner::new(model, gpus(&[GIB])).workload(Workload::inference(3, LENGTH as usize))
}

/// The cache of one sequence, in elements of bf16.
fn elements(plan: &Plan) -> u64 {
    plan.devices()[0].retained / 3 / 2
}

#[track_caller]
fn assert_keeps(tensors: &str, settings: Value, expected: u64, note: &str) {
    let plan = planner(&model(tensors, settings)).plan().unwrap();
    assert_eq!(elements(&plan), expected, "{plan}");
    match note {
        "" => assert_eq!(plan.notes().len(), 1, "{plan}"),
        _ => assert!(plan.notes().concat().contains(note), "{plan}"),
    }
}

#[test]
fn the_width_of_keys_and_values_comes_from_their_projections() {
    assert_keeps(GROUPED, json!({}), 4 * 32 * LENGTH, "");
    for fused in ["query_key_value:96x64", "c_attn:64x96", "wqkv:96x64"] {
        assert_keeps(
            &format!("h.{{0-3}}.attn.{fused}"),
            json!({}),
            4 * 32 * LENGTH,
            "",
        );
    }
    let unequal =
        "layers.0.attn.wk:16x64 layers.0.attn.wv:8x64 layers.1.attn.wk:64x64 layers.2.mlp.up";
    assert_keeps(unequal, json!({}), (24 + 128) * LENGTH, "");
}

#[test]
fn packed_projections_take_their_width_from_the_config() {
    let packed = "layers.{0-3}.attn.k_proj:512x1 layers.{0-3}.attn.v_proj:512x1";
    for settings in [
        json!({"multi_query": true, "num_kv_heads": 4}),
        json!({"multi_query_attention": true, "multi_query_group_num": 1}),
        json!({"num_key_value_heads": 4, "llm_config": {"num_key_value_heads": 1}}),
    ] {
        assert_keeps(packed, settings, 4 * 32 * LENGTH, "");
    }
}

#[test]
fn windows_and_chunks_keep_their_last_tokens() {
    let kinds = [
        "sliding_attention",
        "chunked_attention",
        "full_attention",
        "full_attention",
    ];
    for (settings, tokens) in [
        (
            json!({"sliding_window": 10, "attention_chunk_size": 20, "layer_types": kinds}),
            30 + 2 * LENGTH,
        ),
        (
            json!({"text_config": {"sliding_window": 10, "sliding_window_pattern": 4}}),
            30 + LENGTH,
        ),
        (
            json!({"sliding_window": 10, "max_window_layers": 3}),
            10 + 3 * LENGTH,
        ),
        (
            json!({"attention_chunk_size": 10, "no_rope_layers": [1, 1, 1, 0]}),
            30 + LENGTH,
        ),
        (
            json!({"sliding_window": 10, "model_type": "gemma2"}),
            20 + 2 * LENGTH,
        ),
        (json!({"sliding_window": 10, "model_type": "mistral"}), 40),
    ] {
        assert_keeps(GROUPED, settings, 32 * tokens, "only the last 10 tokens");
    }
    let off = json!({"sliding_window": 10, "use_sliding_window": false});
    assert_keeps(GROUPED, off, 4 * 32 * LENGTH, "");
}

#[test]
fn shared_caches_and_shared_weights_are_told_apart() {
    assert_keeps(
        GROUPED,
        json!({"num_kv_shared_layers": 3}),
        32 * LENGTH,
        "no keys of their own",
    );
    let saved_once = "layers.0.attn.k_proj:16x64 layers.{0-2}.mlp.up";
    let kinds = json!({"layers_block_type": ["hybrid", "mlp", "hybrid"]});
    assert_keeps(saved_once, kinds, 2 * 32 * LENGTH, "");
}

#[test]
fn latent_attention_keeps_its_latent() {
    assert_keeps(LATENT, json!({}), 4 * 24 * LENGTH, "compressed latent");
}

#[test]
fn a_rust_model_and_the_full_cache_keep_everything() {
    for (model, width) in [
        (model(LATENT, json!({})), 128 + 4 * 8),
        (
            model(
                GROUPED,
                json!({"sliding_window": 10, "model_type": "mistral", "num_kv_shared_layers": 1}),
            ),
            32,
        ),
    ] {
        let full = planner(&model).full_cache(true).plan().unwrap();
        assert_eq!(elements(&full), 4 * width * LENGTH);
        let declared =
            Description::from_json(&model.to_json().replace("\"assumed\": true,", "")).unwrap();
        assert_eq!(
            elements(&planner(&declared).plan().unwrap()),
            4 * width * LENGTH
        );
    }
}

#[test]
fn recurrent_layers_keep_a_state_of_fixed_size() {
    let first = "layers.{0-1}.mixer.A_log:128x16 layers.{0-1}.mixer.conv1d:128x1x4 layers.2.attn.k_proj:16x64";
    assert_keeps(
        first,
        json!({}),
        2 * 128 * (16 + 4) + 32 * LENGTH,
        "recurrent state",
    );
    // A decay for each head. The state is in f32, and these keys are summed into it.
    let second = "layers.0.mixer.A_log:8 layers.0.mixer.out_proj:64x128 layers.0.mixer.k_proj";
    assert_keeps(
        second,
        json!({"linear_key_head_dim": 16}),
        2 * 128 * 16,
        "recurrent state",
    );
}

#[test]
fn a_decoder_keeps_the_encoders_output_and_an_encoder_keeps_nothing() {
    let both = "encoder.layers.{0-1}.attn.k_proj decoder.layers.0.attn.k_proj decoder.layers.0.encoder_attn.k_proj";
    assert_keeps(
        both,
        json!({}),
        2 * 128 * LENGTH,
        "of the workload's length",
    );
    assert_keeps(
        both,
        json!({"max_source_positions": 1500}),
        128 * (LENGTH + 1500),
        "1500 positions",
    );
    let tower = format!("{GROUPED} visual.blocks.0.attn.qkv:192x64");
    assert_keeps(
        &tower,
        json!({}),
        4 * 32 * LENGTH,
        "No cache is counted for visual.blocks",
    );
    for misnamed in ["encoder.layers", "speech.layers"] {
        assert_keeps(
            &GROUPED.replace("layers", misnamed),
            json!({}),
            4 * 32 * LENGTH,
            "",
        );
    }
    for class in [json!(["XForMaskedLM"]), Value::Null] {
        assert_keeps(
            GROUPED,
            json!({"architectures": class}),
            0,
            "No cache is counted",
        );
    }
}

#[test]
fn what_it_cannot_tell_is_overestimated_and_said() {
    let kinds = json!({"layer_types": ["novel", "novel", "novel", "novel"]});
    assert_keeps(
        GROUPED,
        kinds,
        4 * 32 * LENGTH,
        "cannot tell what `novel` keeps",
    );
    assert_keeps(
        GROUPED,
        json!({"sliding_window": 10}),
        4 * 32 * LENGTH,
        "cannot tell which layers",
    );
    assert_keeps(
        "layers.0.mixer.w",
        json!({}),
        128 * LENGTH,
        "cannot tell from their weights",
    );
    assert_keeps(
        "layers.0.mix.key layers.0.mix.time_decay:64",
        json!({}),
        128 * LENGTH,
        "cannot tell",
    );
}

#[test]
fn the_longest_context_is_the_models_limit_and_never_the_searchs() {
    let yarn = json!({"type": "yarn", "factor": 4, "original_max_position_embeddings": 50});
    for (settings, limit) in [
        (json!({"text_config": {"max_position_embeddings": 77}}), 77),
        (
            json!({"max_position_embeddings": 50, "rope_scaling": yarn}),
            200,
        ),
    ] {
        let model = model(GROUPED, settings);
        assert_eq!(planner(&model).longest_context(), Ok(limit));
        assert!(
            planner(&model)
                .plan()
                .unwrap()
                .notes()
                .concat()
                .contains("beyond the model's own limit")
        );
    }
    let model = model(GROUPED, json!({}));
    let on_cpu = Planner::new(&model, gpus(&[])).workload(Workload::inference(1, 1));
    assert_says(
        on_cpu.longest_context(),
        "nothing in these budgets limits the context",
    );
}
