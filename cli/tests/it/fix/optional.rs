//! Edits under `cfg_attr`, and the lint of their conditions.

use shardable_analyzer::{FixOptions, Project};

use super::text::MODEL;
use super::{clean, fix_with, fixtures};
use crate::sandbox::assert_has;

const GPUS: &str = "feature = \"gpus\"";

fn under_gpus() -> FixOptions {
    FixOptions::default().under_feature(Some("gpus".into()))
}

#[test]
fn every_attribute_is_under_the_feature_and_nothing_is_imported() {
    let text = MODEL.replace("    bias:", "    started: std::time::Instant,\n    bias:");
    let fixed = fix_with(&[("lib.rs", &text)], under_gpus());
    assert_eq!((fixed.notes, fixed.lints), (vec![], vec![]));
    let ours = fixed.texts[0].lines().filter(|line| line.contains("shard"));
    assert_eq!(
        Vec::from_iter(ours.map(str::trim)),
        [
            "derive(shardable::Shardable)",
            "shard(split)",
            "shard(skip)",
            "shardable::shardable"
        ]
        .map(|attribute| format!("#[cfg_attr({GPUS}, {attribute})]"))
    );
}

#[test]
fn the_condition_of_the_nearest_derive_is_followed() {
    let head = |condition: &str| {
        format!(
            "#[cfg_attr({condition}, derive(shardable::Shardable))]\nstruct Head(candle_nn::Linear);\n"
        )
    };
    let either = "any(feature = \"a\", not(windows))";
    let root = format!("mod own;\nmod bare;\n{}", head(GPUS));
    let own = format!("{MODEL}{}", head(either));
    let files = [("lib.rs", &*root), ("own.rs", &own), ("bare.rs", MODEL)];
    let fixed = fix_with(&files, FixOptions::default());
    assert_eq!(fixed.lints, [""; 0]);
    for (text, condition) in fixed.texts[1..].iter().zip([either, GPUS]) {
        assert_has(
            text,
            &[&format!(
                "#[cfg_attr({condition}, shardable::shardable)]\nimpl Model"
            )],
        );
    }
    // A type that is always `Shardable` needs its children to be so too.
    let mixed = format!(
        "{MODEL}{}#[derive(shardable::Shardable)]\nstruct Outer(Model);\n",
        head("test")
    );
    assert_has(&clean(&mixed), &["#[derive(Debug, Shardable)]"]);
}

#[test]
fn a_wrong_word_is_removed_from_inside_cfg_attr() {
    let derive = "derive(shardable::Shardable)";
    let head = |attributes: String| format!("{attributes}\nstruct Head(candle_nn::Linear);\n");
    for stale in [
        format!("#[cfg_attr({GPUS}, {derive}, shard(residual))]"),
        format!("#[cfg_attr({GPUS}, shard(residual, attention), {derive})]"),
        format!("#[cfg_attr({GPUS}, {derive})]\n#[cfg_attr({GPUS}, shard(residual),)]"),
    ] {
        assert_eq!(
            clean(&head(stale)),
            head(format!("#[cfg_attr({GPUS}, {derive})]"))
        );
    }
}

#[test]
fn a_bridge_that_needs_the_runtime_keeps_its_type_whole() {
    let text = format!(
        "{MODEL}fn project(layer: &Linear, x: &Tensor) -> Result<Tensor> {{ layer.forward(x) }}\n"
    );
    let text = text.replace("layer.forward(&größe)", "project(layer, &größe)");
    assert_has(&clean(&text), &["shardable::device_of("]);
    let fixed = fix_with(&[("lib.rs", &text)], under_gpus());
    assert!(!fixed.texts[0].contains("device_of"));
    assert_has(
        &fixed.notes.concat(),
        &["`Model` stays whole", "which is optional here"],
    );
}

#[test]
fn models_lint_under_a_feature_as_they_do_without() {
    let names = [
        "decoder.rs",
        "packed.rs",
        "parts.rs",
        "serving.rs",
        "unet.rs",
    ];
    let texts = names.map(|name| std::fs::read_to_string(fixtures("before").join(name)).unwrap());
    let root = names
        .map(|name| format!("mod {};", name.trim_end_matches(".rs")))
        .concat();
    let mut files = vec![("mod.rs", &*root)];
    files.extend(names.into_iter().zip(texts.iter().map(String::as_str)));
    assert_eq!(fix_with(&files, under_gpus()).lints, [""; 0]);
}

#[test]
fn a_derive_and_an_attribute_under_different_conditions_are_reported() {
    // A, B and C stand for features.
    let reported = |on_type: &str, on_field: &str, on_impl: &str| {
        let text = format!(
            "{on_type} struct Model {{ layers: Vec<Linear>, {on_field} width: usize }}
            {on_impl} impl Model {{ fn run(&self, x: &Tensor) -> Result<Tensor> {{ self.layers[0].forward(x) }} }}"
        );
        let text = ["A", "B", "C"].iter().fold(text, |text, name| {
            text.replace(name, &format!("feature = {name:?}"))
        });
        let findings = Project::new()
            .text("lib.rs", &text)
            .file("lib.rs")
            .lint()
            .findings;
        assert!(
            findings
                .iter()
                .all(|it| it.lint.name == "mismatched_features")
        );
        findings.len()
    };
    let under =
        |condition: &str| format!("#[cfg_attr({condition}, derive(Shardable), shard(split))]");
    let (under_a, routed) = (under("A"), "#[cfg_attr(A, shardable)]");
    for (on_type, on_field, on_impl, count) in [
        (&*under_a, "#[cfg_attr(A, shard(skip))]", routed, 0),
        (&under_a, "#[cfg_attr(B, shard(skip))]", routed, 1),
        (&under_a, "#[shard(skip)]", routed, 1),
        (&under_a, "", "#[cfg_attr(B, shardable::shardable)]", 1),
        (&under_a, "", "#[shardable]", 1),
        (&under_a, "", "#[cfg(A)] #[shardable]", 0),
        (&under_a, "", "#[cfg_attr(A, cfg_attr(B, shardable))]", 1),
        ("#[derive(Shardable)] #[shard(split)]", "", routed, 1),
        (
            "#[derive(Shardable)] #[cfg_attr(A, shard(split))]",
            "",
            "#[shardable]",
            1,
        ),
        (
            &under("any(A, B)"),
            "",
            "#[cfg_attr(any(B,A), shardable)]",
            0,
        ),
        (
            &under("any(A, B)"),
            "",
            "#[cfg_attr(all(A, B), shardable)]",
            1,
        ),
        (
            &(under("A") + &under("C")),
            "",
            "#[cfg_attr(any(A, C), shardable)]",
            0,
        ),
    ] {
        assert_eq!(
            reported(on_type, on_field, on_impl),
            count,
            "{on_type} {on_field} {on_impl}"
        );
    }
}
