//! Plans for transformers, vLLM and llama.cpp.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use shardable_planner::{
    Description, Engine, MaxMemory, Place, Plan, PlanError, Planner, Workload,
};

use crate::common::*;

/// The size of a 64 by 64 matrix.
const UNIT: u64 = 8192;
const TOWERED: &str = "language_model.model.embed_tokens vision_tower.vision_model.encoder.layers.0.fc \
    multi_modal_projector language_model.model.layers.{0-1}.up language_model.model.norm:64";
const GGUF: &str = "token_embd blk.{0-5}.ffn_up output_norm:64";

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
fn the_map_for_transformers_has_the_loaded_names_and_is_accepted_back() {
    for (tensors, class, loaded) in [
        (
            "wte h.{0-1}.mlp ln_f:64",
            "XLMHeadModel",
            "lm_head transformer.h.0 transformer.h.1 transformer.ln_f transformer.wte",
        ),
        ("wte h.{0-1}.mlp", "XModel", "h.0 h.1 wte"),
        (
            "net.embed_in net.layers.0.up embed_out",
            "XForCausalLM",
            "lm_head net.embed_in net.layers.0",
        ),
        (
            TOWERED,
            "XForConditionalGeneration",
            "lm_head model.language_model.embed_tokens model.language_model.layers.0 model.language_model.layers.1 \
             model.language_model.norm model.multi_modal_projector model.vision_tower.encoder.layers.0",
        ),
        (
            "model.embed_tokens model.layers.0.up:128x64 visual.merger.mlp.0 visual.merger.mlp.2 lm_head",
            "XForConditionalGeneration",
            "lm_head model.language_model.embed_tokens model.language_model.layers.0 model.visual.merger.mlp.0 \
             model.visual.merger.mlp.1 model.visual.merger.mlp.2",
        ),
        (
            "model.decoder.embed_tokens model.decoder.layers.0.up model.encoder.layers.0.up",
            "XForConditionalGeneration",
            "final_logits_bias lm_head model.decoder.embed_positions model.decoder.embed_tokens model.decoder.layers.0 \
             model.encoder.embed_positions model.encoder.embed_tokens model.encoder.layers.0 model.shared",
        ),
    ] {
        let model = of_class(tensors, class);
        let plan = for_engine(&model, Engine::Transformers, gpus(&[GIB; 2])).unwrap();
        assert_eq!(keys(&plan), loaded);
        assert_eq!(plan.notes().len(), 1, "{plan}");
        assert_eq!(keys(&Plan::from_json(&plan.to_json()).unwrap()), loaded);
        let back = Planner::new(&model, gpus(&[GIB; 3]))
            .device_map(plan.to_transformers().parse().unwrap());
        assert_eq!(stored(&back.plan().unwrap()), stored(&plan), "{loaded}");
    }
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
fn names_that_cannot_be_known_get_a_warning() {
    for config in [
        Value::Null,
        json!({"architectures": ["X"], "auto_map": {}}),
        json!({"architectures": ["X"], "model_type": "vit"}),
    ] {
        let plan = for_engine(
            &checkpoint(TOWERED, config),
            Engine::Transformers,
            gpus(&[GIB]),
        );
        assert!(
            plan.unwrap()
                .notes()
                .concat()
                .contains("names cannot be known")
        );
    }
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

#[test]
fn llama_cpp_counts_the_output_as_a_layer_and_leaves_its_first_layers_on_the_cpu() {
    let model = checkpoint(GGUF, json!({"tie_word_embeddings": true}));
    for (budgets, places, flags) in [
        (
            gpus(&[5 * UNIT, 0, 5 * UNIT / 2]),
            "c00000222",
            "7 --split-mode layer --tensor-split 5,0,2",
        ),
        (
            gpus(&[2 * UNIT, 3 * UNIT]).cpu(GIB),
            "cccc00111",
            "4 --split-mode layer --tensor-split 2,2",
        ),
        (gpus(&[]), "ccccccccc", "0"),
    ] {
        let plan = for_engine(&model, Engine::LlamaCpp, budgets).unwrap();
        assert_eq!(
            (stored(&plan).as_str(), plan.to_llama_cpp().unwrap()),
            (places, format!("--fit off --n-gpu-layers {flags}"))
        );
    }
    let planner = Planner::new(&model, gpus(&[GIB])).engine(Engine::LlamaCpp);
    let serving = planner
        .clone()
        .workload(Workload::inference(2, 100))
        .plan()
        .unwrap();
    assert!(
        serving
            .to_llama_cpp()
            .unwrap()
            .ends_with("--ctx-size 200 --parallel 2")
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
fn llama_cpp_counts_the_drafting_layers_that_it_does_not_load() {
    let model = checkpoint(
        GGUF,
        json!({"num_hidden_layers": 5, "num_nextn_predict_layers": 1}),
    );
    let plan = for_engine(&model, Engine::LlamaCpp, gpus(&[GIB])).unwrap();
    assert_eq!(plan.device(Place::Gpu(0)).unwrap().weights, 5 * UNIT + 128);
    assert!(
        plan.to_llama_cpp()
            .unwrap()
            .ends_with("7 --split-mode layer --tensor-split 7")
    );
}

#[test]
fn the_head_of_a_tower_is_not_the_language_models() {
    let model = of_class(
        &format!("{TOWERED} vision_tower.vision_model.head"),
        "XForConditionalGeneration",
    );
    let plan = for_engine(&model, Engine::Transformers, gpus(&[GIB])).unwrap();
    assert!(keys(&plan).starts_with("lm_head "));
}
