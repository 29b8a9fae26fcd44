//! The `init` command: adds what a crate needs to begin, and never replaces what it has.

mod workflow;

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use cargo_metadata::{Metadata, Package};
use shardable_planner::MaxMemory;
use toml_edit::value;

use crate::cargo::manifest::Manifest;
use crate::cargo::runtime::{self, Runtime};
use crate::cargo::{self, candle, features, folder_of};
use crate::paths::{relative, shown};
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
    #[command(flatten)]
    under: features::Under,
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

    let present = features::dependency(package, runtime::NAME);
    let asked = args.under.feature.as_deref();
    ensure!(
        asked.is_none() || present.is_none_or(|present| present.optional),
        "`{}` has shardable in every build; remove it from Cargo.toml, or give it `optional = true`, \
         and run this again",
        package.name
    );
    let with_candle = runtime::features_with_candle(package, &manifest, None);
    let under = runtime.add_to(package, &mut manifest, folder, asked, None)?;
    let has_changed = manifest.edit().is_some();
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
    let mut needed = under.map_or_else(|| features::of_runtime(package), |under| vec![under]);
    needed.extend(with_candle.into_iter().flatten());
    let workflow = workflow::path(&workspace);
    let steps = (workflow.symlink_metadata().is_err())
        .then(|| workflow::text(&workspace, package, &runtime.seen_from(folder), &needed));
    let mut edits: Vec<_> = manifest.edit().into_iter().collect();
    if let Some(Ok(steps)) = &steps {
        edits.push(Edit::new(
            workflow.clone(),
            None,
            Some(steps.clone().into()),
        ));
    }
    write::all(&edits)?;

    let dependency = under.map_or("the shardable dependency".into(), |under| {
        format!("the shardable dependency, under the feature `{under}`,")
    });
    report(!has_changed, &dependency, &manifest.path);
    report(has_deployment, "a deployment", &manifest.path);
    match steps {
        Some(Err(missing)) => eprintln!(
            "warning: no CI workflow was written, since {missing}, and run `cargo shard-lint init` again"
        ),
        steps => report(steps.is_none(), "a CI workflow", &workflow),
    }
    eprintln!(
        "help: commit this, and run `cargo shard-lint --fix`, or `cargo shard-lint adopt` for a dependency"
    );
    if !has_deployment {
        eprintln!(
            "help: the deployment's `model` is {}. Once that names a checkpoint, a Hub id, or a description that \
             `described-by` prints, run `cargo shard-lint plan --update`",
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
            let [one, other] = [&present, &asked].map(|runtime| {
                let mut keys = runtime.seen_from(root);
                let is_elsewhere = keys.contains_key("path") || keys.contains_key("git");
                keys.retain(|key, _| key != "version" || !is_elsewhere);
                keys.fmt();
                keys.to_string()
            });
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
