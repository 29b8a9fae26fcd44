//! The accounts of a virtual machine. The driver compiles this file too, and fills them in.

use std::fmt;
use std::iter::Sum;

/// The most GPUs that a virtual machine can have.
pub const MAX_GPUS: usize = 32;

/// A number of copies and their total size.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Copies {
    /// How many copies were made.
    pub count: u64,
    /// How many bytes they moved.
    pub bytes: u64,
}

impl Sum for Copies {
    fn sum<I: Iterator<Item = Self>>(copies: I) -> Self {
        copies.fold(Self::default(), |total, next| Self {
            count: total.count + next.count,
            bytes: total.bytes + next.bytes,
        })
    }
}

/// The accounts of one GPU.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// The bytes that it can hold.
    pub capacity: u64,
    /// The bytes that it holds now, with its [overhead](crate::Setup::overhead) once that is taken.
    pub live: u64,
    /// The most bytes that it has held at once.
    pub peak: u64,
    /// The allocations that it refused for lack of memory.
    pub out_of_memory: u64,
    /// The kernels and library calls that it ran.
    pub launches: u64,
    /// Copies from the host. These include the few bytes of strides that candle sends with many launches.
    pub uploads: Copies,
    /// Copies to the host.
    pub downloads: Copies,
    /// The times that a thread waited for it: each synchronization, and each copy to the host.
    pub waits: u64,
    /// The uploads of more than 64 KiB from memory that is not pinned, which may block their thread.
    pub blocking_uploads: u64,
    /// The uploads from pinned memory that were queued while one from other pinned memory was still running.
    pub overlapped_uploads: u64,
    /// The virtual nanoseconds for which it ran kernels.
    pub(crate) busy: u64,
}

/// The accounts of every GPU at one moment. It displays as a table.
#[repr(C)]
#[derive(Clone, Default, PartialEq, Eq)]
pub struct Report {
    pub(crate) count: usize,
    pub(crate) gpus: [Usage; MAX_GPUS],
    /// Indexed by source, then by destination.
    pub(crate) links: [[Copies; MAX_GPUS]; MAX_GPUS],
    pub(crate) over_peer_access: Copies,
    pub(crate) pinned: u64,
    pub(crate) is_timed: bool,
    pub(crate) nanoseconds: u64,
}

impl Report {
    /// Each GPU's accounts, by ordinal.
    pub fn gpus(&self) -> &[Usage] {
        &self.gpus[..self.count]
    }

    /// One GPU's accounts.
    ///
    /// # Panics
    /// If the machine has no such GPU.
    pub fn gpu(&self, ordinal: usize) -> Usage {
        self.gpus()[ordinal]
    }

    /// The virtual time since the machine was taken or reset, until every thread and all their work have finished.
    ///
    /// # Panics
    /// If the GPUs are not known cards, and so have no clock.
    pub fn seconds(&self) -> f64 {
        assert!(
            self.is_timed,
            "GPUs that are given only by size have no clock; name their cards, as in \
             `--gpus \"4xRTX A6000\"` or with `Setup::cards`"
        );
        self.nanoseconds as f64 / 1e9
    }

    /// The share of [that time](Self::seconds) in which a GPU ran kernels.
    ///
    /// # Panics
    /// If the machine has no such GPU, or no clock.
    pub fn busy_share(&self, ordinal: usize) -> f64 {
        self.gpu(ordinal).busy as f64 / (self.seconds() * 1e9).max(1.)
    }

    /// The direct copies from one GPU to another.
    ///
    /// # Panics
    /// If the machine lacks either GPU.
    pub fn between(&self, from: usize, to: usize) -> Copies {
        self.links[..self.count][from][..self.count][to]
    }

    /// All direct copies between two different GPUs.
    pub fn between_gpus(&self) -> Copies {
        self.links.iter().flatten().copied().sum()
    }

    /// Those of them that had peer access. The driver sends the others through the host.
    pub fn over_peer_access(&self) -> Copies {
        self.over_peer_access
    }

    /// The bytes of host memory that are pinned now.
    pub fn pinned(&self) -> u64 {
        self.pinned
    }

    /// The times that a thread waited for any GPU.
    pub fn waits(&self) -> u64 {
        self.gpus().iter().map(|gpu| gpu.waits).sum()
    }

    /// All uploads.
    pub fn uploads(&self) -> Copies {
        self.gpus().iter().map(|gpu| gpu.uploads).sum()
    }

    /// All downloads.
    pub fn downloads(&self) -> Copies {
        self.gpus().iter().map(|gpu| gpu.downloads).sum()
    }
}

pub(crate) fn size(bytes: u64) -> String {
    [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")]
        .into_iter()
        .find(|(shift, _)| bytes >> shift > 0)
        .map_or(format!("{bytes} B"), |(shift, unit)| {
            format!("{:.2} {unit}", bytes as f64 / (1u64 << shift) as f64)
        })
}

impl fmt::Display for Copies {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{} ({})", self.count, size(self.bytes)))
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(
            f,
            "virtual GPU {:>11} {:>11} {:>11} {:>20} {:>20}",
            "capacity", "live", "peak", "copies from host", "copies to host"
        )?;
        for (ordinal, gpu) in self.gpus().iter().enumerate() {
            let [capacity, live, peak] = [gpu.capacity, gpu.live, gpu.peak].map(size);
            write!(
                f,
                "{ordinal:>11} {capacity:>11} {live:>11} {peak:>11} {:>20} {:>20}",
                gpu.uploads, gpu.downloads
            )?;
            let ran_out = gpu.out_of_memory > 0;
            writeln!(f, "{}", if ran_out { "  ran out of memory" } else { "" })?;
        }
        write!(f, "copies between GPUs: {}", self.between_gpus())?;
        for (from, row) in self.links.iter().enumerate() {
            for (to, copies) in row.iter().enumerate().filter(|(_, c)| c.count > 0) {
                write!(f, "\n  {from} -> {to}: {copies}")?;
            }
        }
        if self.is_timed {
            write!(f, "\nvirtual time: {:.6} s", self.seconds())?;
            for gpu in 0..self.count {
                write!(f, "\n  GPU {gpu}: {:.0}% busy", 100. * self.busy_share(gpu))?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
