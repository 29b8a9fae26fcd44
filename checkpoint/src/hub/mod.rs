//! Models on the Hugging Face Hub, through the cache that transformers uses.
//!
//! `docs/hub.md` tells why this is not the hf-hub crate.

mod cache;
mod client;
mod id;
mod ranges;
mod settings;

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde::Deserialize;
use ureq::http::Method;

use self::cache::Cache;
use self::client::{Client, escaped, header};
pub use self::id::Id;
use self::id::is_safe_name;
use self::ranges::Ranges;
pub use self::settings::Settings;
use crate::store::{Disk, MAX_HEADER_BYTES, Opened, Store};
use crate::{Checkpoint, Contents, Error};

/// One commit of a repository.
pub struct Model {
    id: Id,
    /// What messages call the repository. The paths of its files start with this.
    root: PathBuf,
    commit: String,
    cache: Cache,
    client: Client,
    /// The paths of its files, or why only the cache is used.
    files: Result<BTreeSet<PathBuf>, String>,
}

impl Model {
    /// Asks the Hub which commit the revision is, and what files it has. If that fails, a cached copy will do.
    pub fn open(id: Id, settings: Settings) -> Result<Self, Error> {
        let root = PathBuf::from(id.to_string());
        let cache = Cache::new(&settings.cache, &id.repository);
        let client = Client::new(settings);
        let (commit, files) = match (list(&client, &id), cache.commit_of(&id.revision)) {
            (Ok((commit, files)), _) => (commit, Ok(files.iter().map(|f| root.join(f)).collect())),
            (Err(why), Some(commit)) => (commit, Err(why)),
            (Err(why), None) => {
                let cause = format!("it is not on this machine, and {why}");
                return Err(Error::new(&root, cause));
            }
        };
        Ok(Self {
            id,
            root,
            commit,
            cache,
            client,
            files,
        })
    }

    /// A warning, if the cached copy stands in for the Hub's though that was not asked for.
    pub fn warning(&self) -> Option<String> {
        let why = self.files.as_ref().err()?;
        (!self.client.settings.offline)
            .then(|| format!("using the cached copy of {}: {why}", self.id))
    }

    /// What the id names, by its config, its index and its headers. Nothing is stored.
    pub fn contents(&self) -> Result<Contents, Error> {
        self.read(Contents::open_in)
    }

    /// Downloads the checkpoint that the id names, and gives the path that opens it.
    pub fn download(&self) -> Result<PathBuf, Error> {
        let checkpoint = self.read(Checkpoint::open_in)?;
        let Ok(listed) = &self.files else {
            return Ok(checkpoint.source);
        };
        let settings = ["config.json", "quantize_config.json"];
        let settings = settings.map(|name| checkpoint.files[0].with_file_name(name));
        let beside = settings.iter().filter(|_| checkpoint.gguf.is_none());
        for path in beside.chain([&checkpoint.source]).chain(&checkpoint.files) {
            if listed.contains(path) {
                self.fetch(path)?;
            }
        }
        // Only now, so that the name never points offline runs to a snapshot without weights.
        self.cache.remember(&self.id.revision, &self.commit)?;
        Ok(self.cached(&checkpoint.source))
    }

    /// Downloads a file from the folder that the id names, or from beside the file that it names, if it is there.
    pub fn file(&self, name: &str) -> Result<Option<PathBuf>, Error> {
        let named = self.path();
        let path = match self.has(&named) || self.cached(&named).is_file() {
            true => named.with_file_name(name),
            false => named.join(name),
        };
        if self.has(&path) {
            self.fetch(&path)?;
        }
        Ok(Some(self.cached(&path)).filter(|path| path.exists()))
    }

    fn path(&self) -> PathBuf {
        let mut path = self.root.clone();
        path.extend(&self.id.inside);
        path
    }

    fn read<T>(&self, open: impl Fn(&dyn Store, &Path) -> Result<T, Error>) -> Result<T, Error> {
        match &self.files {
            Ok(_) => open(self, &self.path()),
            Err(why) => open(&Disk, &self.cached(&self.path())).map_err(|error| {
                let cause = format!("{why}, and the cached copy will not do: {error}");
                Error::new(&self.root, cause)
            }),
        }
    }

    fn inside<'p>(&self, path: &'p Path) -> &'p Path {
        path.strip_prefix(&self.root).unwrap_or(path)
    }

    fn cached(&self, path: &Path) -> PathBuf {
        self.cache.snapshot(&self.commit).join(self.inside(path))
    }

    fn url(&self, path: &Path) -> String {
        let parts = self.inside(path).iter();
        let parts: Vec<_> = parts.map(|part| escaped(&part.to_string_lossy())).collect();
        let (repository, commit) = (&self.id.repository, &self.commit);
        format!("{repository}/resolve/{commit}/{}", parts.join("/"))
    }

    fn listed(&self) -> impl Iterator<Item = &PathBuf> {
        self.files.iter().flatten()
    }

    fn fetch(&self, path: &Path) -> Result<(), Error> {
        let (cached, url) = (self.cached(path), self.url(path));
        if cached.exists() {
            return Ok(());
        }
        let answer =
            (self.client.send(Method::HEAD, &url, None)).map_err(|e| Error::new(path, e))?;
        let etag = header(&answer, "x-linked-etag").or(header(&answer, "etag"));
        let etag = etag.map(|etag| etag.trim_start_matches("W/").trim_matches('"'));
        let Some(etag) = etag.filter(|etag| is_safe_name(etag)) else {
            let cause = "the server gives no ETag as the Hub does; check HF_ENDPOINT";
            return Err(Error::new(path, cause));
        };
        let contents = || {
            let body = Ranges::open(&self.client, url, true).map_err(io::Error::other)?;
            Ok(self.progress_bar(path, body.length).wrap_read(body))
        };
        self.cache.link(&cached, etag, contents).map_err(|error| {
            let cause = format!("cannot be downloaded to {}: {error}", cached.display());
            Error::new(path, cause)
        })
    }

    fn progress_bar(&self, path: &Path, length: u64) -> ProgressBar {
        let template = "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec}";
        match ProgressStyle::with_template(template) {
            Ok(style) if self.client.settings.progress => ProgressBar::new(length)
                .with_style(style)
                .with_message(self.inside(path).display().to_string())
                .with_finish(ProgressFinish::AndClear),
            _ => ProgressBar::hidden(),
        }
    }
}

/// The commit of a revision, and the names of its files.
fn list(client: &Client, id: &Id) -> client::Result<(String, Vec<String>)> {
    #[derive(Deserialize)]
    struct Listing {
        sha: String,
        siblings: Vec<Sibling>,
    }
    #[derive(Deserialize)]
    struct Sibling {
        rfilename: String,
    }

    if client.settings.offline {
        return Err("HF_HUB_OFFLINE is set; unset it to reach the Hub".into());
    }
    let path = format!(
        "api/models/{}/revision/{}",
        id.repository,
        escaped(&id.revision)
    );
    let body = client.send(Method::GET, &path, None)?.into_body();
    let body = body.into_with_config().limit(MAX_HEADER_BYTES).reader();
    match serde_json::from_reader(io::BufReader::new(body)) {
        Ok(Listing { sha, siblings }) if is_safe_name(&sha) => {
            let names = siblings.into_iter().map(|sibling| sibling.rfilename);
            let is_inside = |name: &String| name.split('/').all(is_safe_name);
            Ok((sha, names.filter(is_inside).collect()))
        }
        _ => Err(format!(
            "{} does not answer as the Hub does; check HF_ENDPOINT",
            client.settings.endpoint
        )),
    }
}

impl Store for Model {
    fn is_folder(&self, path: &Path) -> Result<bool, Error> {
        match self.listed().find(|file| file.starts_with(path)) {
            Some(file) => Ok(file != path),
            None => Err(Error::new(path, "the Hub has no such file or folder")),
        }
    }

    fn has(&self, path: &Path) -> bool {
        (self.files.as_ref()).is_ok_and(|files| files.contains(path))
    }

    fn list(&self, folder: &Path) -> Result<Vec<String>, Error> {
        let names = self.listed().filter_map(|file| {
            let name = file.strip_prefix(folder).ok()?.iter().next()?;
            Some(name.to_str()?.to_owned())
        });
        Ok(names.collect::<BTreeSet<_>>().into_iter().collect())
    }

    fn open(&self, path: &Path) -> Result<Opened<'_>, Error> {
        let cached = self.cached(path);
        if cached.exists() {
            return Disk.open(&cached);
        }
        let body = Ranges::open(&self.client, self.url(path), false);
        let body = body.map_err(|cause| Error::new(path, cause))?;
        Ok(Opened {
            length: body.length,
            reader: Box::new(body),
        })
    }

    fn readers(&self) -> usize {
        16
    }
}
