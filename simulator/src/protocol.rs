//! What the library and the driver agree on, beside the layout of a report.
//!
//! Both compile this file. The driver's control functions carry the version of this agreement in
//! their names (`shardable_v1_…`), so a mismatched pair fails to bind and never misreads.

/// The variable that lists each GPU's capacity in bytes, separated by commas.
pub const CAPACITIES_VARIABLE: &str = "SHARDABLE_VIRTUAL_GPUS";

/// A direct copy between two GPUs returns an error.
pub const COPY_FAILS: u32 = 0;
/// A direct copy between two GPUs succeeds and writes zeros.
pub const COPY_DELIVERS_ZEROS: u32 = 1;
/// A GPU reports that it has no memory.
pub const PROBE_RETURNS_ZERO: u32 = 2;

/// The log of calls that were refused.
pub const VIOLATIONS: u32 = 0;
/// The log of accesses that no synchronization orders.
pub const RACES: u32 = 1;
