//! Where may candle's own `to_device` copy between two GPUs?

use crate::domain::{HOST, Kind};
use crate::flow::{At, Event, Observer, Scene, Viewpoint};
use crate::ids::Src;

#[derive(Default)]
pub(crate) struct PlainBridges {
    /// Each bridge, at its own location: one in a helper is not attributed to the helper's call.
    pub found: Vec<At<Ends>>,
}

/// The reasons why the two ends of a bridge may be on different devices even in a type that is not split.
pub(crate) struct Ends {
    /// Its target is an element of one of the type's lists.
    pub is_listed: bool,
    /// One end is a global.
    pub is_global: bool,
}

impl Observer for PlainBridges {
    fn see(&mut self, event: &Event, scene: &Scene) {
        let Event::Bridges {
            inputs,
            target,
            is_ordered: false,
        } = *event
        else {
            return;
        };
        let (sources, to) = (scene.sources, scene.sources.device(target));
        // Outside the models, a tensor that did not come from a model is most likely on the host.
        let is_models =
            |source: &Src| sources[*source].kind == Kind::Output || sources[*source].is_of_child();
        let may_be_on_gpu = |from: Src| {
            !matches!(scene.viewpoint, Viewpoint::Caller)
                || is_models(&from)
                || sources[from].inputs.iter().any(is_models)
        };
        let crosses = |input: &Src| {
            let from = sources.device(*input);
            from != HOST
                && (from != to || sources[to].many)
                && (may_be_on_gpu(from) || is_models(input))
        };
        if to != HOST && inputs.iter().any(crosses) {
            let ends = Ends {
                is_listed: sources[to].listed && sources[to].own_field.is_some(),
                is_global: inputs
                    .iter()
                    .chain([&target])
                    .any(|end| sources[*end].unplaced.is_some()),
            };
            scene.here(ends).add_to(&mut self.found);
        }
    }
}
