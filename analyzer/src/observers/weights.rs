//! Is a child's weight read with nothing to keep it in place?

use std::collections::HashSet;

use crate::domain::Kind;
use crate::flow::{At, Event, Observer, Scene, Viewpoint};
use crate::ids::{FnId, Src};
use crate::report::Origin;

#[derive(Default)]
pub(crate) struct WeightReads {
    /// The reads of weights that meet no other value. A weight that does meet one is reported as a join instead.
    pub found: Vec<At<Origin>>,
    /// The weights that were computed with, and by which function.
    read: Vec<(Src, Option<FnId>)>,
    /// Devices that something was bridged to, or that a join is reported for.
    settled: HashSet<Src>,
}

impl Observer for WeightReads {
    fn see(&mut self, event: &Event, scene: &Scene) {
        let sources = scene.sources;
        let is_weight = |source: &Src| sources[*source].kind == Kind::Weight;
        let device = |source: &Src| sources.device(*source);
        match *event {
            Event::Uses(used) if matches!(scene.viewpoint, Viewpoint::Methods(_)) => {
                let weights = used.iter().copied().filter(is_weight);
                (self.read).extend(weights.map(|weight| (weight, scene.own.function)));
            }
            // The runtime keeps a weight resident once it is handed to a call.
            Event::Meets { sources: given, .. } | Event::Calls(given) => {
                self.settled.extend(given.iter().map(device))
            }
            Event::Bridges { inputs, target, .. } => {
                // Where two weights meet, one of them has to move.
                let to = &sources[target];
                let is_to_weight = to.kind == Kind::Parameter
                    || to.kind == Kind::StoredDevice && to.inputs.iter().any(is_weight);
                if is_to_weight || !inputs.iter().any(is_weight) {
                    self.settled
                        .extend(inputs.iter().chain([&target]).map(device));
                }
            }
            Event::Returns { .. } => {
                let settled = std::mem::take(&mut self.settled);
                self.read
                    .retain(|(weight, _)| !settled.contains(&device(weight)));
                for (weight, function) in self.read.drain(..) {
                    let (location, what) = (sources[weight].location, sources.origin(weight));
                    At::new(function, location, what).add_to(&mut self.found);
                }
            }
            _ => {}
        }
    }
}
