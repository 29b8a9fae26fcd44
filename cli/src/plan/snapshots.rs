//! `plan --check` and `plan --update`: the deployments in Cargo.toml against `snapshots/`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use serde_json::Value;
use shardable_checkpoint::{read_text, write_atomic};
use similar::TextDiff;

use super::is_no_fit;
use super::request::Request;
use crate::lint::print;
use crate::terminal;

/// The deployments, by the path of their snapshots.
type Deployments = BTreeMap<PathBuf, (String, Request)>;

pub fn run(manifest: Option<&Path>, update: bool) -> Result<ExitCode> {
    let (root, deployments) = deployments(manifest)?;
    // Everything is planned before anything is written, so a bad entry changes no file.
    let mut answers = Vec::new();
    for (path, (name, request)) in &deployments {
        match request.answer() {
            Err(error) if !is_no_fit(&error) => {
                return Err(error.context(format!("deployment `{name}`")));
            }
            answer => answers.push((path, name, answer)),
        }
    }
    let (mut unfit, mut stale) = (0, 0);
    for (path, name, answer) in answers {
        let new = match answer {
            Ok(answer) => answer.output,
            Err(error) => {
                terminal::report(&error.context(format!("deployment `{name}`")));
                unfit += 1;
                continue;
            }
        };
        // Git may have checked the snapshot out with Windows line endings.
        let old = path.exists().then(|| read_text(path)).transpose()?;
        let old = old.map(|text| text.replace("\r\n", "\n"));
        let shown = path
            .strip_prefix(&root)
            .unwrap_or(path)
            .display()
            .to_string();
        if old.as_ref() == Some(&new) {
            print(&format!("unchanged  {shown}\n"))?;
        } else if update {
            write_atomic(path, &new)?;
            print(&format!(
                "{:<10} {shown}\n",
                if old.is_some() { "updated" } else { "created" }
            ))?;
        } else {
            stale += 1;
            print(&format!(
                "{:<10} {shown}\n",
                if old.is_some() { "changed" } else { "missing" }
            ))?;
            let diff = TextDiff::from_lines(old.as_deref().unwrap_or(""), &new);
            print(
                &diff
                    .unified_diff()
                    .header(&shown, "today's plan")
                    .to_string(),
            )?;
        }
    }
    warn_of_orphans(&deployments);
    if stale > 0 {
        eprintln!(
            "error: {stale} of {} plans differ from their snapshots; \
             accept the change with `cargo shard-lint plan --update`",
            deployments.len()
        );
    }
    Ok(ExitCode::from(u8::from(stale + unfit > 0)))
}

/// The workspace's root, and the deployments of the workspace and of each of its packages.
fn deployments(manifest: Option<&Path>) -> Result<(PathBuf, Deployments)> {
    let mut command = cargo_metadata::MetadataCommand::new();
    if let Some(manifest) = manifest {
        command.manifest_path(manifest);
    }
    let metadata = command.no_deps().exec().context("cannot read Cargo.toml")?;
    let root = metadata.workspace_root.as_std_path();
    let mut found = Deployments::new();
    collect(
        &mut found,
        &root.join("Cargo.toml"),
        &metadata.workspace_metadata,
    )?;
    for package in metadata.workspace_packages() {
        collect(
            &mut found,
            package.manifest_path.as_std_path(),
            &package.metadata,
        )?;
    }
    if found.is_empty() {
        bail!(
            "no deployments are listed; add one to Cargo.toml:\n\n  \
             [package.metadata.shard-lint.plans.production]\n  \
             model = \"path/to/checkpoint\"\n  \
             gpus = \"4x24GiB\""
        );
    }
    Ok((root.to_owned(), found))
}

fn collect(found: &mut Deployments, manifest: &Path, metadata: &Value) -> Result<()> {
    let (folder, file) = (manifest.parent().unwrap_or(manifest), manifest.display());
    let plans = match &metadata["shard-lint"]["plans"] {
        Value::Null => return Ok(()),
        Value::Object(plans) => plans,
        _ => bail!("{file}: write each deployment as [package.metadata.shard-lint.plans.NAME]"),
    };
    for (name, table) in plans {
        let plain = |c: char| c.is_alphanumeric() || "-_.".contains(c);
        if name.is_empty() || !name.chars().all(plain) {
            bail!("{file}: `{name}` names a file, so it may have only letters, digits, -, _ and .");
        }
        let mut request: Request = serde_json::from_value(table.clone())
            .with_context(|| format!("{file}: deployment `{name}`"))?;
        request.rebase(folder);
        let snapshot = format!("snapshots/{name}.plan.{}", request.extension());
        if found
            .insert(folder.join(snapshot), (name.clone(), request))
            .is_some()
        {
            bail!("{file}: the package and the workspace both list a deployment `{name}`");
        }
    }
    Ok(())
}

/// Such a file is not removed: a program may still replay it.
fn warn_of_orphans(deployments: &Deployments) {
    let mut folders: Vec<&Path> = deployments
        .keys()
        .filter_map(|path| path.parent())
        .collect();
    folders.dedup();
    let entries = folders
        .into_iter()
        .flat_map(|folder| folder.read_dir().into_iter().flatten());
    let mut files: Vec<PathBuf> = entries.flatten().map(|entry| entry.path()).collect();
    files.sort();
    for file in files {
        let is_plan = file
            .with_extension("")
            .extension()
            .is_some_and(|inner| inner == "plan");
        if is_plan && !deployments.contains_key(&file) {
            eprintln!("warning: {} belongs to no deployment", file.display());
        }
    }
}
