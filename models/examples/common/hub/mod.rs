//! Finds a model's files: in a folder, or on the Hugging Face Hub through the cache that
//! transformers uses.

mod client;
mod settings;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde::Deserialize;
use shardable_checkpoint::{read_json, write_atomic};
use ureq::http::StatusCode;

use self::client::Client;
use self::settings::Settings;

const WEIGHTS: &str = "model.safetensors";
const INDEX: &str = "model.safetensors.index.json";

/// A model's folder, whose files are downloaded when they are first asked for.
pub struct Source {
    folder: PathBuf,
    hub: Option<Repository>,
}

struct Repository {
    id: String,
    commit: String,
    /// `models--owner--name` in the cache.
    root: PathBuf,
    locks: PathBuf,
    client: Client,
}

/// Whether this can be one part of a path or of a URL as it stands.
fn is_plain_name(name: &str) -> bool {
    let plain = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
    !name.is_empty() && !name.starts_with('.') && name.chars().all(plain)
}

impl Source {
    /// `model` is a folder, or else an id such as `google-t5/t5-small`.
    pub fn open(model: &Path) -> Result<Self> {
        if model.is_dir() {
            return Ok(Self {
                folder: model.to_owned(),
                hub: None,
            });
        }
        ensure!(
            !model.exists(),
            "{} is a file; pass the folder that holds config.json",
            model.display()
        );
        let is_id = |id: &&str| id.split('/').count() <= 2 && id.split('/').all(is_plain_name);
        match model.to_str().filter(is_id) {
            Some(id) => Self::on_hub(id, Settings::from_env()?),
            None => bail!("{model:?} is neither a folder nor a Hugging Face id (owner/name)"),
        }
    }

    fn on_hub(id: &str, settings: Settings) -> Result<Self> {
        let name = format!("models--{}", id.replace('/', "--"));
        let (root, locks) = (
            settings.cache.join(&name),
            settings.cache.join(".locks").join(&name),
        );
        let offline = settings.offline;
        let client = Client::new(settings);
        let latest = || {
            ensure!(!offline, "HF_HUB_OFFLINE is set");
            match client.look_up(id, "main", "config.json")? {
                Ok(remote) => Ok(remote.commit),
                Err(status) => bail!(
                    "the Hub answered {status}; check the name, and set HF_TOKEN for a private or gated model"
                ),
            }
        };
        match (latest(), fs::read_to_string(root.join("refs/main"))) {
            (Ok(commit), _) => Ok(Self {
                folder: root.join("snapshots").join(&commit),
                hub: Some(Repository {
                    id: id.to_owned(),
                    commit,
                    root,
                    locks,
                    client,
                }),
            }),
            (Err(why), Ok(commit)) => {
                eprintln!("Using the cached copy of {id}: {why:#}");
                Ok(Self {
                    folder: root.join("snapshots").join(commit.trim()),
                    hub: None,
                })
            }
            (Err(why), Err(_)) => Err(why.context(format!(
                "{id} is not a folder or a cached model, and cannot be downloaded"
            ))),
        }
    }

    /// The path of a file that the model may lack.
    pub fn optional(&self, file: &str) -> Result<Option<PathBuf>> {
        let path = self.folder.join(file);
        if let Some(hub) = self.hub.as_ref().filter(|_| !path.exists()) {
            hub.fetch(file, &path).with_context(|| {
                format!(
                    "cannot download {file} of {} into {}",
                    hub.id,
                    hub.root.display()
                )
            })?;
        }
        Ok(path.exists().then_some(path))
    }

    /// The path of a file that the model must have.
    pub fn file(&self, file: &str) -> Result<PathBuf> {
        let name = self
            .hub
            .as_ref()
            .map_or(self.folder.display().to_string(), |hub| hub.id.clone());
        self.optional(file)?
            .with_context(|| format!("{name} has no {file}"))
    }

    /// The folder, with `config.json` in it.
    pub fn config_folder(&self) -> Result<&Path> {
        self.file("config.json")?;
        Ok(&self.folder)
    }

    /// The folder, with the weights in it.
    pub fn weights_folder(&self) -> Result<&Path> {
        #[derive(Deserialize)]
        struct Index {
            weight_map: BTreeMap<String, String>,
        }

        let Some(hub) = &self.hub else {
            return Ok(&self.folder);
        };
        if self.optional(WEIGHTS)?.is_none() {
            let Some(index) = self.optional(INDEX)? else {
                bail!(
                    "{} has no safetensors weights; convert it with transformers' save_pretrained",
                    hub.id
                );
            };
            let index: Index = serde_json::from_value(read_json(&index)?).context(INDEX)?;
            for shard in index.weight_map.values().collect::<BTreeSet<_>>() {
                ensure!(
                    is_plain_name(shard),
                    "{INDEX} names {shard:?}, which is not a file beside it"
                );
                self.file(shard)?;
            }
        }
        // Only now, so that the name never points offline runs to a snapshot without weights.
        let main = hub.root.join("refs/main");
        if fs::read_to_string(&main).ok().as_ref() != Some(&hub.commit) {
            write_atomic(&main, &hub.commit)?;
        }
        Ok(&self.folder)
    }
}

impl Repository {
    /// Makes `path` a link to the file's blob, unless the repository has no such file.
    fn fetch(&self, file: &str, path: &Path) -> Result<()> {
        let remote = match self.client.look_up(&self.id, &self.commit, file)? {
            Ok(remote) => remote,
            Err(StatusCode::NOT_FOUND) => return Ok(()),
            Err(status) => bail!("the Hub answered {status}"),
        };
        let blobs = self.root.join("blobs");
        for folder in [
            &blobs,
            &self.locks,
            &self.root.join("snapshots").join(&self.commit),
        ] {
            fs::create_dir_all(folder)?;
        }
        let lock = File::create(self.locks.join(format!("{}.lock", remote.etag)))?;
        lock.lock()?;
        if path.exists() {
            return Ok(());
        }
        let blob = blobs.join(&remote.etag);
        if !blob.exists() {
            eprintln!("Downloading {file} of {}", self.id);
            let partial = blobs.join(format!("{}.incomplete", remote.etag));
            self.client
                .download(&remote, file, &partial)
                .context("run again to resume")?;
            fs::rename(partial, &blob)?;
        }
        if path.is_symlink() {
            fs::remove_file(path)?;
        }
        #[cfg(unix)]
        std::os::unix::fs::symlink(Path::new("../../blobs").join(&remote.etag), path)?;
        #[cfg(not(unix))]
        fs::rename(blob, path)?;
        Ok(())
    }
}
