//! Does a write in place reach only one side of a bridge?
//!
//! Between two devices a bridge gives a copy, and on one it gives the tensor itself. So a write to either side is seen
//! on the other under some plans only.

use crate::domain::Buffer;
use crate::flow::{At, Event, Observer, Scene};
use crate::report::Location;

#[derive(Default)]
pub(crate) struct LostWrites {
    /// Each write, with the bridge.
    pub found: Vec<At<Location>>,
    copies: Vec<Buffer>,
    /// The buffers that may have missed a write.
    stale: Vec<(Buffer, At<Location>)>,
}

impl Observer for LostWrites {
    fn see(&mut self, event: &Event, scene: &Scene) {
        let buffers = |source| scene.sources[source].buffers.iter().copied();
        match *event {
            Event::Makes(made) => {
                self.stale.retain(|(buffer, _)| *buffer != made);
            }
            Event::Bridges { inputs, target, .. }
                if !scene.sources.agree(&[inputs, &[target]].concat()) =>
            {
                for original in inputs.iter().flat_map(|input| buffers(*input)) {
                    let copy = Buffer {
                        bridge: Some(scene.here(()).location),
                        ..original
                    };
                    self.stale.retain(|(buffer, _)| *buffer != copy);
                    self.copies.push(copy);
                }
            }
            Event::WritesInto(source) => {
                for written in buffers(source) {
                    let original = Buffer {
                        bridge: None,
                        ..written
                    };
                    let copies = self
                        .copies
                        .iter()
                        .copied()
                        .filter(|copy| copy.made == written.made);
                    for other in copies.chain([original]).filter(|other| *other != written) {
                        self.stale.extend(
                            other
                                .bridge
                                .or(written.bridge)
                                .map(|bridge| (other, scene.at(bridge))),
                        );
                    }
                }
            }
            Event::Uses(used)
            | Event::Stores { sources: used, .. }
            | Event::Returns { sources: used, .. } => {
                let has_ended = matches!(event, Event::Returns { .. });
                for (stale, write) in &self.stale {
                    let is_used = used
                        .iter()
                        .any(|source| buffers(*source).any(|buffer| buffer == *stale));
                    if is_used || has_ended && stale.outlives && stale.bridge.is_none() {
                        write.clone().add_to(&mut self.found);
                    }
                }
                if has_ended {
                    (self.copies, self.stale) = Default::default();
                }
            }
            _ => {}
        }
    }
}
