//! `plan --check` and `plan --update`: the deployments in Cargo.toml against `snapshots/`.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, Result, bail};
use serde_json::Value;
use shardable_checkpoint::{read_text, write_atomic};
use shardable_planner::Description;
use similar::TextDiff;

use super::described::Fresh;
use super::is_no_fit;
use super::notes::Notes;
use super::request::Request;
use crate::terminal;
use crate::terminal::print;

/// The deployments, by the path of their snapshots.
type Deployments = BTreeMap<PathBuf, (String, Request)>;

pub fn run(manifest: Option<&Path>, update: bool) -> Result<ExitCode> {
    let (root, deployments) = deployments(manifest)?;
    // Everything is planned before anything is written, so a bad entry changes no file.
    let mut fresh = Fresh::default();
    for (name, request) in deployments.values() {
        fresh
            .add(request)
            .with_context(|| format!("deployment `{name}`"))?;
    }
    let mut answers = Vec::new();
    for (path, (name, request)) in &deployments {
        let description = fresh.of(request);
        if description.is_none() && !request.descriptions().is_empty() {
            if let Some(absent) = request.descriptions().iter().find(|path| !path.exists()) {
                bail!(
                    "deployment `{name}`: {} does not exist; set `model` to a checkpoint or a Hub id, or name the \
                     program that prints the description in `described-by`",
                    absent.display()
                );
            }
            eprintln!(
                "note: deployment `{name}` is checked against its stored description, and not against the model's \
                 code; name the program that prints the description in `described-by`"
            );
        }
        match request.answer(description, &mut Notes::default()) {
            Err(error) if !is_no_fit(&error) => {
                return Err(error.context(format!("deployment `{name}`")));
            }
            answer => answers.push((path, name, answer)),
        }
    }
    let review = Review { root, update };
    let (mut unfit, mut stale, mut outdated) = (0, 0, 0);
    for (path, description) in fresh.files() {
        let is_same = |old: &str| Description::from_json(old).is_ok_and(|old| old == *description);
        outdated +=
            usize::from(review.is_stale(path, &description.to_json(), "description", is_same)?);
    }
    for (path, name, answer) in answers {
        match answer {
            Ok(output) => {
                stale += usize::from(
                    review.is_stale(path, &output, "plan", |old| says_the_same(old, &output))?,
                );
            }
            Err(error) => {
                terminal::report(&error.context(format!("deployment `{name}`")));
                unfit += 1;
            }
        }
    }
    warn_of_orphans(&deployments);
    const ACCEPT: &str = "accept the change with `cargo shard-lint plan --update`";
    if outdated > 0 {
        eprintln!(
            "error: the stored description of a model is not what its program prints; {ACCEPT}"
        );
    }
    if stale > 0 {
        let all = deployments.len();
        eprintln!("error: {stale} of {all} plans differ from their snapshots; {ACCEPT}");
    }
    Ok(ExitCode::from(u8::from(outdated + stale + unfit > 0)))
}

/// A formatter may have rewritten a JSON snapshot.
fn says_the_same(old: &str, new: &str) -> bool {
    let json = |text| serde_json::from_str::<Value>(text).ok();
    old == new || json(new).is_some_and(|new| Some(new) == json(old))
}

struct Review {
    root: PathBuf,
    update: bool,
}

impl Review {
    /// Compares a stored file with today's text, or replaces it, and says so.
    fn is_stale(
        &self,
        path: &Path,
        new: &str,
        kind: &str,
        is_same: impl Fn(&str) -> bool,
    ) -> Result<bool> {
        /// A description has several lines for each tensor.
        const MOST_LINES: usize = 200;
        // Git may have checked the file out with Windows line endings.
        let old = path.exists().then(|| read_text(path)).transpose()?;
        let old = old.map(|text| text.replace("\r\n", "\n"));
        let shown = path
            .strip_prefix(&self.root)
            .unwrap_or(path)
            .display()
            .to_string();
        let is_same = old.as_deref().is_some_and(is_same);
        let state = match (self.update, &old) {
            _ if is_same => "unchanged",
            (true, Some(_)) => "updated",
            (true, None) => "created",
            (false, Some(_)) => "changed",
            (false, None) => "missing",
        };
        if self.update && !is_same {
            write_atomic(path, new)?;
        }
        print(&format!("{state:<10} {shown}\n"))?;
        if self.update || is_same {
            return Ok(false);
        }
        let diff = TextDiff::from_lines(old.as_deref().unwrap_or(""), new);
        let diff = diff
            .unified_diff()
            .header(&shown, &format!("today's {kind}"))
            .to_string();
        match diff
            .lines()
            .count()
            .checked_sub(MOST_LINES)
            .filter(|_| kind == "description")
        {
            Some(more @ 1..) => {
                let start: String = diff.split_inclusive('\n').take(MOST_LINES).collect();
                print(&format!("{start}and {more} more lines\n"))?;
            }
            _ => print(&diff)?,
        }
        Ok(true)
    }
}

/// The workspace's root, and the deployments of the workspace and of each of its packages.
fn deployments(manifest: Option<&Path>) -> Result<(PathBuf, Deployments)> {
    let metadata = crate::cargo::metadata(manifest).context("cannot read Cargo.toml")?;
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

/// Warns of each snapshot that belongs to no deployment. It is not removed, since a program may still replay it.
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
