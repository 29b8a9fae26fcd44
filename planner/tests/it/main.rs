//! Tests of the planner through its public API.

mod bare;
mod common;
mod formats;
mod maps;
mod offload;
mod optimal;
mod parsers;
mod strategies;
mod together;
mod workloads;
