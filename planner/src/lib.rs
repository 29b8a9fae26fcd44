//! Turns sizes and memory budgets into a placement plan.
//!
//! A [`Planner`] takes a [`Description`] of a model and a [`MaxMemory`], and gives a [`Plan`].
//! It is a pure function: it reads no file and asks no device.

mod adapters;
mod advice;
mod bare;
mod budget;
mod card;
mod child;
mod config;
mod demand;
mod description;
mod does_not_fit;
mod engine;
mod error;
mod estimate;
mod fingerprint;
mod gguf;
mod grain;
mod holdings;
mod job;
mod json;
mod listed_gpus;
mod loaded_names;
mod map;
mod model;
mod names;
mod needs;
mod nvidia_smi;
mod pasted;
mod paths;
mod piece;
mod place;
mod plan;
mod planner;
mod planning;
mod profile;
mod remedy;
mod search;
mod settings;
mod size;
mod strategy;
mod timing;
mod together;
mod usage;
mod workload;

pub use budget::MaxMemory;
pub use card::Card;
#[doc(hidden)]
pub use child::{Child, ChildKind};
pub use description::Description;
#[doc(hidden)]
pub use description::{TensorKind, TensorSpec, Unit};
pub use does_not_fit::DoesNotFit;
pub use engine::Engine;
pub use error::PlanError;
#[doc(hidden)]
pub use gguf::Gguf;
#[doc(hidden)]
pub use listed_gpus::{ListedGpus, bus_id};
#[doc(hidden)]
pub use loaded_names::AdapterNames;
pub use map::DeviceMap;
pub use place::Place;
pub use plan::{Placement, Plan, Speed};
pub use planner::Planner;
pub use profile::Profile;
#[doc(hidden)]
pub use profile::UnitProfile;
pub use remedy::Remedy;
#[doc(hidden)]
pub use settings::Settings;
#[doc(hidden)]
pub use size::{Bytes, parse_size};
pub use strategy::{Strategy, Ties};
pub use usage::Usage;
pub use workload::{Optimizer, Workload};
