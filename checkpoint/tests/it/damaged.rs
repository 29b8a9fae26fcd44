//! Files that cannot be used.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::*;

#[test]
fn a_damaged_file_is_named_with_the_cause() {
    let sound = shard(&[("a", b"1234")]);
    let entry = |dtype: &str, shape: &str, offsets: &str| {
        format!(r#""a": {{"dtype": "{dtype}", "shape": {shape}, "data_offsets": {offsets}}}"#)
    };
    let with = |entries: String| file(&format!("{{{entries}}}"), b"1234");
    let twice = format!(
        "{},{}",
        entry("U8", "[2]", "[0, 2]"),
        entry("U8", "[2]", "[2, 4]")
    );
    for (bytes, cause) in [
        (Vec::new(), "truncated"),
        (sound[..20].to_vec(), "truncated"),
        (sound[..sound.len() - 1].to_vec(), "truncated"),
        ([&sound[..], b"x"].concat(), "1 bytes follow"),
        (
            b"version https://git-lfs.github.com/spec/v1\noid sha256:0\n".into(),
            "Git LFS pointer",
        ),
        (
            [&u64::MAX.to_le_bytes()[..], b"{}"].concat(),
            "oversized header",
        ),
        (b"<!DOCTYPE html><html>".into(), "a web page"),
        (b"GGUF\x03\0\0\0\0\0".into(), "a GGUF file"),
        (file("[]", b""), "damaged header"),
        (
            with(entry("F32", "[2]", "[0, 4]")),
            "`a` has shape [2] and type F32",
        ),
        (
            with(entry("U8", "[4294967296, 4294967296]", "[0, 4]")),
            "do not fill",
        ),
        (with(entry("U8", "[2]", "[2, 4]")), "`a` starts at offset 2"),
        (
            with(entry("Q9", "[4]", "[0, 4]")),
            "`a`: unknown variant `Q9`",
        ),
        (with(twice), "`a` is listed twice"),
    ] {
        assert_refused(
            folder(&[("model.safetensors", bytes)]),
            &["model.safetensors: ", cause],
        );
    }
}

#[test]
fn a_damaged_index_or_config_is_named_with_the_cause() {
    for (name, text, cause) in [
        (INDEX, "{}", "no `weight_map`"),
        (INDEX, "[1]", "no `weight_map`"),
        (INDEX, r#"{"weight_map": {}}"#, "lists no tensors"),
        (INDEX, r#"{"weight_map": {"a": 1}}"#, "expected a file name"),
        ("config.json", "{\n\"a\": }", "line 2"),
        ("config.json", "", "empty"),
        ("config.json", "3", "expected a JSON object"),
    ] {
        let dir = folder(&[("x.safetensors", shard(&[])), (name, text.into())]);
        assert_refused(dir, &[name, cause]);
    }
}

proptest! {
    #![proptest_config(Config {
        cases: 300, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default()
    })]

    #[test]
    fn a_header_is_accepted_only_if_the_safetensors_crate_accepts_it(
        at in 0..110usize,
        byte in prop::sample::select(&b"0123459-,[]{}\" \0\xff"[..]),
    ) {
        let mut bytes = shard(&[("a", b"12"), ("b", b"345")]);
        bytes[at] = byte;
        let ours = Checkpoint::open(folder(&[("model.safetensors", bytes.clone())]));
        prop_assert_eq!(ours.is_ok(), safetensors::SafeTensors::deserialize(&bytes).is_ok());
    }

    #[test]
    fn no_name_in_an_index_leads_out_of_the_folder(
        parts in prop::collection::vec(prop::sample::select(&["..", ".", "/", "\\", "in", "x"][..]), 0..7),
    ) {
        let dir = folder(&[
            ("x", shard(&[("a", b"outside")])),
            ("in/x", shard(&[("a", b"inside")])),
            ("in/model.safetensors.index.json", index(json!({"a": parts.concat()}))),
        ]);
        let inner = dir.path().join("in");
        match Checkpoint::open(&inner) {
            Ok(_) => prop_assert_eq!(contents(inner), "a=inside"),
            Err(error) => prop_assert!(error.path().starts_with(inner)),
        }
    }
}
