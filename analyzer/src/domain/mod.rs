//! What the analysis computes with: values, the sources of their tensors, merges and joins.
//!
//! Nothing here knows Rust. A front end gives its own notion of a type, and answers a few questions through
//! [`Language`]. `docs/architecture.md` states what a value means, and why the merge is sound.

mod join;
mod merge;
mod place;
mod source;
#[cfg(test)]
mod tests;
mod value;

pub(crate) use join::{Cause, Operation, group_attention};
pub(crate) use merge::{Language, Merger};
pub(crate) use place::{Access, Key, Place};
pub(crate) use source::{HOST, Kind, Layers, Source, Sources};
pub(crate) use value::{Collection, Value};
