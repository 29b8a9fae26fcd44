//! Refuses to edit files whose present text version control could not restore.

use std::collections::BTreeSet;
use std::path::Path;
use std::process::{Command, Output};

use anyhow::{Context, bail, ensure};

use crate::terminal::printable;

/// How many changed files an error lists.
const LISTED: usize = 10;

/// The flags that lift the check.
#[derive(clap::Args)]
#[group(id = "allow", multiple = true)]
pub struct Allow {
    /// Fix even if the working tree has changes that are not committed
    #[arg(long)]
    allow_dirty: bool,
    /// Fix even if the working tree has staged changes
    #[arg(long)]
    allow_staged: bool,
    /// Fix even if the files are not under version control
    #[arg(long)]
    pub allow_no_vcs: bool,
}

/// Fails unless version control could restore these files, which must exist.
pub fn check<'p>(args: &Allow, paths: impl Iterator<Item = &'p Path>) -> anyhow::Result<()> {
    if args.allow_no_vcs || args.allow_dirty {
        return Ok(());
    }
    let mut checked = BTreeSet::new();
    for path in paths {
        let file = path
            .canonicalize()
            .with_context(|| format!("cannot read {}", path.display()))?;
        let with = |marker: &str| {
            file.ancestors()
                .skip(1)
                .find(|folder| folder.join(marker).exists())
        };
        match with(".git") {
            Some(root) if !is_ignored(root, &file)? => {
                if checked.insert(root.to_owned()) {
                    check_tree(args, root)?;
                }
            }
            None if [".hg", ".jj", ".pijul", ".fslckout"]
                .into_iter()
                .any(|marker| with(marker).is_some()) => {}
            _ => bail!(
                "{} is not under version control, so the fix could not be undone; \
                 pass `--allow-no-vcs` to fix anyway, or `--diff` to preview",
                printable(&path.to_string_lossy())
            ),
        }
    }
    Ok(())
}

fn git(root: &Path, command: impl FnOnce(&mut Command) -> &mut Command) -> anyhow::Result<Output> {
    let output = command(
        Command::new("git")
            .arg("--no-optional-locks")
            .current_dir(root),
    )
    .output();
    output.context(
        "cannot run git to see whether the tree has changes; pass `--allow-dirty` to fix anyway",
    )
}

fn is_ignored(root: &Path, file: &Path) -> anyhow::Result<bool> {
    Ok(git(root, |git| {
        git.args(["check-ignore", "--quiet", "--"]).arg(file)
    })?
    .status
    .success())
}

fn check_tree(args: &Allow, root: &Path) -> anyhow::Result<()> {
    let status = git(root, |git| {
        git.args(["status", "--porcelain", "--untracked-files=all"])
    })?;
    ensure!(
        status.status.success(),
        "git cannot tell whether the tree has changes ({}); pass `--allow-dirty` to fix anyway",
        printable(String::from_utf8_lossy(&status.stderr).trim())
    );
    let status = String::from_utf8_lossy(&status.stdout);
    // The second column is blank for a change that is all staged.
    let dirty: Vec<_> = status
        .lines()
        .filter(|line| !args.allow_staged || line.get(1..2) != Some(" "))
        .filter_map(|line| line.get(3..))
        .filter(|path| {
            !shardable_checkpoint::Staged::is_temporary(Path::new(path.trim_matches('"')))
        })
        .collect();
    let mut list: String = dirty
        .iter()
        .take(LISTED)
        .map(|path| format!("\n  {}", printable(path)))
        .collect();
    if dirty.len() > LISTED {
        list += &format!("\n  and {} more", dirty.len() - LISTED);
    }
    ensure!(
        dirty.is_empty(),
        "the working tree has changes that are not committed; \
         commit them, pass `--allow-dirty` to fix anyway, or `--diff` to preview:{list}"
    );
    Ok(())
}
