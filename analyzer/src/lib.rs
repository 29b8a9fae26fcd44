//! Finds where a candle model can be cut between devices.
//!
//! Source is lowered to a small form of its own (`lower`, `ir`), indexed (`program`), and evaluated (`flow`) on the
//! values of the `domain`. The `observers` note the *joins*, operations on tensors from different sources, and whatever
//! else a lint needs. From those come each type's verdict (`verdicts`) and the findings of the `lints`. The macros
//! enter through [`check`], and the command through `Project`, which the `files` feature provides.

pub mod attrs;
pub mod check;
pub mod lints;
pub mod report;
pub mod routing;

mod domain;
mod flow;
mod ids;
mod ir;
mod library;
mod lower;
mod observers;
mod program;
mod scan;
mod verdicts;

#[cfg(feature = "files")]
pub mod front_end;

#[cfg(feature = "files")]
mod contract;
#[cfg(feature = "files")]
mod edit;
#[cfg(feature = "files")]
mod fix;
#[cfg(feature = "files")]
mod project;
#[cfg(feature = "files")]
mod trace;

#[cfg(feature = "files")]
pub use {
    edit::options::FixOptions, edit::options::Optional, fix::Change, fix::Fix, fix::FixError,
    fix::FixedModel, fix::Note, fix::Outcome,
};
#[cfg(feature = "files")]
pub use {project::Analysis, project::MAX_FILE_BYTES, project::Project, report::SourceFile};
