//! A memory-mapped file that notices when it is changed, and advice to the system about pages.

use std::collections::HashMap;
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::time::SystemTime;

use candle_core::{Error, Result};
use memmap2::Mmap;

use crate::error::file_fault;
use crate::sync::lock;

pub(crate) struct MappedFile {
    path: PathBuf,
    /// Still the same file after its path is removed, or another is renamed to it.
    file: File,
    stamp: (u64, SystemTime),
    map: Mmap,
    checksums: Mutex<HashMap<Range<u64>, u32>>,
}

fn stamp_of(file: &File) -> std::io::Result<(u64, SystemTime)> {
    let metadata = file.metadata()?;
    Ok((metadata.len(), metadata.modified()?))
}

impl MappedFile {
    pub fn open(path: &Path) -> Result<Self> {
        let open = || {
            let file = File::open(path)?;
            let stamp = stamp_of(&file)?;
            // SAFETY: the mapping is only read, and only just after a check that the file is unchanged. Like every
            // safetensors loader, this cannot keep another process from truncating it in the middle of a read.
            let map = unsafe { Mmap::map(&file) }?;
            std::io::Result::Ok(Self {
                path: path.into(),
                file,
                stamp,
                map,
                checksums: Mutex::default(),
            })
        };
        open().map_err(|error| Error::from(error).with_path(path))
    }

    /// An error that has this file's path as data.
    pub(super) fn fault(&self, cause: impl Into<String>) -> Error {
        file_fault(shardable_checkpoint::Error::new(&self.path, cause))
    }

    fn changed(&self) -> Error {
        self.fault(
            "it was overwritten or truncated after it was opened: open the checkpoint again. To replace one that is \
             in use, write a new file and rename it",
        )
    }

    pub fn verify(&self) -> Result<()> {
        match stamp_of(&self.file) {
            Ok(stamp) if stamp == self.stamp => Ok(()),
            Ok(_) => Err(self.changed()),
            Err(error) => Err(Error::from(error).with_path(&self.path)),
        }
    }

    pub fn bytes(&self, range: &Range<u64>) -> Result<&[u8]> {
        self.verify()?;
        self.unverified_bytes(range).ok_or_else(|| self.changed())
    }

    pub(super) fn unverified_bytes(&self, range: &Range<u64>) -> Option<&[u8]> {
        self.map.get(range.start as usize..range.end as usize)
    }

    /// The CRC-32 of a range, which is read only the first time, and a piece at a time.
    pub(super) fn checksum(&self, range: &Range<u64>) -> Result<u32> {
        const PIECE: u64 = 8 << 20;
        if let Some(known) = lock(&self.checksums).get(range) {
            return Ok(*known);
        }
        let mut hasher = crc32fast::Hasher::new();
        for start in range.clone().step_by(PIECE as usize) {
            let piece = start..range.end.min(start + PIECE);
            hasher.update(self.bytes(&piece)?);
            self.release(&piece);
        }
        self.verify()?;
        let checksum = hasher.finalize();
        lock(&self.checksums).insert(range.clone(), checksum);
        Ok(checksum)
    }

    pub fn length(&self) -> u64 {
        self.map.len() as u64
    }

    /// Unmaps the pages of a range.
    #[cfg_attr(not(unix), allow(unused_variables))]
    pub fn release(&self, range: &Range<u64>) {
        #[cfg(unix)]
        if range.end as usize <= self.map.len() {
            let (start, length) = (range.start as usize, (range.end - range.start) as usize);
            // SAFETY: the mapping is shared and read-only, so the pages come back unchanged at the next read.
            // Failing to drop them costs only memory.
            let _ = unsafe {
                self.map
                    .unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, start, length)
            };
        }
    }
}

/// Most of a load's time goes to page faults, and a huge page takes one where small ones take 512.
#[cfg(target_os = "linux")]
pub(super) fn prefer_huge_pages<T>(memory: &mut [T]) {
    const HUGE_PAGE: usize = 2 << 20;
    let start = memory.as_mut_ptr().cast::<u8>();
    let skipped = start.align_offset(HUGE_PAGE);
    let length = size_of_val(memory).saturating_sub(skipped) / HUGE_PAGE * HUGE_PAGE;
    if length > 0 {
        // SAFETY: the range lies inside `memory`, and this advice changes no byte. If it is refused, nothing is lost.
        unsafe { libc::madvise(start.add(skipped).cast(), length, libc::MADV_HUGEPAGE) };
    }
}

#[cfg(not(target_os = "linux"))]
pub(super) fn prefer_huge_pages<T>(_: &mut [T]) {}
