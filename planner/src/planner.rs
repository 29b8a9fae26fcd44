//! The planner's builder. `planning.rs` has what it does.

use std::collections::BTreeMap;

use crate::{
    Description, DeviceMap, Engine, MaxMemory, Place, Profile, Settings, Strategy, Ties, Workload,
};

/// Plans one model for one set of budgets.
#[derive(Debug, Clone)]
#[must_use]
pub struct Planner<'a> {
    pub(crate) description: &'a Description,
    pub(crate) budgets: MaxMemory,
    pub(crate) settings: Settings,
    /// The most room that a device's offloaded experts get, where an earlier plan has settled that.
    pub(crate) room_limits: BTreeMap<Place, u64>,
}

impl<'a> Planner<'a> {
    /// The share of each GPU's budget that the loader keeps free when it is given no workload.
    pub const DEFAULT_HEADROOM: f64 = 0.1;

    /// A planner that counts only weights and buffers, and balances them.
    pub fn new(description: &'a Description, budgets: MaxMemory) -> Self {
        Self {
            description,
            budgets,
            settings: Settings::default(),
            room_limits: BTreeMap::new(),
        }
    }

    /// Sets every option at once.
    #[doc(hidden)]
    pub fn settings(mut self, settings: Settings) -> Self {
        self.settings = settings;
        self
    }

    /// Sets how to spread the model.
    pub fn strategy(mut self, strategy: Strategy) -> Self {
        self.settings.strategy = strategy;
        self
    }

    /// Pins some or all units.
    pub fn device_map(mut self, map: DeviceMap) -> Self {
        self.settings.map = map;
        self
    }

    /// Leaves room for this work.
    pub fn workload(mut self, workload: Workload) -> Self {
        self.settings.workload = Some(workload);
        self
    }

    /// Takes the workload's memory from measurements. With no workload, the profile's largest is used.
    pub fn profile(mut self, profile: Profile) -> Self {
        self.settings.profile = Some(profile);
        self
    }

    /// Keeps this share of each GPU's budget free, beyond what any workload needs.
    pub fn headroom(mut self, share: f64) -> Self {
        self.settings.headroom = Some(share);
        self
    }

    /// Sets how many copies of a tied weight there may be.
    pub fn ties(mut self, ties: Ties) -> Self {
        self.settings.ties = ties;
        self
    }

    /// Computes offloaded units and experts on the CPU, instead of streaming their weights to a GPU.
    pub fn compute_on_cpu(mut self, enabled: bool) -> Self {
        self.settings.compute_on_cpu = enabled;
        self
    }

    /// Never parts a child from its layer, unless a device map does.
    pub fn whole_layers(mut self, enabled: bool) -> Self {
        self.settings.whole_layers = enabled;
        self
    }

    /// Leaves no room on the first GPU for the result, which by default comes back there.
    pub fn results_in_place(mut self, enabled: bool) -> Self {
        self.settings.results_in_place = enabled;
        self
    }

    /// Counts every token's keys and values at full size, even where a window, a latent or a shared cache would let a
    /// layer keep less. This always holds for the description of a Rust model, whose code may keep them.
    pub fn full_cache(mut self, enabled: bool) -> Self {
        self.settings.full_cache = enabled;
        self
    }

    /// Plans by the rules of another program, for export to it. Its rules replace [`ties`](Self::ties).
    ///
    /// vLLM and llama.cpp always keep a cache. With no workload, they get the longest context that the GPUs hold.
    pub fn engine(mut self, engine: Engine) -> Self {
        self.settings.engine = Some(engine);
        self
    }

    /// For llama.cpp: the first so many GPUs are RPC servers.
    pub fn remote_gpus(mut self, count: usize) -> Self {
        self.settings.remote_gpus = count;
        self
    }

    pub(crate) fn headroom_share(&self) -> f64 {
        self.settings.headroom.unwrap_or(0.0)
    }

    pub(crate) fn effective_workload(&self) -> Option<Workload> {
        let measured = || self.settings.profile.as_ref()?.largest_workload();
        let workload = self.settings.workload.or_else(measured)?;
        // A profile is of the workload as it was measured.
        let engine = self
            .settings
            .engine
            .filter(|_| self.settings.profile.is_none());
        Some(engine.map_or(workload, |engine| engine.runs(workload)))
    }
}
