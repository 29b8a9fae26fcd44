//! What can go wrong in setting up virtual GPUs.

use std::path::PathBuf;

use crate::MAX_GPUS;

/// A failure to build or to reach the virtual GPUs.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The process was not started on virtual GPUs.
    #[error(
        "this process has no virtual GPUs; start it with \
         `cargo shard-lint simulate --gpus 2x24GiB -- test --features cuda`"
    )]
    NotSimulated,
    /// The driver could not be loaded, or speaks another version of the protocol.
    #[error(
        "cannot use the virtual driver: {0}; install the cargo-shard-lint that has the same \
         version as shardable-simulator"
    )]
    Driver(String),
    /// The calling thread already holds the machine, so waiting for it would never end.
    #[error("this thread already holds the virtual GPUs; drop the first `VirtualGpus`")]
    AlreadyHeld,
    /// More GPUs were asked for than the driver can keep accounts of.
    #[error("{0} virtual GPUs were asked for; the limit is {MAX_GPUS}")]
    TooManyGpus(usize),
    /// The host is not Linux.
    #[error("virtual GPUs need Linux; use a container or WSL")]
    UnsupportedHost,
    /// A file could not be written, or a program could not be started.
    #[error("cannot use {}", path.display())]
    Io {
        /// The file or program.
        path: PathBuf,
        /// The cause.
        source: std::io::Error,
    },
    /// The stand-in toolkit did not build.
    #[error(
        "cargo could not build the virtual toolkit, which needs Rust 1.95 or later and a few of \
         the crates that candle uses:\n{0}"
    )]
    Compile(String),
    /// The target folder cannot be part of a search path.
    #[error("{} has a colon in it; set CARGO_TARGET_DIR to a folder without one", .0.display())]
    UnsearchablePath(PathBuf),
}
