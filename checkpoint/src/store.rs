//! Where a checkpoint's files are read from: the disk, or the Hub.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use crate::{Error, files};

/// The most that a header, an index or a config may take. It is the limit of the safetensors format.
pub(crate) const MAX_HEADER_BYTES: u64 = 100_000_000;

/// A file that is about to be read from its start.
pub(crate) struct Opened<'a> {
    pub reader: Box<dyn Read + 'a>,
    pub length: u64,
}

pub(crate) trait Store: Sync {
    /// It is an error if there is nothing at the path.
    fn is_folder(&self, path: &Path) -> Result<bool, Error>;

    /// Whether the path is listed, even as a broken link.
    fn has(&self, path: &Path) -> bool;

    /// The names in a folder, in any order.
    fn list(&self, folder: &Path) -> Result<Vec<String>, Error>;

    fn open(&self, path: &Path) -> Result<Opened<'_>, Error>;

    /// How many files are worth reading at once.
    fn readers(&self) -> usize {
        1
    }
}

impl dyn Store + '_ {
    pub fn json(&self, path: &Path) -> Result<serde_json::Value, Error> {
        let Opened { mut reader, length } = self.open(path)?;
        if length > MAX_HEADER_BYTES {
            let cause = format!("it has {length} bytes, and the limit is {MAX_HEADER_BYTES}");
            return Err(Error::new(path, cause));
        }
        let mut bytes = Vec::new();
        (reader.read_to_end(&mut bytes)).map_err(|e| Error::io(path, e))?;
        files::parse_json(path, &files::decode(path, bytes)?)
    }

    /// The result of `read` for each file and its number, in order.
    pub fn read_each<T: Send>(
        &self,
        paths: &[impl AsRef<Path> + Sync],
        read: impl Fn(&Path, usize) -> Result<T, Error> + Sync,
    ) -> Result<Vec<T>, Error> {
        let read_run = |first: usize, count: usize| -> Result<Vec<T>, Error> {
            let run = paths.iter().enumerate().skip(first).take(count);
            run.map(|(number, path)| read(path.as_ref(), number))
                .collect()
        };
        let count = paths.len().div_ceil(self.readers());
        if count >= paths.len() {
            return read_run(0, count);
        }
        std::thread::scope(|scope| {
            let start = |first| scope.spawn(move || read_run(first, count));
            let threads: Vec<_> = (0..paths.len()).step_by(count).map(start).collect();
            let mut all = Vec::new();
            for thread in threads {
                all.extend(thread.join().expect("a reader does not panic")?);
            }
            Ok(all)
        })
    }
}

pub(crate) struct Disk;

impl Store for Disk {
    fn is_folder(&self, path: &Path) -> Result<bool, Error> {
        Ok(path.metadata().map_err(|e| Error::io(path, e))?.is_dir())
    }

    fn has(&self, path: &Path) -> bool {
        path.symlink_metadata().is_ok()
    }

    fn list(&self, folder: &Path) -> Result<Vec<String>, Error> {
        let io = |e| Error::io(folder, e);
        let mut names = Vec::new();
        for entry in folder.read_dir().map_err(io)? {
            names.extend(entry.map_err(io)?.file_name().into_string());
        }
        Ok(names)
    }

    fn open(&self, path: &Path) -> Result<Opened<'_>, Error> {
        let io = |e| Error::io(path, e);
        let metadata = path.metadata().map_err(io)?;
        if !metadata.is_file() {
            return Err(Error::new(path, "not a regular file"));
        }
        Ok(Opened {
            reader: Box::new(File::open(path).map_err(io)?),
            length: metadata.len(),
        })
    }
}
