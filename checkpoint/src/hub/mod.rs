//! Models on the Hugging Face Hub, through the cache that transformers uses.
//!
//! hf-hub lists a repository and brings the bytes of a download, in ranges of up to 1 GiB. We do the rest, because of
//! what its version 1.0.0 does:
//!
//! - We read headers, lengths and ETags. Its `get_file_metadata` fails for a file that the Hub redirects.
//! - We write into the cache. Its `download_file` sends no range, starts a broken download again, and stores a
//!   server's error page as the file.
//! - We repeat requests. It ignores `Retry-After`, and gives up on a body that breaks off.
//! - We read the variables. It has no timeouts, and reads neither `HF_HUB_OFFLINE` nor `HF_HUB_DISABLE_XET`.

mod blocking;
mod cache;
mod client;
mod failure;
mod id;
mod quantization;
mod ranges;
mod settings;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use self::cache::Cache;
use self::client::Client;
use self::failure::{Failure, retrying};
pub use self::id::Id;
use self::ranges::Ranges;
pub use self::settings::Settings;
use crate::files::folder_of;
use crate::store::{Disk, Opened, Store};
use crate::{Checkpoint, Contents, Error};

/// One commit of a repository.
pub struct Model {
    id: Id,
    settings: Settings,
    /// What messages call the repository. The paths of its files start with this.
    root: PathBuf,
    commit: String,
    cache: Cache,
    /// The way to the Hub, or why only the cache is used.
    client: Result<Client, String>,
    /// The paths of its files, or of those that the cache has.
    files: BTreeSet<PathBuf>,
}

/// Whether a file is one of the small ones that configure a model or make up its tokenizer.
fn is_companion(name: &str) -> bool {
    let is_text = [".json", ".txt", ".jinja"]
        .iter()
        .any(|end| name.ends_with(end));
    let words = ["config", "token", "vocab", "merges", "chat_template"];
    let is_sentencepiece =
        name.ends_with(".model") && (name.contains("piece") || name.contains("token"));
    is_sentencepiece || is_text && words.iter().any(|word| name.contains(word))
}

impl Model {
    /// Asks the Hub which commit the revision is, and what files it has. If that fails, a cached copy will do.
    pub fn open(id: Id, settings: Settings) -> Result<Self, Error> {
        let root = PathBuf::from(id.to_string());
        let cache = || Cache::new(&settings.cache, &id.repository);
        let new = |commit, files: Vec<PathBuf>, client| Self {
            id: id.clone(),
            settings: settings.clone(),
            files: files.iter().map(|file| root.join(file)).collect(),
            root: root.clone(),
            commit,
            cache: cache(),
            client,
        };
        let cached = |why| {
            let commit = cache().commit_of(&id.revision)?;
            Some(new(commit.clone(), cache().files(&commit), Err(why)))
        };
        let online = || {
            let client = Client::new(&id.repository, &settings)?;
            let (commit, files) = client.list(&id.revision)?;
            Ok(new(
                commit,
                files.into_iter().map(PathBuf::from).collect(),
                Ok(client),
            ))
        };
        // Whoever has the model already should not wait for the Hub.
        let unless_cached = |failure: Failure| match cached(String::new()) {
            Some(copy) if copy.read(Checkpoint::open_in).is_ok() || copy.contents().is_ok() => {
                failure.at_most(0)
            }
            _ => failure,
        };
        let opened = match settings.offline {
            true => Err("HF_HUB_OFFLINE is set; unset it to reach the Hub".into()),
            false => retrying(&settings, || online().map_err(unless_cached)),
        };
        opened.or_else(|why| {
            let cause = format!("it is not on this machine, and {why}");
            cached(why).ok_or_else(|| Error::new(&root, cause))
        })
    }

    /// A warning, if the cached copy stands in for the Hub's though that was not asked for.
    pub fn warning(&self) -> Option<String> {
        let why = self.client.as_ref().err()?;
        (!self.settings.offline).then(|| format!("using the cached copy of {}: {why}", self.id))
    }

    /// Whether only the cache is used, so that a file which is missing may yet be on the Hub.
    pub fn is_offline(&self) -> bool {
        self.client.is_err()
    }

    /// What the id names, by its config, its index and its headers. Nothing is stored.
    pub fn contents(&self) -> Result<Contents, Error> {
        self.read(Contents::open_in)
    }

    /// The projectors for the GGUF model that the id names, by their headers: those in the nearest folder that has any.
    pub fn projectors(&self, model: &Checkpoint) -> Result<Vec<Checkpoint>, Error> {
        model.projectors_in(self, &self.folders_of(&model.source))
    }

    /// Downloads the checkpoint that the id names, with its config and its tokenizer, and gives the path that opens it.
    pub fn download(&self) -> Result<PathBuf, Error> {
        let checkpoint = self.read(Checkpoint::open_in)?;
        if self.is_offline() {
            return Ok(self.cached(&checkpoint.source));
        }
        self.fetch_companions(&checkpoint)?;
        for path in [&checkpoint.source].into_iter().chain(&checkpoint.files) {
            if self.has(path) {
                self.fetch(path)?;
            }
        }
        // Only now, so that the name never points offline runs to a snapshot without weights.
        self.cache.remember(&self.id.revision, &self.commit)?;
        Ok(self.cached(&checkpoint.source))
    }

    /// Downloads a file that comes with the checkpoint, if there is one of that name.
    pub fn file(&self, name: &str) -> Result<Option<PathBuf>, Error> {
        let folders = self.folders_of(&self.read(|_, path| Ok(path.to_owned()))?);
        let Some(path) = folders
            .iter()
            .map(|folder| folder.join(name))
            .find(|path| self.has(path))
        else {
            return Ok(None);
        };
        self.fetch(&path)?;
        Ok(Some(self.cached(&path)))
    }

    fn fetch_companions(&self, checkpoint: &Checkpoint) -> Result<(), Error> {
        let has_weights = (checkpoint.files.iter()).all(|file| self.cached(file).exists());
        let folders = self.folders_of(&self.path()?);
        for path in &self.files {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if !is_companion(&name) || !folders.iter().any(|folder| folder == folder_of(path)) {
                continue;
            }
            let is_needed = checkpoint.gguf.is_none()
                && ["config.json", "quantize_config.json"].contains(&&*name);
            match self.fetch(path) {
                // A cache that has the weights serves even if it is read-only. `file` reports what it lacks.
                Err(_) if has_weights && !is_needed => {}
                outcome => outcome?,
            }
        }
        Ok(())
    }

    /// The file or the folder that the id names.
    fn path(&self) -> Result<PathBuf, Error> {
        let mut path = self.root.clone();
        path.extend(&self.id.inside);
        let Some(wanted) = &self.id.quantization else {
            return Ok(path);
        };
        let within = self.files.iter().filter(|file| file.starts_with(&path));
        let within: Vec<_> = within.map(|file| self.inside(file)).collect();
        let chosen = quantization::choose(within.iter().map(String::as_str), wanted);
        let chosen = chosen.map_err(|cause| Error::new(&path, cause))?;
        Ok(self.root.join(chosen))
    }

    /// Where the files that come with a checkpoint are, nearest first. Quantizations often have a folder each, and
    /// share what is above.
    fn folders_of(&self, path: &Path) -> Vec<PathBuf> {
        let folder = if self.has(path) {
            folder_of(path)
        } else {
            path
        };
        let mut within = self.files.iter().filter(|file| file.starts_with(path));
        let is_gguf = within.any(|file| file.extension().is_some_and(|ending| ending == "gguf"));
        let above = folder
            .ancestors()
            .skip(1)
            .take_while(|above| is_gguf && above.starts_with(&self.root));
        [folder]
            .into_iter()
            .chain(above)
            .map(Path::to_owned)
            .collect()
    }

    fn read<T>(&self, open: impl Fn(&dyn Store, &Path) -> Result<T, Error>) -> Result<T, Error> {
        let outcome = self.path().and_then(|path| open(self, &path));
        outcome.map_err(|error| match &self.client {
            Ok(_) => error,
            Err(why) => Error::new(
                &self.root,
                format!("{why}, and the cached copy will not do: {error}"),
            ),
        })
    }

    /// A path as the Hub spells it.
    fn inside(&self, path: &Path) -> String {
        let parts = path.strip_prefix(&self.root).unwrap_or(path).iter();
        Vec::from_iter(parts.map(|part| part.to_string_lossy())).join("/")
    }

    fn cached(&self, path: &Path) -> PathBuf {
        let mut cached = self.cache.snapshot(&self.commit);
        cached.extend(path.strip_prefix(&self.root).unwrap_or(path));
        cached
    }

    fn fetch(&self, path: &Path) -> Result<(), Error> {
        let cached = self.cached(path);
        if cached.exists() {
            return Ok(());
        }
        let failed = |cause| Error::new(path, cause);
        let client = self.client.as_ref().map_err(|why| failed(why.clone()))?;
        let name = self.inside(path);
        let facts =
            retrying(&self.settings, || client.facts(&self.commit, &name)).map_err(failed)?;
        let rest = |start| {
            let bar = self.progress_bar(path, facts.length).with_position(start);
            bar.reset_eta();
            bar.wrap_read(Ranges::rest(client, &self.commit, name, &facts, start))
        };
        (self.cache.link(&cached, &facts.etag, facts.length, rest)).map_err(|error| {
            failed(format!(
                "cannot be downloaded to {}: {error}",
                cached.display()
            ))
        })
    }

    fn progress_bar(&self, path: &Path, length: u64) -> ProgressBar {
        let template = "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec}";
        match ProgressStyle::with_template(template) {
            Ok(style) if self.settings.progress => ProgressBar::new(length)
                .with_style(style)
                .with_message(self.inside(path))
                .with_finish(ProgressFinish::AndClear),
            _ => ProgressBar::hidden(),
        }
    }
}

impl Store for Model {
    fn is_folder(&self, path: &Path) -> Result<bool, Error> {
        match self.files.iter().find(|file| file.starts_with(path)) {
            Some(file) => Ok(file != path),
            None if self.is_offline() => Err(Error::new(path, "it has not been downloaded")),
            None => Err(Error::new(path, "the Hub has no such file or folder")),
        }
    }

    fn has(&self, path: &Path) -> bool {
        self.files.contains(path)
    }

    fn list(&self, folder: &Path) -> Result<Vec<String>, Error> {
        let names = self.files.iter().filter_map(|file| {
            let name = file.strip_prefix(folder).ok()?.iter().next()?;
            Some(name.to_str()?.to_owned())
        });
        Ok(names.collect::<BTreeSet<_>>().into_iter().collect())
    }

    fn open(&self, path: &Path) -> Result<Opened<'_>, Error> {
        let cached = self.cached(path);
        let Some(client) = self.client.as_ref().ok().filter(|_| !cached.exists()) else {
            return Disk.open(&cached);
        };
        let ranges = Ranges::header(client, &self.commit, self.inside(path));
        let ranges = ranges.map_err(|cause| Error::new(path, cause))?;
        Ok(Opened {
            length: ranges.length,
            reader: Box::new(ranges),
        })
    }

    fn readers(&self) -> usize {
        16
    }
}
