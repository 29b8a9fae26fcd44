//! Which methods give all their results on one device?

use crate::flow::{Event, Observer, Scene};
use crate::ids::FnId;

#[derive(Default)]
pub(crate) struct Summaries {
    pub gathered: Vec<FnId>,
    has_given_up: bool,
}

impl Observer for Summaries {
    fn see(&mut self, event: &Event, scene: &Scene) {
        match *event {
            Event::GivesUp => self.has_given_up = true,
            Event::Returns { sources, .. } => {
                if !std::mem::take(&mut self.has_given_up) && scene.sources.agree(sources) {
                    self.gathered.extend(scene.own.function);
                }
            }
            _ => {}
        }
    }
}
