//! Sets up the offload that a plan asks for.

use std::collections::HashMap;
use std::sync::Arc;

use candle_core::{DType, Tensor};
use shardable_planner::Place;

use super::placement::PlannedDevices;
use crate::elements::is_plain;
use crate::error::Result;
use crate::offload::{Budget, Pager};
use crate::survey::{Form, Hold, Request, Survey, Trace};
use crate::weights::Source;

pub(super) struct Streaming {
    /// The pager of each unit that has streamed weights.
    pagers: HashMap<usize, Arc<Pager>>,
    /// The unit of each such weight, dense or packed, and whether it waits in host memory.
    weights: HashMap<(String, Form), (usize, bool)>,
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
            let pager = Arc::new(
                Pager::start(device, room, source)?.within(Budget::new(&placement.plan, place)),
            );
            for (index, planned) in offloaded {
                streaming.pagers.insert(index, pager.clone());
                let direct = survey.units[index]
                    .claims
                    .iter()
                    .filter(|claim| claim.hold == Hold::Direct);
                let own = direct
                    .map(|claim| &survey.requests[claim.request])
                    .filter(|request| holders[&request.name].len() == 1);
                streaming.weights.extend(own.map(|request| {
                    (
                        (request.name.clone(), request.form),
                        (index, planned.stored == Place::Cpu),
                    )
                }));
            }
        }
        Ok(streaming)
    }

    /// A dense weight, if it is streamed. The blocks of a quantized layer are added as it is built.
    pub fn weight(&self, name: &str, dtype: DType) -> Option<candle_core::Result<Tensor>> {
        let &(unit, in_memory) = self
            .weights
            .get(&(name.into(), Form::Dense))
            .filter(|_| is_plain(dtype))?;
        Some(self.pagers[&unit].weight(unit, name, dtype, in_memory))
    }

    /// The streamed weight that a tensor is a view of, if any, and its pager.
    pub fn of_trace<'a>(
        &self,
        survey: &'a Survey,
        trace: Option<&Trace>,
    ) -> Option<(&'a Request, Arc<Pager>)> {
        let &Trace::View(request) = trace? else {
            return None;
        };
        let request = &survey.requests[request];
        let (unit, _) = self.weights.get(&(request.name.clone(), request.form))?;
        Some((request, self.pager(*unit)?)).filter(|_| is_plain(request.dtype))
    }

    pub fn pager(&self, unit: usize) -> Option<Arc<Pager>> {
        self.pagers.get(&unit).cloned()
    }
}
