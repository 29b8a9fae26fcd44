//! What do a method's callers need to know of it?

use crate::domain::{Buffer, Owner};
use crate::flow::{Event, Observer, Scene, Summary};
use crate::ids::{FnId, Src};

#[derive(Default)]
pub(crate) struct Summaries {
    pub found: Vec<(FnId, Summary)>,
    current: Summary,
}

impl Observer for Summaries {
    fn see(&mut self, event: &Event, scene: &Scene) {
        let has = |sources: &[Src], owner| {
            scene
                .sources
                .buffers(sources)
                .any(|buffer| buffer.owner == owner)
        };
        let among = |buffers: &[Buffer], owner| buffers.iter().any(|buffer| buffer.owner == owner);
        let summary = &mut self.current;
        match *event {
            Event::Overwrites(buffers) => {
                summary.writes_arguments |= among(buffers, Owner::Argument);
                summary.writes_fields |= among(buffers, Owner::Field);
            }
            Event::Copies {
                buffers,
                is_kept: true,
            } => summary.keeps_arguments |= among(buffers, Owner::Argument),
            Event::Stores {
                sources,
                is_kept: true,
            } => summary.keeps_arguments |= has(sources, Owner::Argument),
            Event::GivesUp => {
                *summary = Summary {
                    is_scattered: true,
                    returns_arguments: true,
                    keeps_arguments: true,
                    writes_arguments: true,
                    returns_fields: true,
                    writes_fields: true,
                }
            }
            Event::Returns { sources, .. } => {
                summary.is_scattered |= !scene.sources.agree(sources);
                summary.returns_arguments |= has(sources, Owner::Argument);
                summary.returns_fields |= has(sources, Owner::Field);
                let summary = std::mem::take(summary);
                self.found
                    .extend(scene.own.function.map(|function| (function, summary)));
            }
            _ => {}
        }
    }
}
