//! Tests of the planner through its public API.

mod advice;
mod bare;
mod caches;
mod common;
mod engines;
mod formats;
mod maps;
mod offload;
mod optimal;
mod parsers;
mod pins;
mod strategies;
mod together;
mod workloads;
