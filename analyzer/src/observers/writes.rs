//! Where may a write in place be seen under some plans only?

use crate::domain::HOST;
use crate::flow::{At, Event, Observer, Scene};
use crate::report::Location;

#[derive(Default)]
pub(crate) struct LostWrites {
    /// Each use of what may be a stale copy, with the write that it follows.
    pub stale: Vec<At<Location>>,
    /// Each write into a tensor on the host, with the bridge from the host that it follows.
    pub staged: Vec<At<Location>>,
    write: Option<Location>,
    upload: Option<Location>,
}

impl Observer for LostWrites {
    fn see(&mut self, event: &Event, scene: &Scene) {
        let is_on_host = |source| scene.sources.device(source) == HOST;
        match *event {
            Event::WritesInto(written) => {
                self.write = Some(scene.here(()).location);
                if let Some(upload) = self.upload.filter(|_| is_on_host(written)) {
                    scene.at(upload).add_to(&mut self.staged);
                }
            }
            Event::ReadsStale if let Some(write) = self.write.take() => {
                scene.at(write).add_to(&mut self.stale)
            }
            Event::Bridges { inputs, target, .. }
                if inputs.iter().copied().any(is_on_host) && !is_on_host(target) =>
            {
                self.upload = Some(scene.own.location)
            }
            Event::Returns { .. } => self.upload = None,
            _ => {}
        }
    }
}
