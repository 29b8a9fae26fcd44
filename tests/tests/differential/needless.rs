//! Tells why the lint rejects the models that do not fail.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use crate::{denied, text_of};

/// Prints how many of the named models each lint rejects. If `SHARDABLE_NEEDLESS` names a folder, each model is written
/// there under its findings, with `parts.rs` for what they all use.
pub fn report(source: &str, names: &[&str]) {
    let folder = std::env::var_os("SHARDABLE_NEEDLESS").map(PathBuf::from);
    let write = |name: &str, text: &str| {
        if let Some(folder) = &folder {
            fs::create_dir_all(folder).unwrap();
            fs::write(folder.join(name).with_extension("rs"), text).unwrap();
        }
    };
    let start_of = |name: &str| {
        let before = &source[..source.find(text_of(source, name)).unwrap()];
        before.rfind("#[derive").unwrap()
    };
    write("parts", &source[..start_of("Model0")]);
    let denied = denied(source);
    // For each lint, the models that it rejects, and those of them that no other lint does.
    let mut counts: BTreeMap<_, (usize, usize)> = BTreeMap::new();
    for name in names {
        // A model with no finding of its own is rejected for a part that it holds.
        let owner = denied.get(*name).or_else(|| denied.get("Global"));
        let findings = owner.map_or(&[][..], Vec::as_slice);
        let lints: BTreeSet<_> = findings.iter().map(|found| found.lint.name).collect();
        for lint in &lints {
            let (all, alone) = counts.entry(*lint).or_default();
            *all += 1;
            *alone += usize::from(lints.len() == 1);
        }
        let mut text = String::new();
        for found in findings {
            let code = &source[found.location.start..found.location.end];
            let comment = format!("[{}] at `{code}`\n  {}", found.lint.name, found.message);
            text.extend(comment.lines().map(|line| format!("// {line}\n")));
        }
        let model = source[start_of(name)..].split_inclusive("\n}\n").next();
        write(name, &(text + model.unwrap()));
    }
    for (lint, (all, alone)) in counts {
        println!("rejected needlessly by `{lint}`: {all}, of which {alone} by it alone");
    }
}
