//! Finds where a candle model can be cut between devices.
//!
//! Source is lowered to a small form of its own (`lower`, `ir`), indexed (`program`), and
//! interpreted (`flow`) to find *joins*: operations on tensors from different sources. From those
//! come each type's verdict (`verdicts`) and the findings of the `lints`. The macros enter through
//! [`check`], and the command through `Project`, which the `files` feature provides.

// Without `files`, what only the command reads is still computed.
#![cfg_attr(not(feature = "files"), allow(dead_code, unused_imports))]

pub mod attrs;
pub mod check;
pub mod lints;
pub mod report;
pub mod routing;

#[cfg(feature = "files")]
mod fix;
mod flow;
mod foreign;
mod ir;
mod lower;
mod program;
#[cfg(feature = "files")]
mod project;
mod scan;
mod verdicts;

#[cfg(feature = "files")]
pub use fix::{Change, Fix, FixError, FixOptions, Note};
#[cfg(feature = "files")]
pub use project::{Analysis, MAX_FILE_BYTES, Project, SourceFile};
