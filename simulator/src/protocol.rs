//! What the library and the driver agree on, beside a setup's text and the layout of a report.
//!
//! Both compile this file. The driver's control functions carry the version of this agreement in
//! their names (`shardable_v4_…`), so a mismatched pair fails to bind and never misreads.

/// The variable that describes the command line's GPUs, as `Setup::encode` writes them.
pub const SETUP_VARIABLE: &str = "SHARDABLE_VIRTUAL_GPUS";
/// The variable that names a file, to which each process adds the races that no test answers for.
pub const RACES_VARIABLE: &str = "SHARDABLE_VIRTUAL_RACES";
/// The variable that names a file, to which each process adds the events of its timeline, one a line.
pub const TIMELINE_VARIABLE: &str = "SHARDABLE_VIRTUAL_TIMELINE";

/// The compute capability that kernels count as built for by default, written as in `CUDA_COMPUTE_CAP`.
pub const BUILT_FOR: u32 = 80;

/// What a launch or a copy costs the thread that queues it, on the virtual clock.
pub const LAUNCH_NANOSECONDS: u64 = 5_000;
/// The unfinished launches and copies that a stream holds. One more blocks its thread.
pub const QUEUE_DEPTH: usize = 1024;

/// A direct copy between two GPUs returns an error.
pub const COPY_FAILS: u32 = 0;
/// A direct copy between two GPUs succeeds and writes zeros.
pub const COPY_DELIVERS_ZEROS: u32 = 1;
/// A GPU reports that it has no memory.
pub const PROBE_RETURNS_ZERO: u32 = 2;
/// A GPU's streams do not wait for events.
pub const WAITS_ARE_IGNORED: u32 = 3;
/// Two GPUs cannot be given access to each other.
pub const NO_PEER_ACCESS: u32 = 4;
/// A copy between two GPUs writes zeros while they have access to each other.
pub const PEER_ACCESS_DELIVERS_ZEROS: u32 = 5;
/// A GPU's new buffers hold what freed ones of their size held.
pub const MEMORY_IS_REUSED: u32 = 6;
/// A GPU's driver cannot read the PTX of the program's toolkit.
pub const DRIVER_IS_TOO_OLD: u32 = 7;

/// The log of calls that were refused.
pub const VIOLATIONS: u32 = 0;
/// The log of accesses that no synchronization orders.
pub const RACES: u32 = 1;
