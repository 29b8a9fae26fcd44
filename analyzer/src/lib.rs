//! Finds where a candle model can be cut between devices.
//!
//! Source is lowered to a small form of its own (`lower`, `ir`), indexed (`program`), and evaluated (`flow`) on the
//! values of the `domain`. The `observers` note the *joins*, operations on tensors from different sources, and whatever
//! else a lint needs. From those come each type's verdict (`verdicts`) and the findings of the `lints`. The macros
//! enter through [`check`], and the command through `Project`, which the `files` feature provides.

// The macros use a small part of this crate.
#![cfg_attr(not(feature = "files"), allow(dead_code, unused_imports))]

pub mod attrs;
pub mod check;
pub mod lints;
pub mod report;
pub mod routing;

mod apart;
mod contract;
mod domain;
mod edit;
mod flow;
mod ids;
mod ir;
mod library;
mod lower;
mod observers;
mod program;
mod scan;
mod trace;
mod verdicts;

#[cfg(feature = "files")]
mod fix;
#[cfg(feature = "files")]
pub mod front_end;
#[cfg(feature = "files")]
mod project;

#[cfg(feature = "files")]
pub use {
    edit::options::{Apart, FixOptions, Optional},
    fix::{Change, Fix, FixError, FixedModel, Note, Outcome},
    project::{Analysis, MAX_FILE_BYTES, Project},
    report::SourceFile,
};
