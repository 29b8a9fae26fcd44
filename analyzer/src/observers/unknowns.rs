//! Which constructs were given tensors, and could not be seen through?

use crate::flow::{At, Event, Observer, Scene};

#[derive(Default)]
pub(crate) struct Unknowns {
    pub found: Vec<At<String>>,
}

impl Observer for Unknowns {
    fn see(&mut self, event: &Event, scene: &Scene) {
        if let Event::Unknown(name) = *event {
            scene.here(name.into()).add_to(&mut self.found);
        }
    }
}
