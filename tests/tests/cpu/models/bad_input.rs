//! Settings and inputs that the models refuse, by name.

use candle_core::{DType, Device, Result, Tensor};
use candle_nn::VarBuilder;
use serde_json::{Map, Value, json};
use shardable_models::dpt::Dpt;
use shardable_models::generation::LanguageModel;
use shardable_models::llama::{Cache, Llama};
use shardable_models::seq2seq::Seq2Seq;
use shardable_models::t5::T5;
use shardable_models::videomae::VideoMae;
use shardable_tests::for_each_golden;
use shardable_tests::golden::{Model, folder, load};

fn settings(name: &str) -> Map<String, Value> {
    shardable_models::config::read(folder(name)).unwrap()
}

/// Builds a reference model of zeros, with one setting changed.
fn build_with<M: Model>(name: &str, key: &str, value: Value) -> Result<M> {
    let mut settings = settings(name);
    settings.insert(key.into(), value);
    let dir = tempfile::tempdir()?;
    std::fs::write(
        dir.path().join("config.json"),
        Value::from(settings).to_string(),
    )?;
    M::build(dir.path(), VarBuilder::zeros(DType::F32, &Device::Cpu))
}

#[track_caller]
fn assert_refused<T>(result: Result<T>, cause: &str) {
    let message = result.err().expect("an error").to_string();
    assert!(message.contains(cause), "{message}");
}

fn ids(batch: usize, length: usize) -> Tensor {
    Tensor::ones((batch, length), DType::U32, &Device::Cpu).unwrap()
}

fn blames_the_config_for_a_size_of_zero<M: Model>(name: &str) {
    let keys = settings(name)
        .into_iter()
        .filter(|(_, value)| value.is_u64());
    let errors: Vec<_> = keys
        .filter_map(|(key, _)| build_with::<M>(name, &key, json!(0)).err())
        .collect();
    assert!(errors.len() >= 6);
    for error in errors {
        assert!(error.to_string().contains("config.json: "), "{error}");
    }
}
for_each_golden!(blames_the_config_for_a_size_of_zero);

#[test]
fn unsupported_settings_are_named() {
    let llama = |key, value| build_with::<Llama>("llama-tied", key, value);
    assert_refused(
        llama("hidden_size", json!("32")),
        "hidden_size: invalid type",
    );
    assert_refused(llama("model_type", json!("gemma2")), "gemma2");
    assert_refused(
        llama("num_key_value_heads", json!(3)),
        "multiple of `num_key_value_heads` (3)",
    );
    assert_refused(
        llama("rope_scaling", json!({"type": "dynamic"})),
        "\"dynamic\" is not supported",
    );
    assert_refused(
        llama("rope_scaling", json!({"type": "linear"})),
        "positive `factor`",
    );
    assert_refused(
        llama("layer_types", json!(["full_attention"])),
        "1 entries for 4 layers",
    );
    assert_refused(
        build_with::<T5>("t5-relu-tied", "feed_forward_proj", json!("x")),
        "feed_forward_proj",
    );
    assert_refused(
        build_with::<Dpt>("dpt", "is_hybrid", json!(true)),
        "`is_hybrid`",
    );
    assert_refused(
        build_with::<Dpt>("dpt", "backbone_out_indices", json!([0, 1, 2, 6])),
        "below 6",
    );
}

#[test]
fn settings_of_experts_that_cannot_be_honoured_are_named() {
    let mixture = |key, value| build_with::<Llama>("qwen3-moe", key, value);
    assert_refused(
        mixture("num_experts_per_tok", json!(7)),
        "(7) must be at most `num_experts` (6)",
    );
    assert_refused(
        mixture("num_local_experts", json!(4)),
        "`num_local_experts` is 4",
    );
    let model = mixture("output_router_logits", json!(true)).unwrap();
    model.prefill(&ids(1, 3), None).unwrap();
    assert_refused(
        model.loss(&ids(1, 3), None, &ids(1, 3)),
        "`output_router_logits`",
    );
}

#[test]
fn misshapen_inputs_are_explained() {
    let llama = load::<Llama>(&folder("llama-tied"), |loader| loader);
    let mut cache = Cache::default();
    assert_refused(llama.forward(&ids(1, 0), None, &mut cache), "no tokens");
    assert_refused(
        llama.forward(&ids(2, 3), Some(&ids(2, 4)), &mut cache),
        "attention mask",
    );
    llama.forward(&ids(2, 3), None, &mut cache).unwrap();
    assert_refused(
        llama.forward(&ids(1, 1), None, &mut cache),
        "use a new cache",
    );

    let t5 = load::<T5>(&folder("t5-relu-tied"), |loader| loader);
    assert_refused(t5.encode(&ids(1, 0), None), "no tokens");

    let zeros = |shape: &[usize]| Tensor::zeros(shape, DType::F32, &Device::Cpu).unwrap();
    let videomae = load::<VideoMae>(&folder("videomae"), |loader| loader);
    assert_refused(
        videomae.forward(&zeros(&[1, 3, 4, 24, 24])),
        "[4, 3, 24, 24]",
    );
    let dpt = load::<Dpt>(&folder("dpt"), |loader| loader);
    assert_refused(
        dpt.forward(&zeros(&[1, 3, 8, 64])),
        "smaller than one patch",
    );
}

#[test]
fn longrope_never_mixes_its_two_sets_of_frequencies() {
    let model = load::<Llama>(&folder("phi3-longrope"), |loader| loader);
    let mut cache = Cache::default();
    model.forward(&ids(1, 32), None, &mut cache).unwrap();
    assert_refused(
        model.forward(&ids(1, 1), None, &mut cache),
        "beyond 32 tokens",
    );

    let mut cache = Cache::default();
    model.forward(&ids(1, 33), None, &mut cache).unwrap();
    model.forward(&ids(1, 1), None, &mut cache).unwrap();
}
