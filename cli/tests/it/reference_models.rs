//! What the analysis finds in the reference models once an attribute or a bridge is taken out.

use std::path::{Path, PathBuf};

use shardable_analyzer::Project;

fn source(file: &str) -> PathBuf {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    workspace.join("models/src").join(file)
}

fn read(file: &str) -> String {
    std::fs::read_to_string(source(file)).unwrap()
}

fn models() -> Project {
    Project::new().file(source("lib.rs"))
}

/// The lint, the message and the help of the only finding, with `text` removed from `file`.
fn finding_without(file: &str, text: &str) -> (&'static str, String, String) {
    assert_eq!(read(file).matches(text).count(), 1);
    let analysis = models()
        .text(source(file), read(file).replace(text, ""))
        .lint();
    let findings = analysis.findings.into_iter();
    let mut findings: Vec<_> = findings
        .map(|found| (found.lint.name, found.message, found.help))
        .collect();
    assert_eq!(findings.len(), 1, "{findings:#?}");
    findings.remove(0)
}

#[test]
fn videomae_without_a_declaration_is_told_which_to_write() {
    let (lint, message, help) = finding_without("vit.rs", "#[shard(residual)]");
    assert_eq!(lint, "missing_declaration");
    assert!(message.contains("`VitLayer`"), "{message}");
    assert!(help.contains("#[shard(residual)]"), "{help}");
}

#[test]
fn dpt_without_its_bridge_has_the_fusion_join_found() {
    let (lint, message, _) = finding_without("dpt/neck.rs", ".to_device(refined.device())?");
    assert_eq!(lint, "unbridged_join");
    assert!(message.contains("`FusionLayer`"), "{message}");
}

#[test]
fn the_list_of_pegasus_x_is_inferred_with_no_declarations() {
    let files = ["pegasus_x/mod.rs", "pegasus_x/layers.rs", "layers/norm.rs"];
    let bare = files.into_iter().fold(models(), |project, file| {
        let text = read(file);
        let lines: Vec<_> = text
            .lines()
            .filter(|line| !line.starts_with("#[shard"))
            .collect();
        project.text(source(file), lines.join("\n"))
    });
    let analysis = bare.infer();
    let name = |ty: &usize| analysis.types[*ty].name.as_str();
    let root = analysis
        .roots
        .iter()
        .find(|root| name(&root.ty) == "PegasusX")
        .unwrap();
    let mut inferred: Vec<_> = root.no_split_modules.iter().map(name).collect();
    inferred.sort_unstable();
    assert_eq!(inferred, ["DecoderLayer", "EncoderLayer", "LayerNorm"]);
}
