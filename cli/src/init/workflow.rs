//! Writes the text of a GitHub Actions workflow.

use std::path::PathBuf;

use cargo_metadata::{Metadata, Package};
use toml_edit::InlineTable;

use crate::cargo::runtime::Runtime;
use crate::cargo::{folder_of, relative};

/// The workflow's path and text. It runs the version of this command that goes with `runtime`.
pub fn of(
    workspace: &Metadata,
    package: &Package,
    runtime: &Runtime,
) -> anyhow::Result<(PathBuf, String)> {
    let root = workspace.workspace_root.as_std_path();
    let repository = root
        .ancestors()
        .find(|folder| folder.join(".git").exists())
        .unwrap_or(root);
    let folder = folder_of(package);
    let source = runtime.seen_from(folder);
    let install = format!(
        "cargo install --locked {} cargo-shard-lint",
        install_options(&source)?
    );
    let reminder = match source.contains_key("path") {
        true => {
            "      # shardable is a path dependency. If it is not in this repository, check it out here first.\n"
        }
        false => "",
    };
    let inside = relative(folder, repository);
    let inside = if inside.is_empty() { "." } else { &inside };
    // A JSON string is a YAML string too.
    let [install, inside] = [&install, inside].map(serde_json::Value::from);
    let text = format!(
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
        working-directory: {inside}
    steps:
      - uses: actions/checkout@v4
{reminder}      - run: {install}
      - run: cargo shard-lint --workspace --format github
      # This waits for the first `cargo shard-lint plan --update`.
      - run: cargo shard-lint plan --check
        if: hashFiles('**/snapshots/*.plan.*') != ''
      - run: cargo shard-lint simulate --gpus 4x24GiB --compute --deny-races -- test --features shardable/cuda
"
    );
    Ok((repository.join(".github/workflows/shard-lint.yml"), text))
}

fn install_options(source: &InlineTable) -> anyhow::Result<String> {
    let keys: &[_] = match (source.contains_key("path"), source.contains_key("git")) {
        (true, _) => &["path"],
        (_, true) => &["git", "branch", "tag", "rev"],
        _ => &["registry", "version"],
    };
    let mut words = Vec::new();
    for (key, value) in keys
        .iter()
        .filter_map(|key| Some((*key, source.get(key)?.as_str()?)))
    {
        words.push(format!("--{key}"));
        words.push(match key {
            "path" => format!("{value}/../cli"),
            // Here a bare version is exact, and in a manifest it is not.
            "version" if value.starts_with(|first: char| first.is_ascii_digit()) => {
                format!("^{value}")
            }
            _ => value.into(),
        });
    }
    Ok(shlex::try_join(words.iter().map(String::as_str))?)
}
