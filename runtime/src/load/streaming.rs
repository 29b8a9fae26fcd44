//! Sets up the offload that a plan asks for.

use std::collections::HashMap;
use std::sync::Arc;

use candle_core::{DType, Tensor};
use shardable_planner::Place;

use super::placement::PlannedDevices;
use crate::elements::is_plain;
use crate::error::Result;
use crate::offload::{Budget, Pager};
use crate::survey::{Form, Hold, PlannedUnit, Request, Survey, Trace};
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
        for ((place, device), are_experts) in
            placement.devices().flat_map(|it| [(it, false), (it, true)])
        {
            let is_paged = |(index, unit): &(usize, &PlannedUnit)| {
                // The CPU reads a fused weight where it is.
                let is_read_in_place = survey.units[*index].fused.is_some() && !unit.is_in_pieces;
                unit.executes == place
                    && unit.stored != place
                    && unit.is_expert == are_experts
                    && !is_read_in_place
            };
            let offloaded: Vec<_> = placement
                .units
                .iter()
                .enumerate()
                .filter(is_paged)
                .collect();
            if offloaded.is_empty() {
                continue;
            }
            let usage = placement.plan.device(place);
            let pager = match are_experts {
                true => {
                    Pager::for_experts(device, usage.map_or(0, |usage| usage.expert_room), source)
                }
                false => Pager::start(device, usage.map_or(0, |usage| usage.slots), source),
            };
            let names = placement
                .units
                .iter()
                .map(|unit| unit.name.clone())
                .collect();
            let pager = Arc::new(pager?.within(Budget::new(&placement.plan, place, names)));
            for (index, planned) in offloaded {
                streaming.pagers.insert(index, pager.clone());
                let direct = survey.units[index]
                    .claims
                    .iter()
                    .filter(|claim| claim.hold == Hold::Direct && !planned.is_in_pieces);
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
