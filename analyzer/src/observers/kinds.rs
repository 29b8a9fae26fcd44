//! Where is a device asked whether it is a CPU or a GPU?

use crate::flow::{At, Event, Observer, Scene};

#[derive(Default)]
pub(crate) struct KindTests {
    pub found: Vec<At<()>>,
}

impl Observer for KindTests {
    fn see(&mut self, event: &Event, scene: &Scene) {
        if let Event::TestsKind = event {
            scene.at(()).add_to(&mut self.found);
        }
    }
}
