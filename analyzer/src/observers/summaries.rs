//! What do a method's callers need to know of it?

use crate::domain::Owner;
use crate::flow::{Event, Observer, Scene, Summary};
use crate::ids::{FnId, Src};

#[derive(Default)]
pub(crate) struct Summaries {
    pub found: Vec<(FnId, Summary)>,
    current: Summary,
}

impl Observer for Summaries {
    fn see(&mut self, event: &Event, scene: &Scene) {
        let has_argument = |sources: &[Src]| {
            scene
                .sources
                .buffers(sources)
                .any(|buffer| buffer.owner == Owner::Argument)
        };
        let summary = &mut self.current;
        match *event {
            Event::WritesInto(source) => summary.writes_arguments |= has_argument(&[source]),
            Event::PassesForWriting(sources) => summary.writes_arguments |= has_argument(sources),
            Event::Stores { sources, .. } | Event::GivesAway(sources) => {
                summary.keeps_arguments |= has_argument(sources)
            }
            Event::GivesUp => {
                *summary = Summary {
                    is_scattered: true,
                    returns_arguments: true,
                    keeps_arguments: true,
                    writes_arguments: true,
                }
            }
            Event::Returns { sources, .. } => {
                summary.is_scattered |= !scene.sources.agree(sources);
                summary.returns_arguments |= has_argument(sources);
                let summary = std::mem::take(summary);
                self.found
                    .extend(scene.own.function.map(|function| (function, summary)));
            }
            _ => {}
        }
    }
}
