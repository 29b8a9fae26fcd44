//! `infer` on all of candle-transformers.

use std::process::Command;
use std::sync::LazyLock;

use serde_json::Value;

static INFERRED: LazyLock<Value> = LazyLock::new(|| {
    let mut command = Command::new(env!("CARGO_BIN_EXE_cargo-shard-lint"));
    let output = command
        .args(["infer", ".", "--format", "json"])
        .current_dir(crate::corpus_path::sources())
        .output()
        .unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    serde_json::from_slice(&output.stdout).unwrap()
});

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[test]
fn verdicts_agree_with_every_label() {
    let labels = include_str!("../../../tests/data/corpus/labels.tsv")
        .lines()
        .skip(1);
    let mut compared = 0;
    for label in labels {
        let [file, name, label, ..] = label.split('\t').collect::<Vec<_>>()[..] else {
            panic!("{label}")
        };
        let expected = match label {
            "joined" => ("no_split", true),
            "container-join" => ("split", true),
            "chain" => ("split", false),
            _ => continue,
        };
        let found = list(&INFERRED["structs"])
            .iter()
            .find(|found| found["file"] == format!("models/{file}") && found["name"] == name)
            .unwrap();
        assert_eq!(
            (text(&found["verdict"]), !list(&found["joins"]).is_empty()),
            expected,
            "{file}: {name}"
        );
        compared += 1;
    }
    assert!(compared > 50);
}

#[test]
fn the_experts_are_those_of_the_mixtures() {
    let mut found = Vec::new();
    for ty in list(&INFERRED["structs"]) {
        let fields = ty["experts"].as_array().into_iter().flatten();
        found.extend(fields.map(|field| format!("{} {}", text(&ty["file"]), text(field))));
    }
    found.sort();
    let fused = [
        "down_experts",
        "down_w",
        "gate_experts",
        "gate_up_w",
        "up_experts",
    ];
    let listed = [
        "deepseek2",
        "mixtral",
        "quantized_llama",
        "qwen2_moe",
        "qwen3_moe",
    ];
    let expected = [
        fused.map(|field| format!("fused_moe.rs {field}")),
        listed.map(|file| format!("models/{file}.rs experts")),
    ];
    assert_eq!(found, expected.concat());
}

#[test]
fn every_file_is_analysed_and_the_inferred_sets_are_as_reviewed() {
    assert_eq!(list(&INFERRED["errors"]), [Value::Null; 0]);
    let mut lines = Vec::new();
    for root in list(&INFERRED["roots"]) {
        let whole: Vec<_> = list(&root["no_split_modules"]).iter().map(text).collect();
        lines.push(format!(
            "{} {}: [{}]",
            text(&root["file"]),
            text(&root["name"]),
            whole.join(", ")
        ));
        let bridge = |bridge: &Value| {
            format!(
                "    bridge {}::{} line {}, {}",
                text(&bridge["struct"]),
                text(&bridge["method"]),
                bridge["line"],
                text(&bridge["kind"])
            )
        };
        lines.extend(list(&root["bridges"]).iter().map(bridge));
    }
    lines.push(format!(
        "\n{} constructs treated as unknown",
        list(&INFERRED["unknown"]).len()
    ));
    lines.extend(list(&INFERRED["unknown"]).iter().map(|unknown| {
        format!(
            "{}:{} {}",
            text(&unknown["file"]),
            unknown["line"],
            text(&unknown["name"])
        )
    }));
    crate::lint::snapshot("corpus", &lines.join("\n"));
}
