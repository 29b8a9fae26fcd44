//! Reads and validates the headers of safetensors and GGUF checkpoints, and finds the files of PyTorch's.
//!
//! No weight is read here. [`Checkpoint`] says where each tensor's bytes are, and has checked that
//! the files hold them.

mod entry;
mod error;
mod files;
mod gguf;
mod header;
#[cfg(feature = "hub")]
pub mod hub;
mod index;
mod layout;
mod names;
mod pickles;
mod pipeline;
mod quantization;
mod store;
mod write;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

pub use entry::Entry;
pub use error::{Error, TensorFault};
pub use files::{read_json, read_text};
pub use gguf::{GgmlType, Metadata};
pub use pickles::ListPickle;
pub use pipeline::Contents;
pub use quantization::{Gptq, is_fp8};
pub use safetensors::Dtype;
pub use write::{Staged, write_atomic, write_atomic_with};

use layout::Layout;
use pickles::Pickles;
use store::{Disk, Store};

/// The tensor listing of a single or sharded checkpoint, with its `config.json`.
#[derive(Debug, Clone)]
pub struct Checkpoint {
    source: PathBuf,
    files: Vec<PathBuf>,
    tensors: BTreeMap<String, Entry>,
    config: Option<serde_json::Value>,
    gguf: Option<Metadata>,
}

impl Checkpoint {
    /// Opens a folder, a `.safetensors` file, a `.safetensors.index.json` file or a GGUF file.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, Error> {
        Self::read(&Disk, path.as_ref(), Pickles::Refused)
    }

    /// Like [`open`](Self::open), and opens PyTorch files too, whose tensors `list` gives.
    pub fn open_with(path: impl AsRef<Path>, list: ListPickle) -> Result<Self, Error> {
        Self::read(&Disk, path.as_ref(), Pickles::Listed(list))
    }

    /// The first file of the checkpoint at a path, if it is in GGUF format.
    pub fn gguf_file(path: impl AsRef<Path>) -> Result<Option<PathBuf>, Error> {
        let found = Self::open_in(&Disk, path.as_ref())?;
        Ok(found.gguf.map(|_| found.source))
    }

    /// Opens a checkpoint to learn which files it has. The tensors of PyTorch files are not listed.
    fn open_in(store: &dyn Store, path: &Path) -> Result<Self, Error> {
        Self::read(store, path, Pickles::Unlisted)
    }

    fn read(store: &dyn Store, path: &Path, pickles: Pickles) -> Result<Self, Error> {
        let (folder, layout) = if store.is_folder(path)? {
            (path, layout::find(store, path)?)
        } else {
            (
                files::folder_of(path),
                layout::of_file(store, path, pickles)?,
            )
        };
        let (source, (files, tensors)) = match layout {
            Layout::Gguf(file) => return gguf::open(store, &file),
            Layout::Index(index) => (index.clone(), index::read(store, &index, pickles)?),
            Layout::Files(files) => {
                let tensors = merge(store, &files, pickles)?;
                let source = match files.as_slice() {
                    [only] => {
                        layout::refuse_renamed_shard(store, only, &tensors)?;
                        only.clone()
                    }
                    _ => path.to_owned(),
                };
                (source, (files, tensors))
            }
        };
        let config = read_config(store, &folder.join("config.json"))?;
        Ok(Self {
            source,
            files,
            tensors,
            config,
            gguf: None,
        })
    }

    /// This checkpoint with the tensors of another laid over it, under new names.
    #[must_use]
    pub fn under(&self, top: &Self, rename: impl Fn(&str) -> String) -> Self {
        let mut both = self.clone();
        both.files.extend_from_slice(&top.files);
        for (name, entry) in top.tensors() {
            let file = self.files.len() + entry.file;
            both.tensors.insert(
                rename(name),
                Entry {
                    file,
                    ..entry.clone()
                },
            );
        }
        both
    }

    /// The files that hold the tensors.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }

    /// Every tensor, ordered by name.
    pub fn tensors(&self) -> impl ExactSizeIterator<Item = (&str, &Entry)> {
        self.tensors.iter().map(|(name, e)| (name.as_str(), e))
    }

    /// The names that start with `start`, in order.
    pub fn names_after<'a>(&'a self, start: &'a str) -> impl Iterator<Item = &'a str> {
        let names = self
            .tensors
            .range(start.to_owned()..)
            .map(|(name, _)| name.as_str());
        names.take_while(move |name| name.starts_with(start))
    }

    /// The tensor of this name.
    pub fn get(&self, name: &str) -> Option<&Entry> {
        self.tensors.get(name)
    }

    /// The `config.json` beside the weights, if there is one. For GGUF it is made of the metadata.
    pub fn config(&self) -> Option<&serde_json::Value> {
        self.config.as_ref()
    }

    /// The metadata, if it is in GGUF format.
    pub fn gguf(&self) -> Option<&Metadata> {
        self.gguf.as_ref()
    }

    /// Checks that every wanted tensor is present, in the given shape if one is given.
    ///
    /// The error lists all the missing and misshapen tensors at once.
    pub fn require<'a>(
        &self,
        wanted: impl IntoIterator<Item = (&'a str, Option<&'a [usize]>)>,
    ) -> Result<(), Error> {
        let mut faults = BTreeMap::new();
        for (name, shape) in wanted {
            let fault = match (self.get(name), shape) {
                (None, _) => TensorFault::Missing { name: name.into() },
                (Some(entry), Some(shape)) if entry.shape != shape => TensorFault::Misshapen {
                    name: name.into(),
                    expected: shape.into(),
                    found: entry.shape.clone(),
                    file: self.files[entry.file].clone(),
                },
                _ => continue,
            };
            faults.insert(name, fault);
        }
        if faults.is_empty() {
            return Ok(());
        }
        let lookalike = faults.keys().find_map(|name| self.lookalike(name));
        Err(Error::mismatch(
            &self.source,
            faults.into_values().collect(),
            lookalike,
        ))
    }

    /// A stored name that differs from an absent one only by a prefix.
    fn lookalike(&self, absent: &str) -> Option<&str> {
        let extends = |long: &str, short: &str| {
            long.strip_suffix(short)
                .is_some_and(|prefix| prefix.ends_with('.'))
        };
        self.tensors()
            .map(|(name, _)| name)
            .find(|name| extends(name, absent) || extends(absent, name))
    }
}

/// The tensors of files that have no index, and so must not disagree.
fn merge(
    store: &dyn Store,
    files: &[PathBuf],
    pickles: Pickles,
) -> Result<BTreeMap<String, Entry>, Error> {
    let mut tensors = BTreeMap::<String, Entry>::new();
    let headers = store.read_each(files, |path, number| {
        header::read(store, path, number, pickles)
    })?;
    for (file, held) in files.iter().zip(headers) {
        let mut held = held.unwrap_or_default();
        if let Some((name, other)) = held.keys().find_map(|name| tensors.get_key_value(name)) {
            let other = files[other.file].display();
            return Err(Error::new(
                file,
                format!(
                    "`{name}` is also in {other}, and no index says which copy is current; \
                     restore the index, or give the path of one file"
                ),
            ));
        }
        tensors.append(&mut held);
    }
    Ok(tensors)
}

fn read_config(store: &dyn Store, path: &Path) -> Result<Option<serde_json::Value>, Error> {
    if !store.has(path) {
        return Ok(None);
    }
    let config = store.json(path)?;
    if !config.is_object() {
        return Err(Error::new(path, "expected a JSON object of settings"));
    }
    Ok(Some(config))
}
