//! Virtual GPUs that run candle's CUDA path on any machine.
//!
//! `cargo shard-lint simulate --gpus 4x24GiB -- test --features cuda` builds unmodified candle
//! against a stand-in for the CUDA toolkit. By default its driver only keeps accounts, so a model
//! of any size meets candle's real device checks and makes its real allocations. With `--compute`,
//! or [`Setup::compute`], it also runs candle's kernels, on the CPU.
//!
//! A test that runs under that command controls the machine through [`VirtualGpus`]:
//!
//! ```no_run
//! use shardable_simulator::{GIB, VirtualGpus};
//!
//! let gpus = VirtualGpus::exclusive(&[24 * GIB; 2])?;
//! // Load a model.
//! gpus.reset();
//! // Decode one token.
//! let report = gpus.report();
//! assert_eq!(report.between_gpus().count, 1);
//! assert!(report.gpu(0).peak < 20 * GIB);
//! # Ok::<(), shardable_simulator::Error>(())
//! ```

mod cards;
mod driver;
mod error;
mod machine;
mod protocol;
mod report;
mod setup;
mod sources;
mod toolkit;

#[doc(hidden)]
pub use driver::{is_virtual, keeps_values, races_during};
pub use error::Error;
pub use machine::{Fault, VirtualGpus};
#[doc(hidden)]
pub use protocol::{LAUNCH_NANOSECONDS, QUEUE_DEPTH};
pub use report::{Copies, MAX_GPUS, Report, Usage};
pub use setup::Setup;
pub use shardable_planner::Card;
pub use toolkit::Toolkit;

/// The bytes in a mebibyte.
pub const MIB: u64 = 1 << 20;
/// The bytes in a gibibyte.
pub const GIB: u64 = 1 << 30;
