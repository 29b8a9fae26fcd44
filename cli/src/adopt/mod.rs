//! The `adopt` command: makes the models of a dependency placeable, in a copy that the workspace patches in.

mod newer;
mod origin;
mod patch;
mod proposal;
mod record;
mod resolve;
mod standalone;
mod update;
mod upstream;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Context, bail, ensure};
use cargo_metadata::{Metadata, Package};

use self::proposal::Proposal;
use self::record::Record;
use crate::cargo::copies::{copy_of, has_copy};
use crate::cargo::{self, candle, folder_of};
use crate::fix::{self, vcs};
use crate::paths::shown;
use crate::terminal::print;
use crate::terminal::printable;
use crate::write;

/// The arguments of `adopt`.
#[derive(clap::Args)]
#[group(skip)]
pub struct Args {
    /// A dependency from a registry or from git, as NAME or NAME@VERSION
    dependency: String,
    /// Print the edits to the manifests and to the dependency's files, and write nothing
    #[arg(long)]
    diff: bool,
    #[command(flatten)]
    choices: fix::Choices,
    #[command(flatten)]
    allow: vcs::Allow,
    #[command(flatten)]
    manifest: clap_cargo::Manifest,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let workspace = cargo::workspace(&args.manifest)?;
    let (graph, package) = resolve::find(&workspace, &args.dependency)
        .inspect_err(|_| patch::explain_forwarded_features(&workspace))?;
    let (name, copy) = (&package.name, copy_of(&workspace, &package.name));
    ensure!(
        !candle::is_framework(name) && *name != "shardable",
        "`{name}` needs no adopting, since shardable knows its types; \
         name a crate of models, such as candle-transformers"
    );
    ensure!(
        candle::check(&graph, &package)?,
        "`{name}` {} does not depend on candle, so it has no model to adopt",
        package.version
    );
    let feature = (args.choices.under.feature.as_deref())
        .or_else(|| patch::followed_feature(&workspace, name));
    let options = args
        .choices
        .options()
        .under_feature(feature.map(Into::into));
    let apart = &Record::apart(&copy, args.choices.apart())?;
    let proposal = match &package.source {
        Some(source) => {
            // A large crate takes long to fix, so a tree that would be refused afterwards is refused first.
            if !args.diff {
                let manifest = workspace.workspace_root.join("Cargo.toml");
                vcs::check(&args.allow, std::iter::once(manifest.as_std_path()))?;
            }
            Proposal::to_copy(
                &workspace, &graph, &package, source, options, feature, apart,
            )?
        }
        None if folder_of(&package) == copy && has_copy(&workspace, name) => {
            ensure!(
                args.choices.under.feature.is_none()
                    || feature.is_some_and(|it| package.features.contains_key(it)),
                "{} was not adopted under that feature; remove it and its line under `[patch]`, and adopt again",
                shown(&copy).display()
            );
            Proposal::to_fix_again(&workspace, &package, options.under_feature(None), apart)?
        }
        None => bail!(
            "`{name}` is already in a folder that you can edit; run `cargo shard-lint --fix {}`",
            shown(folder_of(&package)).display()
        ),
    };
    let Proposal { edits, notes, .. } = &proposal;
    let unmerged = update::unmerged(&copy, edits);
    if args.diff {
        print(&proposal.diff()?)?;
    } else {
        let replaced = edits.iter().filter(|edit| edit.before.is_some());
        vcs::check(&args.allow, replaced.map(|edit| &*edit.path))?;
        write::all(edits)?;
        check_in_use(&workspace, &package, &copy)?;
    }
    if !edits.is_empty() {
        args.choices.grade();
    }
    notes.iter().for_each(fix::explain);
    for path in &unmerged {
        eprintln!(
            "note: you and the dependency both changed {}, so yours stays; merge {} into it, and remove that",
            printable(&shown(&path.with_extension("")).to_string_lossy()),
            printable(&shown(path).to_string_lossy())
        );
    }
    fix::summary::print(&proposal.models);
    let verb = match (edits.is_empty(), args.diff) {
        (true, _) => "Unchanged",
        (false, true) => "Would adopt",
        (false, false) => "Adopted",
    };
    eprintln!(
        "{verb:>12} {name} {} in {}",
        package.version,
        shown(&copy).display()
    );
    newer::tell(&workspace, &graph, &package);
    Ok(u8::from(args.diff && !edits.is_empty() || !unmerged.is_empty()).into())
}

/// Updates Cargo.lock, and warns if cargo passes the copy over.
fn check_in_use(workspace: &Metadata, package: &Package, copy: &Path) -> anyhow::Result<()> {
    let graph = resolve::graph(
        workspace.workspace_root.as_std_path(),
        &["--filter-platform", "host-tuple"],
    )
    .with_context(|| {
        format!(
            "{} was written and patched in, but does not work yet",
            shown(copy).display()
        )
    })?;
    let is_original = |other: &Package| other.id == package.id && other.source.is_some();
    if graph.packages.iter().any(is_original) {
        eprintln!(
            "warning: cargo still uses the original `{0}`; \
             see that the copy's Cargo.toml has version {1}, and run `cargo update {0}`",
            package.name, package.version
        );
    }
    Ok(())
}
