//! Is all that a method returns on one device?

use crate::flow::{Event, Observer, Scene};
use crate::ids::FnId;

#[derive(Default)]
pub(crate) struct Results {
    pub found: Vec<(FnId, bool)>,
}

impl Observer for Results {
    fn see(&mut self, event: &Event, scene: &Scene) {
        let agree = match event {
            Event::Returns { sources, .. } => scene.sources.agree(sources),
            Event::GivesUp => false,
            _ => return,
        };
        self.found
            .extend(scene.own.function.map(|function| (function, agree)));
    }
}
