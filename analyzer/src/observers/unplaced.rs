//! Where does code count on the device of something that no plan places: a global, or a skipped field?

use crate::domain::HOST;
use crate::flow::{At, Event, Observer, Scene};
use crate::ids::{FnId, Src, TypeId};
use crate::report::Location;

#[derive(Default)]
pub(crate) struct Unplaced {
    pub found: Vec<At<Reach>>,
    /// The methods of children that belong to no type, as those of a blanket impl do.
    pub unowned: Vec<FnId>,
}

#[derive(Clone)]
pub(crate) struct Reach {
    pub name: String,
    pub location: Location,
    /// The skipped field, unless it is a global.
    pub field: Option<(TypeId, usize)>,
    /// What is done with it, as the end of a sentence.
    pub deed: &'static str,
}

impl Observer for Unplaced {
    fn see(&mut self, event: &Event, scene: &Scene) {
        let (sources, program) = (scene.sources, scene.program);
        let is_placed =
            |source: &Src| sources[*source].unplaced.is_none() && sources.device(*source) != HOST;
        let is_method = scene.own.function.is_some_and(|id| program.is_method(id));
        let (involved, deed) = match *event {
            Event::Meets { sources, .. } if sources.iter().any(is_placed) => {
                (sources, "meets other tensors")
            }
            Event::Calls(sources) => (sources, "is given to a child"),
            Event::Stores {
                sources,
                is_kept: true,
            } if is_method => (sources, "is stored"),
            Event::Returns { tensors, .. } if is_method => (tensors, "is returned"),
            Event::Sends { targets, .. } => {
                let unowned = targets
                    .iter()
                    .filter(|target| program.target(**target).candidates().is_empty());
                return self.unowned.extend(unowned);
            }
            _ => return,
        };
        for origin in involved
            .iter()
            .filter_map(|source| sources[*source].unplaced)
        {
            let (origin, function) = (&sources[origin], scene.own.function);
            let reach = Reach {
                name: origin.label.trim_matches('`').into(),
                location: origin.location,
                field: origin.field,
                deed,
            };
            // Report each global or skipped field once in a function: later uses repeat the same mistake.
            let mut known = self.found.iter();
            if !known.any(|it| it.function == function && it.what.location == reach.location) {
                scene.at(reach).add_to(&mut self.found);
            }
        }
    }
}
