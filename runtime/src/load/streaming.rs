//! Sets up the offload that a plan asks for.

use std::collections::HashMap;
use std::sync::Arc;

use candle_core::{DType, Tensor};
use shardable_planner::Place;

use super::placement::PlannedDevices;
use crate::error::Result;
use crate::offload::Pager;
use crate::survey::{Hold, Survey};
use crate::weights::{Source, is_plain};

pub(super) struct Streaming {
    /// The pager of each unit that has streamed weights.
    pagers: HashMap<usize, Arc<Pager>>,
    /// The unit of each such weight, and whether it waits in host memory.
    weights: HashMap<String, (usize, bool)>,
}

impl Streaming {
    pub fn new(
        survey: &Survey,
        holders: &HashMap<String, Vec<usize>>,
        placement: &PlannedDevices,
        source: &Source,
    ) -> Result<Self> {
        let mut streaming = Self {
            pagers: HashMap::new(),
            weights: HashMap::new(),
        };
        for (place, device) in placement.devices() {
            let planned = placement.plan.units().iter().enumerate();
            let offloaded: Vec<_> = planned
                .filter(|(_, unit)| unit.executes == place && unit.stored != place)
                .collect();
            if offloaded.is_empty() {
                continue;
            }
            let room = placement.plan.device(place).map_or(0, |usage| usage.slots);
            let pager = Arc::new(Pager::start(device, room, source)?);
            for (index, planned) in offloaded {
                streaming.pagers.insert(index, pager.clone());
                let direct = survey.units[index]
                    .claims
                    .iter()
                    .filter(|claim| claim.hold == Hold::Direct);
                // The blocks of a quantized layer are added as it is built.
                let own = direct
                    .map(|claim| &survey.requests[claim.request])
                    .filter(|request| !request.is_packed() && holders[&request.name].len() == 1);
                streaming.weights.extend(
                    own.map(|request| {
                        (request.name.clone(), (index, planned.stored == Place::Cpu))
                    }),
                );
            }
        }
        Ok(streaming)
    }

    /// A weight, if it is streamed.
    pub fn weight(&self, name: &str, dtype: DType) -> Option<candle_core::Result<Tensor>> {
        let &(unit, in_memory) = self.weights.get(name).filter(|_| is_plain(dtype))?;
        Some(self.pagers[&unit].weight(unit, name, dtype, in_memory))
    }

    pub fn pager(&self, unit: usize) -> Option<Arc<Pager>> {
        self.pagers.get(&unit).cloned()
    }
}
