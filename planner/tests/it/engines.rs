//! Plans for transformers, vLLM and llama.cpp.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use shardable_planner::{Description, Engine, Gguf, MaxMemory, Plan, PlanError, Planner, Workload};

use crate::common::*;

/// The size of a 64 by 64 matrix.
const UNIT: u64 = 8192;
const TOWERED: &str = "language_model.model.embed_tokens vision_tower.vision_model.encoder.layers.0.fc \
    multi_modal_projector language_model.model.layers.{0-1}.up language_model.model.norm:64";

fn of_class(tensors: &str, class: &str) -> Description {
    checkpoint(
        tensors,
        json!({"architectures": [class], "model_type": "made_up"}),
    )
}

fn for_engine(model: &Description, engine: Engine, budgets: MaxMemory) -> Result<Plan, PlanError> {
    Planner::new(model, budgets).engine(engine).plan()
}

fn keys(plan: &Plan) -> String {
    let map: BTreeMap<String, Value> = serde_json::from_str(&plan.to_transformers()).unwrap();
    map.into_keys().collect::<Vec<_>>().join(" ")
}

#[test]
fn a_map_with_the_loaded_names_is_accepted_for_the_checkpoint() {
    for (tensors, class, map, places) in [
        (
            "wte h.{0-1}.mlp ln_f:64",
            "XLMHeadModel",
            "{'transformer.wte': 0, 'transformer.h.0': 2, 'transformer.h.1': 1, 'transformer.ln_f': 2, 'lm_head': 0}",
            "02120",
        ),
        (
            "net.embed_in net.layers.0.up embed_out",
            "XForCausalLM",
            "{'net.embed_in': 1, 'net.layers.0': 0, 'lm_head': 2}",
            "102",
        ),
        (
            "model.embed_tokens model.layers.0.up:128x64 visual.merger.mlp.0 lm_head",
            "XForConditionalGeneration",
            "{'model.visual': 2, 'model.language_model': 1, 'lm_head': 0}",
            "1210",
        ),
    ] {
        let model = of_class(tensors, class);
        let planner = Planner::new(&model, gpus(&[GIB; 3])).device_map(map.parse().unwrap());
        assert_eq!(stored(&planner.plan().unwrap()), places, "{map}");
    }
}

#[test]
fn a_stored_plan_keeps_its_map_for_transformers() {
    let model = of_class("wte h.0.mlp", "XModel");
    let plan = for_engine(&model, Engine::Transformers, gpus(&[GIB])).unwrap();
    let mut json: Value = serde_json::from_str(&plan.to_json()).unwrap();
    json["transformers_map"] = json!({"transformer.h.0": 0, "transformer.wte": 0});
    let opened = Plan::from_json(&json.to_string()).unwrap();
    assert_eq!(keys(&opened), "transformer.h.0 transformer.wte");
    assert_eq!(
        serde_json::from_str::<Value>(&opened.to_json()).unwrap(),
        json
    );
}

#[test]
fn the_units_of_a_bond_share_a_gpu_unless_a_map_parts_them() {
    let model = checkpoint("layers.{0-5}.up", Value::Null).with_bonds(vec![vec![0, 5]]);
    let planner = Planner::new(&model, gpus(&[GIB; 2])).engine(Engine::Transformers);
    assert_eq!(stored(&planner.plan().unwrap()), "001110");
    let parted = planner.device_map("{'layers.0': 0, 'layers.5': 1}".parse().unwrap());
    assert_eq!(stored(&parted.plan().unwrap()), "000111");
}

#[test]
fn a_loaded_name_covers_what_was_moved_into_it() {
    let model = of_class(TOWERED, "XForConditionalGeneration");
    let map =
        "{'model': 1, 'model.vision_tower': 0, 'model.language_model.layers.1': 2, 'lm_head': 0}";
    let plan = Planner::new(&model, gpus(&[GIB; 3]))
        .device_map(map.parse().unwrap())
        .plan();
    assert_eq!(stored(&plan.unwrap()), "1011210");
}

#[test]
fn a_map_with_the_checkpoints_names_gets_a_warning() {
    let model = of_class("wte h.0.mlp", "XModel");
    let plan = for_engine(&model, Engine::Transformers, gpus(&[GIB])).unwrap();
    assert_eq!(keys(&plan), "h.0 wte");
    assert!(plan.notes().concat().contains("names cannot be known"));
}

#[test]
fn transformers_keeps_the_caches_of_offloaded_layers_on_its_first_gpu() {
    let model = Description::new(decoder(10, 10, 100));
    let budgets = gpus(&[500, 500]).cpu(GIB);
    let planner = Planner::new(&model, budgets).profile(profile(&model, |_| (10, 0)));
    let plan = planner.engine(Engine::Transformers).plan().unwrap();
    let runs_there = stored(&plan).matches(['0', 'c']).count() as u64;
    let first = &plan.devices()[0];
    assert!(
        stored(&plan).contains('c') && first.slots >= 100 && first.peak <= 500,
        "{plan}"
    );
    assert_eq!(first.retained, 10 * runs_there);
}

#[test]
fn transformers_is_not_given_a_unit_on_the_cpu_that_cannot_stream() {
    let mut units = decoder(10, 10, 100);
    units.iter_mut().for_each(|unit| unit.resident = true);
    let (model, budgets) = (Description::new(units), gpus(&[500]).cpu(GIB));
    let for_loader = Planner::new(&model, budgets.clone()).plan().unwrap();
    assert!(stored(&for_loader).contains('c'), "{for_loader}");
    let error = for_engine(&model, Engine::Transformers, budgets).unwrap_err();
    assert!(error.shortfall().is_some(), "{error}");
}

#[test]
fn vllm_gets_no_drafting_layer_no_empty_rank_and_no_offload() {
    let config = json!({"num_hidden_layers": 3, "num_nextn_predict_layers": 1});
    let model = checkpoint("embed:640x64 layers.{0-3}.up head:640x64", config);
    let partition = |budgets| for_engine(&model, Engine::Vllm, budgets)?.to_vllm();
    assert_eq!(partition(gpus(&[GIB; 5])).unwrap(), "1,1,1");
    let error = partition(gpus(&[12 * UNIT]).cpu(GIB)).unwrap_err();
    assert!(
        error.shortfall().is_some() && !error.to_string().contains("offload"),
        "{error}"
    );
}

/// Six layers and a tied table, each of 1 GiB.
fn gguf(config: Value) -> Description {
    let tensors = "token_embd:16384x32768 blk.{0-5}.ffn_up:16384x32768 output_norm:32768";
    let metadata = json!({"general.architecture": "x", "x.embedding_length": 64});
    checkpoint(tensors, config).with_gguf(Gguf::new(metadata.as_object().unwrap().clone()))
}

#[test]
fn llama_cpp_counts_the_output_as_a_layer_and_leaves_its_first_layers_on_the_cpu() {
    let model = gguf(json!({"tie_word_embeddings": true}));
    // Room for so many layers, and for the buffers and the CUDA context.
    let room = |layers: u64| layers * GIB + 900 * MIB;
    for (budgets, places, flags) in [
        (
            gpus(&[room(5), 0, room(2)]),
            "c00000222",
            "7 --split-mode layer --tensor-split 5,0,2",
        ),
        // The first GPU also takes in a weight of the CPU's layers.
        (
            gpus(&[room(3), room(2)]).cpu(9 * GIB),
            "cccc00111",
            "4 --split-mode layer --tensor-split 2,2",
        ),
        (gpus(&[]), "ccccccccc", "0"),
    ] {
        let plan = for_engine(&model, Engine::LlamaCpp, budgets).unwrap();
        let flags = format!(
            "--fit off --n-gpu-layers {flags} --ctx-size 4096 --parallel 1 --flash-attn on"
        );
        assert_eq!(
            (stored(&plan).as_str(), plan.to_llama_cpp().unwrap()),
            (places, flags)
        );
    }
    let planner = Planner::new(&model, gpus(&[24 * GIB])).engine(Engine::LlamaCpp);
    let serving = planner
        .clone()
        .workload(Workload::inference(2, 100))
        .plan()
        .unwrap();
    assert!(
        serving
            .to_llama_cpp()
            .unwrap()
            .contains("--ctx-size 200 --parallel 2")
    );
    assert_says(
        planner.device_map("cpu=3".parse().unwrap()).plan(),
        "goes to CPU for `blk.3`",
    );
    assert_says(
        for_engine(&of_class(TOWERED, "X"), Engine::LlamaCpp, gpus(&[GIB])),
        "runs a GGUF file",
    );
}

#[test]
fn llama_cpp_counts_drafting_layers_in_its_split() {
    let model = gguf(json!({"num_hidden_layers": 5, "num_nextn_predict_layers": 1}));
    let plan = for_engine(&model, Engine::LlamaCpp, gpus(&[24 * GIB])).unwrap();
    assert!(
        plan.to_llama_cpp()
            .unwrap()
            .contains("7 --split-mode layer --tensor-split 7 ")
    );
}

#[test]
fn a_draft_stack_is_left_out_under_any_name() {
    let stated = json!({"num_hidden_layers": 4, "mtp_num_hidden_layers": 1});
    let unstated = json!({"num_hidden_layers": 4});
    for (drafts, config) in [
        ("mtp.layers.0.up mtp.fc mtp.norm:64", &unstated),
        ("model.mtp_layers.0.up", &unstated),
        ("model.mtp.0.block.up", &unstated),
        ("model.layers.4.up model.layers.4.eh_proj", &unstated),
        ("model.layers.4.up", &stated),
        ("lookahead.blocks.0.inner.up lookahead.norm:64", &stated),
    ] {
        let model = checkpoint(
            &format!("model.embed model.layers.{{0-3}}.up head {drafts}"),
            config.clone(),
        );
        let plan = for_engine(&model, Engine::Vllm, gpus(&[GIB; 4])).unwrap();
        assert_eq!(
            (plan.to_vllm().unwrap().as_str(), plan.units().len()),
            ("1,1,1,1", 6),
            "{drafts}"
        );
    }
    let alone = checkpoint("mtp.layers.{0-1}.up mtp.fc", unstated);
    assert_eq!(alone.units().len(), 3);
    let towered = checkpoint("layers.{0-3}.up vision.layers.0.up other.0.conv", stated);
    assert_eq!(towered.units().len(), 6);
}

#[test]
fn vllm_keeps_layers_with_the_cache_that_they_read() {
    let partition = |tensors: &str, config| {
        let model = checkpoint(&format!("embed {tensors} head"), config);
        for_engine(&model, Engine::Vllm, gpus(&[GIB; 8]))
            .unwrap()
            .to_vllm()
            .unwrap()
    };
    let kinds = ["sliding_attention", "full_attention"].repeat(4);
    let config = json!({"num_kv_shared_layers": 3, "layer_types": kinds});
    // The last three read layers 3 and 4.
    assert_eq!(
        partition("layers.{0-7}.q_proj layers.{0-7}.k_proj", config),
        "1,1,1,5"
    );
    let pairs = "layers.{0-3}.q_proj layers.0.k_proj layers.2.k_proj";
    assert_eq!(partition(pairs, json!({})), "2,2");
    let indexed = "layers.{0-3}.k_proj layers.{0-3}.indexer.wk";
    for (config, expected) in [
        (json!({}), "1,1,1,1"),
        (json!({"kv_source_layers": [0, 1, 1, 3]}), "1,2,1"),
        (json!({"kv_source_layer_ids": [1, 3]}), "1,2,1"),
        (
            json!({"indexer_types": ["full", "shared", "shared", "full"]}),
            "3,1",
        ),
        (json!({"index_topk_pattern": "FFFS"}), "1,1,2"),
        (json!({"index_topk_freq": 2}), "1,2,1"),
    ] {
        assert_eq!(partition(indexed, config), expected);
    }
    assert_eq!(
        partition("layers.{0-3}.k_proj layers.{0-1}.indexer.wk", json!({})),
        "1,3"
    );
}

#[test]
fn vllm_gets_the_longest_context_whose_cache_fits_nine_tenths_of_the_gpus() {
    let config = json!({"max_position_embeddings": 1 << 30, "vocab_size": 64, "hidden_size": 64});
    let model = checkpoint("embed layers.{0-3}.k_proj layers.{0-3}.v_proj head", config);
    let plan = for_engine(&model, Engine::Vllm, gpus(&[GIB; 2])).unwrap();
    // Each token takes 512 bytes on each GPU.
    let share = 512.0 * plan.workload().unwrap().length() as f64 / GIB as f64;
    assert!((0.88..0.9).contains(&share), "{share}");
}

#[test]
fn the_context_for_vllm_leaves_room_for_the_embedding_and_the_head_on_every_rank() {
    let config =
        json!({"max_position_embeddings": 1 << 30, "hidden_size": 64, "vocab_size": 1 << 20});
    let model = checkpoint(
        "embed:1048576x64 layers.{0-2}.k_proj layers.{0-2}.v_proj head:1048576x64",
        config,
    );
    let plan = for_engine(&model, Engine::Vllm, gpus(&[GIB; 3])).unwrap();
    // Each table has 128 MiB.
    for usage in plan.devices() {
        let with_both = usage.peak - usage.weights + 256 * MIB;
        assert!(
            usage.retained > 400 * MIB && with_both + usage.headroom <= GIB,
            "{plan}"
        );
    }
}

#[test]
fn a_head_is_tied_to_the_table_of_the_models_width() {
    let tensors = "embed_tokens:100x64 embed_inputs:100x256 layers.{0-3}.up:640x64 norm:64";
    for width in [json!(64), Value::Null] {
        let model = checkpoint(
            tensors,
            json!({"tie_word_embeddings": true, "hidden_size": width}),
        );
        let head = model.units().last().unwrap();
        assert_eq!(
            (&*head.name, &*head.tensors[0].key),
            ("lm_head", "embed_tokens.weight")
        );
    }
}

#[test]
fn a_layer_that_fits_no_gpu_is_named_and_takes_no_other_to_the_cpu() {
    let model = checkpoint(
        "embed layers.{0-3}.up layers.1.table:6400x64 head",
        Value::Null,
    );
    let budgets = gpus(&[50 * UNIT; 2]).cpu(GIB);
    let words = "`layers.1` has 808.00 KiB of weights, and no GPU has room for that";
    assert_says(
        for_engine(&model, Engine::Transformers, budgets.clone()),
        words,
    );
    assert_says(Planner::new(&model, gpus(&[50 * UNIT; 8])).plan(), words);
    let ours = Planner::new(&model, budgets).plan().unwrap();
    assert_eq!(stored(&ours).matches('c').count(), 1);
    assert!(ours.notes().concat().contains(words));
}

#[test]
fn the_head_of_a_tower_is_not_the_language_models() {
    let model = of_class(
        &format!("{TOWERED} vision_tower.vision_model.head"),
        "XForConditionalGeneration",
    );
    let plan = for_engine(&model, Engine::Transformers, gpus(&[GIB])).unwrap();
    assert!(keys(&plan).contains(" lm_head "));
}
