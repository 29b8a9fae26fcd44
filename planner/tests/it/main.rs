//! Tests of the planner through its public API.

mod adapter_names;
mod advice;
mod bare;
mod caches;
mod cards;
mod children;
mod common;
mod engines;
mod fastest;
mod formats;
mod maps;
mod nvidia_smi;
mod offload;
mod optimal;
mod parsers;
mod pins;
mod published;
mod speed;
mod strategies;
mod together;
mod transformers;
mod workloads;
