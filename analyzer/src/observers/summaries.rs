//! Which methods give all their results on one device?

use crate::flow::{Event, Observer, Scene};
use crate::ids::FnId;

#[derive(Default)]
pub(crate) struct Summaries {
    /// Each such method, and whether that is the same device at each call.
    pub gathered: Vec<(FnId, bool)>,
    has_given_up: bool,
}

impl Observer for Summaries {
    fn see(&mut self, event: &Event, scene: &Scene) {
        match *event {
            Event::GivesUp => self.has_given_up = true,
            Event::Returns {
                sources, is_steady, ..
            } => {
                if !std::mem::take(&mut self.has_given_up) && scene.sources.agree(sources) {
                    self.gathered
                        .extend(scene.own.function.zip(Some(is_steady)));
                }
            }
            _ => {}
        }
    }
}
