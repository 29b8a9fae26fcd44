//! Writes the text of a GitHub Actions workflow.

use std::path::{Path, PathBuf};

use anyhow::bail;
use cargo_metadata::{Metadata, Package};
use serde_json::Value;
use toml_edit::InlineTable;

use crate::cargo::folder_of;
use crate::paths::{relative, repository_of};

/// How a runner gets the version of this command that goes with the `shardable` dependency.
struct Install {
    /// A command that prints what the dependency is locked to. The later steps have that as `$LOCKED`.
    locked: String,
    /// The options of `cargo install`.
    options: String,
}

pub fn path(workspace: &Metadata) -> PathBuf {
    repository(workspace).join(".github/workflows/shard-lint.yml")
}

fn repository(workspace: &Metadata) -> &Path {
    let root = workspace.workspace_root.as_std_path();
    repository_of(root).unwrap_or(root)
}

/// The workflow for a package with this dependency, whose models need these features. An error says what a runner
/// would lack.
pub fn text(
    workspace: &Metadata,
    package: &Package,
    source: &InlineTable,
    features: &[&str],
) -> anyhow::Result<String> {
    let (folder, repository) = (folder_of(package), repository(workspace));
    let Install { locked, options } = install(workspace, folder, source)?;
    let inside = relative(folder, repository);
    let target = relative(
        workspace.workspace_root.join("target").as_std_path(),
        repository,
    );
    // A JSON string is a YAML string too.
    let [inside, target] =
        [if inside.is_empty() { "." } else { &inside }, &target].map(Value::from);
    let features = [features, &["shardable/cuda"]].concat().join(",");
    Ok(format!(
        "\
name: placement
on: [push, pull_request]
permissions:
  contents: read
jobs:
  placement:
    runs-on: ubuntu-latest
    defaults:
      run:
        shell: bash
        working-directory: {inside}
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: true
      - name: Find the version of shardable that is locked
        run: |
          cargo update --workspace
          LOCKED=$({locked})
          echo \"LOCKED=$LOCKED\" >> \"$GITHUB_ENV\"
      - uses: actions/cache@v4
        with:
          path: ~/.cargo/bin/cargo-shard-lint
          key: shard-lint-${{{{ runner.os }}}}-${{{{ env.LOCKED }}}}
      - uses: actions/cache@v4
        with:
          path: {target}
          key: placement-${{{{ runner.os }}}}-${{{{ hashFiles('**/Cargo.lock') }}}}
          restore-keys: placement-${{{{ runner.os }}}}-
      - name: Install that version of the command
        run: |
          command -v cargo-shard-lint || cargo install --locked {options} cargo-shard-lint
      - run: cargo shard-lint --workspace --format github
      # This waits for the first `cargo shard-lint plan --update`.
      - run: cargo shard-lint plan --check
        if: hashFiles('**/snapshots/*.plan.*') != ''
      - run: cargo shard-lint simulate --gpus 4x24GiB --compute --deny-races -- test --features {features}
"
    ))
}

fn install(workspace: &Metadata, folder: &Path, source: &InlineTable) -> anyhow::Result<Install> {
    let key = |name| source.get(name).and_then(|value| value.as_str());
    let lockfile = relative(
        workspace.workspace_root.join("Cargo.lock").as_std_path(),
        folder,
    );
    let lockfile = shlex::try_quote(&lockfile)?;
    let from_lockfile =
        |pattern| format!("sed -n '/^name = \"shardable\"/,/^$/s/{pattern}/\\1/p' {lockfile}");
    let missing = "give it `git = \"URL\"` in Cargo.toml, or a relative `path` to a submodule of this repository";
    Ok(match (key("path"), key("git")) {
        (Some(path), _) => {
            let runtime = folder.join(path).canonicalize();
            let is_inside = runtime.is_ok_and(|runtime| runtime.starts_with(repository(workspace)));
            if !is_inside || Path::new(path).is_absolute() {
                bail!(
                    "shardable comes from {path}, a folder that a runner will not have; {missing}"
                );
            }
            let path = shlex::try_quote(path)?;
            Install {
                locked: format!("git -C {path}/.. ls-files --stage | git hash-object --stdin"),
                options: format!("--path {path}/../cli"),
            }
        }
        (_, Some(url)) if url.starts_with("file:") => {
            bail!("shardable comes from {url}, a repository that a runner cannot reach; {missing}")
        }
        (_, Some(url)) => Install {
            locked: from_lockfile("^source = .*#\\([0-9a-f]*\\)\".*"),
            options: format!("--git {} --rev \"$LOCKED\"", shlex::try_quote(url)?),
        },
        _ => {
            let registry = key("registry")
                .into_iter()
                .flat_map(|name| ["--registry", name]);
            let registry = shlex::try_join(registry)?;
            Install {
                locked: from_lockfile("^version = \"\\(.*\\)\".*"),
                options: format!("--version \"$LOCKED\" {registry}")
                    .trim_end()
                    .into(),
            }
        }
    })
}
