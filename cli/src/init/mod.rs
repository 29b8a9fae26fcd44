//! The `init` command: adds what a crate needs to begin, and never replaces what it has.

mod workflow;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use cargo_metadata::{Metadata, Package};
use shardable_planner::MaxMemory;
use toml_edit::value;

use crate::cargo::manifest::Manifest;
use crate::cargo::runtime::Runtime;
use crate::cargo::{self, candle, folder_of, relative, shown};
use crate::terminal::printable;
use crate::write::{self, Edit};

/// Where the deployment looks for its model, unless it is told.
const MODEL: &str = "plans/model.json";

/// The arguments of `init`.
#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// Take shardable from this repository [default: the workspace's source, or this command's checkout]
    #[arg(long, value_name = "URL", conflicts_with = "path")]
    git: Option<String>,
    /// Take shardable from this folder, the `runtime` of a checkout
    #[arg(long, value_name = "FOLDER")]
    path: Option<PathBuf>,
    /// The deployment's checkpoint or model description [default: plans/model.json]
    #[arg(long)]
    model: Option<PathBuf>,
    /// The deployment's GPUs
    #[arg(long, value_name = "SIZES", default_value = "2x24GiB")]
    gpus: String,
    /// The package to set up
    #[arg(short, long, value_name = "NAME")]
    package: Option<String>,
    #[command(flatten)]
    manifest: clap_cargo::Manifest,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    args.gpus.parse::<MaxMemory>().context("in --gpus")?;
    let workspace = cargo::workspace(&args.manifest)?;
    let package = chosen(&workspace, args.package.as_deref())?;
    if !candle::check(&workspace, package)? && !candle::is_used_in(&workspace) {
        bail!("{}. Nothing was changed", candle::absent(package));
    }
    let (runtime, folder) = (runtime(&args, &workspace)?, folder_of(package));
    let mut manifest = Manifest::read(&package.manifest_path)?;

    let has_runtime = Runtime::is_used_by(package);
    if !has_runtime {
        runtime.add_to(&mut manifest, folder)?;
    }
    let has_deployment = [&package.metadata, &workspace.workspace_metadata]
        .iter()
        .any(|metadata| {
            metadata["shard-lint"]["plans"]
                .as_object()
                .is_some_and(|plans| !plans.is_empty())
        });
    let model = match &args.model {
        Some(model) => relative(&std::path::absolute(model)?, folder),
        None => MODEL.into(),
    };
    if !has_deployment {
        let deployment =
            manifest.table(&["package", "metadata", "shard-lint", "plans", "production"])?;
        deployment.insert("model", value(&model));
        deployment.insert("gpus", value(&args.gpus));
    }
    let (workflow, steps) = workflow::of(&workspace, package, &runtime)?;
    let has_workflow = workflow.symlink_metadata().is_ok();
    let mut edits: Vec<_> = manifest.edit().into_iter().collect();
    if !has_workflow {
        edits.push(Edit::new(workflow.clone(), None, Some(steps.into())));
    }
    write::all(&edits)?;

    report(has_runtime, "the shardable dependency", &manifest.path);
    report(has_deployment, "a deployment", &manifest.path);
    report(has_workflow, "a CI workflow", &workflow);
    eprintln!(
        "help: commit this, and run `cargo shard-lint --fix`, or `cargo shard-lint adopt` for a dependency"
    );
    if !has_deployment {
        eprintln!(
            "help: once {} holds your model's checkpoint or description, run `cargo shard-lint plan --update`",
            printable(&model)
        );
    }
    Ok(ExitCode::SUCCESS)
}

fn report(existed: bool, what: &str, path: &Path) {
    let verb = if existed { "Found" } else { "Added" };
    eprintln!(
        "{verb:>12} {what} in {}",
        printable(&shown(path).to_string_lossy())
    );
}

fn chosen<'w>(workspace: &'w Metadata, name: Option<&str>) -> anyhow::Result<&'w Package> {
    let members = workspace.workspace_packages();
    let found = match name {
        Some(name) => members
            .iter()
            .copied()
            .filter(|member| member.name == name)
            .collect(),
        None => workspace.workspace_default_packages(),
    };
    let [package] = found[..] else {
        let names: Vec<_> = members.iter().map(|member| member.name.as_str()).collect();
        bail!(
            "choose one of the workspace's packages with --package: {}",
            names.join(", ")
        );
    };
    Ok(package)
}

fn runtime(args: &Args, workspace: &Metadata) -> anyhow::Result<Runtime> {
    let asked = match &args.path {
        Some(folder) => Some(Runtime::at(folder)?),
        None => args.git.as_deref().map(Runtime::in_repository),
    };
    match (Runtime::of(workspace)?, asked) {
        (Some(present), Some(asked)) => {
            let root = workspace.workspace_root.as_std_path();
            let [one, other] =
                [&present, &asked].map(|runtime| runtime.seen_from(root).to_string());
            ensure!(
                one == other,
                "the workspace already takes shardable from `{one}`; leave out --git and --path to use that"
            );
            Ok(present)
        }
        (Some(runtime), None) | (None, Some(runtime)) => Ok(runtime),
        (None, None) => Runtime::beside_this_command(),
    }
}
