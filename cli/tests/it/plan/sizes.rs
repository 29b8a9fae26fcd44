//! Weights are counted as the chosen engine will hold them.

use std::fs;

use serde_json::{Map, Value, json};
use tempfile::TempDir;

use super::sparse::sparse_checkpoint;
use super::{column, plan};

/// A name, a type, the bytes of an element, and a shape.
type Tensor = (&'static str, &'static str, u64, [u64; 2]);

/// The weights of each layer's matrix. That is 1 GiB in 8 bits.
const SHAPE: [u64; 2] = [32_768, 32_768];
const FP8: [Tensor; 2] = [
    ("weight", "F8_E4M3", 1, SHAPE),
    ("weight_scale_inv", "F32", 4, [256, 256]),
];

/// Eight layers of these tensors, after an embedding in bf16.
fn checkpoint(layer: &[Tensor], quantization: Value) -> TempDir {
    let (mut header, mut end) = (Map::new(), 0);
    let mut add = |name: String, &(_, dtype, bytes, shape): &Tensor| {
        let start = end;
        end += bytes * shape[0] * shape[1];
        header.insert(
            name,
            json!({"dtype": dtype, "shape": shape, "data_offsets": [start, end]}),
        );
    };
    add("embed_tokens.weight".into(), &("", "BF16", 2, [4096, 1024]));
    for index in 0..8 {
        layer
            .iter()
            .for_each(|it| add(format!("layers.{index}.mlp.up_proj.{}", it.0), it));
    }
    let (folder, header) = (TempDir::new().unwrap(), Value::Object(header).to_string());
    let path = folder.path().join("model.safetensors");
    fs::write(
        &path,
        [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat(),
    )
    .unwrap();
    let file = fs::File::options().write(true).open(path).unwrap();
    file.set_len(8 + header.len() as u64 + end).unwrap();
    let config = json!({"hidden_size": 1024, "intermediate_size": 1024, "quantization_config": quantization});
    fs::write(folder.path().join("config.json"), config.to_string()).unwrap();
    folder
}

/// The whole GiB of weights that are counted, by the error on a GPU that is far too small.
fn gibibytes(folder: &TempDir, options: &str) -> u64 {
    let outcome = plan(folder, &format!(". --gpus 1MiB --length 1 {options}"));
    let (before, _) = outcome
        .stderr
        .split_once(" GiB of weights, and inference")
        .expect(&outcome.stderr);
    before.rsplit_once('(').unwrap().1.parse::<f64>().unwrap() as u64
}

#[test]
fn fp8_is_expanded_by_our_loader_and_kept_by_vllm() {
    let model = checkpoint(&FP8, json!({"quant_method": "fp8"}));
    for (options, expected) in [
        ("--format text", 16),
        ("--dtype f32", 32),
        ("--format vllm", 8),
        ("--format vllm --dtype bf16", 8),
    ] {
        assert_eq!(gibibytes(&model, options), expected, "{options}");
    }
    plan(&model, ". --gpus 2x6GiB").assert_fails(
        1,
        "Loader expands 8.00 GiB of quantized weights to 16.00 GiB",
    );
    plan(&model, ". --gpus 2x6GiB --keep-quantized").assert_fails(2, "--format transformers");
    assert_eq!(
        gibibytes(&checkpoint(&FP8[..1], Value::Null), "--format vllm"),
        16
    );
}

#[test]
fn vllm_keeps_packed_what_our_loader_refuses() {
    let compressed = |bits| {
        let groups = json!({"a": {"weights": {"num_bits": bits}}});
        json!({"quant_method": "compressed-tensors", "config_groups": groups})
    };
    for (tensor, quantization, packed) in [
        (
            ("weight_packed", "I32", 4, [32_768, 4096]),
            compressed(4),
            4,
        ),
        (
            ("weight_packed", "I32", 4, [32_768, 8192]),
            compressed(8),
            8,
        ),
        (
            ("weight_packed", "U8", 1, [32_768, 16_384]),
            compressed(4),
            4,
        ),
        (("weight", "I8", 1, SHAPE), compressed(8), 8),
        (
            ("down_blocks", "U8", 1, [32_768, 16_384]),
            json!({"quant_method": "mxfp4"}),
            4,
        ),
    ] {
        let model = checkpoint(&[tensor], quantization);
        assert_eq!(gibibytes(&model, "--format vllm"), packed, "{tensor:?}");
        plan(&model, ". --gpus 24GiB").assert_fails(0, "Loader would refuse this format");
    }
}

#[test]
fn vllm_holds_a_model_of_f32_in_16_bits() {
    let model = checkpoint(&[("weight", "F32", 4, SHAPE)], Value::Null);
    assert_eq!(gibibytes(&model, "--format vllm"), 16);
    assert_eq!(gibibytes(&model, "--format text"), 32);
}

#[test]
fn gptq_is_counted_as_our_loader_repacks_it_and_awq_is_said_to_be_refused() {
    let model = sparse_checkpoint("llama-3.1-8b-gptq-int4");
    let total = |dtype| {
        let outcome = plan(&model, &format!(". --gpus 1TB --format json{dtype}"));
        assert!(!outcome.stderr.contains("refuse"));
        column(&outcome.json(), "weights")[0]
    };
    // The embedding, the head and 65 norms. Each layer has 4.5 bits a weight, and the order of each matrix's columns.
    let floats = (2 * 128_256 + 65) * 4096;
    let layers = 32 * (218_103_808 / 32 * 18 + 4 * (6 * 4096 + 14_336));
    assert_eq!(total(""), 2 * floats + layers);
    assert_eq!(total(" --dtype f32"), 4 * floats + layers);

    let awq = checkpoint(
        &[("qweight", "I32", 4, [32_768, 4096])],
        json!({"quant_method": "awq", "bits": 4}),
    );
    plan(&awq, ". --gpus 24GiB").assert_fails(0, "`quant_method: \"awq\"`");
    assert!(
        !plan(&awq, ". --gpus 24GiB --format vllm")
            .stderr
            .contains("refuse")
    );
}
