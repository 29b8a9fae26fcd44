//! Sets up the offload that a plan asks for.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use candle_core::Tensor;
use shardable_planner::Place;

use super::placement::Placement;
use crate::call::registry::Home;
use crate::error::Result;
use crate::offload::{Slots, Spec, Streamer};
use crate::survey::{Hold, Survey};
use crate::weights::Weights;

/// The offloaded units, by the device that runs them.
pub(super) struct Streaming {
    streamers: Vec<Arc<Streamer>>,
    /// For each offloaded unit of the plan, its streamer and its number there.
    units: HashMap<usize, (usize, usize)>,
}

impl Streaming {
    pub fn new(survey: &Survey, placement: &Placement, weights: &Arc<Weights>) -> Result<Self> {
        let mut holders: HashMap<&str, HashSet<_>> = HashMap::new();
        for (index, unit) in survey.units.iter().enumerate() {
            for request in unit
                .claims
                .iter()
                .map(|claim| &survey.requests[claim.request])
            {
                holders
                    .entry(&request.name)
                    .or_default()
                    .insert((index, request.dtype));
            }
        }
        let mut streaming = Self {
            streamers: Vec::new(),
            units: HashMap::new(),
        };
        for (place, device) in placement.devices() {
            let planned = placement.plan.units().iter().enumerate();
            let offloaded: Vec<_> = planned
                .filter(|(_, unit)| unit.executes == place && unit.stored != place)
                .collect();
            let Some(&(first, _)) = offloaded.first() else {
                continue;
            };
            let mut specs = Vec::new();
            for (index, planned) in offloaded {
                let direct = survey.units[index]
                    .claims
                    .iter()
                    .filter(|claim| claim.hold == Hold::Direct);
                let mut seen = HashSet::new();
                let own = direct.map(|claim| &survey.requests[claim.request]);
                let own = own.filter(|request| {
                    // A quantized layer streams its own blocks.
                    !request.is_packed
                        && holders[request.name.as_str()].len() == 1
                        && seen.insert(&request.name)
                });
                let weights = own.map(|request| {
                    (
                        request.name.clone(),
                        request.dtype,
                        request.shape.iter().product(),
                    )
                });
                streaming
                    .units
                    .insert(index, (streaming.streamers.len(), specs.len()));
                specs.push(Spec {
                    name: planned.name.clone(),
                    weights: weights.collect(),
                    in_memory: planned.stored == Place::Cpu,
                });
            }
            let streamer = Slots::new(specs, device, weights.clone()).and_then(Streamer::start);
            streaming.streamers.push(Arc::new(
                streamer.map_err(|error| placement.failure(first, error))?,
            ));
        }
        Ok(streaming)
    }

    /// A weight of this unit as a view of its slot, if it is streamed.
    pub fn view(&self, unit: usize, name: &str) -> candle_core::Result<Option<Tensor>> {
        self.units
            .get(&unit)
            .map_or(Ok(None), |(streamer, number)| {
                self.streamers[*streamer].slots().view(*number, name)
            })
    }

    pub fn home(&self, unit: usize) -> Home {
        self.units
            .get(&unit)
            .map_or(Home::Resident, |(streamer, number)| {
                Home::Offloaded(self.streamers[*streamer].clone(), *number)
            })
    }
}
