//! Runs the programs that print descriptions, so that a committed one cannot go stale.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use shardable_planner::Description;

use super::request::Request;

/// Today's descriptions by the path of their files, each with the program that printed it.
#[derive(Default)]
pub struct Fresh(BTreeMap<PathBuf, (Vec<String>, Description)>);

impl Fresh {
    /// Runs the deployment's program, unless another deployment has run it for the same file.
    pub fn add(&mut self, request: &Request) -> Result<()> {
        let Some((words, folder)) = request.described_by() else {
            return Ok(());
        };
        let Ok([path]) = <[PathBuf; 1]>::try_from(request.descriptions()) else {
            bail!(
                "`described-by` prints one description, so `model` must name one .json file to keep it in"
            );
        };
        match self.0.get(&path) {
            Some((other, _)) if other == words => {}
            Some(_) => bail!(
                "another deployment names another program for {}",
                path.display()
            ),
            None => drop(self.0.insert(path, (words.into(), run(words, folder)?))),
        }
        Ok(())
    }

    /// The description that stands for the deployment's file.
    pub fn of(&self, request: &Request) -> Option<&Description> {
        match &request.descriptions()[..] {
            [path] => self.0.get(path).map(|(_, description)| description),
            _ => None,
        }
    }

    pub fn files(&self) -> impl Iterator<Item = (&PathBuf, &Description)> {
        self.0
            .iter()
            .map(|(path, (_, description))| (path, description))
    }
}

fn run(words: &[String], folder: &Path) -> Result<Description> {
    let shown = words.join(" ");
    let program = match Path::new(&words[0]) {
        path if path.components().count() > 1 => folder.join(path),
        name => name.into(),
    };
    let output = (Command::new(program).args(&words[1..]).current_dir(folder))
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot run `{shown}`"))?;
    if !output.status.success() {
        bail!("`{shown}` failed with {}", output.status);
    }
    Description::from_json(&String::from_utf8_lossy(&output.stdout)).with_context(|| {
        format!("`{shown}` must print `loader.describe(construct)?.to_json()` and nothing else")
    })
}
