//! The lints for PyTorch models.
//!
//! Each module imports only those before it: `definitions`, `allow`, `headline`, `findings`.

mod allow;
mod definitions;
mod findings;
mod headline;

pub(crate) use self::allow::is_join_allowed;
pub use self::definitions::{ALL, named};
pub(crate) use self::findings::{run, unanalysed};
