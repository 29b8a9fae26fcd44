//! The options of planning, which the planner and the loader share.

use crate::{DeviceMap, Engine, Profile, Strategy, Ties, Workload};

/// Each field is described at the method of [`Planner`](crate::Planner) that sets it.
#[derive(Debug, Clone, Default)]
#[allow(missing_docs)]
pub struct Settings {
    pub strategy: Strategy,
    pub map: DeviceMap,
    pub workload: Option<Workload>,
    pub profile: Option<Profile>,
    pub headroom: Option<f64>,
    pub ties: Ties,
    pub compute_on_cpu: bool,
    pub whole_layers: bool,
    pub results_in_place: bool,
    pub full_cache: bool,
    pub engine: Option<Engine>,
    pub remote_gpus: usize,
}
