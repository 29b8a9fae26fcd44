//! What do a method's callers need to know of it?

use std::collections::BTreeSet;

use crate::domain::{Buffer, Owner};
use crate::flow::{Event, Observer, Scene, Summary};
use crate::ids::{FnId, Src};

#[derive(Default)]
pub(crate) struct Summaries {
    pub found: Vec<(FnId, Summary)>,
    current: Summary,
    /// The memory that the running method has stored for good.
    kept: BTreeSet<Buffer>,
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
                summary.writes_fields |=
                    among(buffers, Owner::Field) || among(buffers, Owner::Shared);
            }
            Event::Copies {
                buffers,
                is_kept: true,
            } => summary.keeps_arguments |= among(buffers, Owner::Argument),
            Event::Stores {
                sources,
                is_kept: true,
            } => {
                summary.keeps_arguments |= has(sources, Owner::Argument);
                // A field's memory may be stored in a state argument, which hands it to the caller as a result would.
                let takes_state = |function| {
                    (0..scene.program.signature(function).parameters.len())
                        .any(|at| scene.program.takes_state(function, at))
                };
                summary.returns_fields |=
                    has(sources, Owner::Field) && scene.own.function.is_some_and(takes_state);
                self.kept.extend(scene.sources.buffers(sources));
            }
            Event::GivesUp => {
                *summary = Summary {
                    is_scattered: true,
                    returns_arguments: true,
                    keeps_arguments: true,
                    writes_arguments: true,
                    returns_fields: true,
                    writes_fields: true,
                    returns_stored: true,
                }
            }
            Event::Returns { sources, .. } => {
                summary.is_scattered |= !scene.sources.agree(sources);
                summary.returns_arguments |= has(sources, Owner::Argument);
                let kept = std::mem::take(&mut self.kept);
                summary.returns_fields |= has(sources, Owner::Field);
                summary.returns_stored |= (scene.sources.buffers(sources))
                    .any(|buffer| buffer.owner == Owner::Shared || kept.contains(&buffer));
                let summary = std::mem::take(summary);
                self.found
                    .extend(scene.own.function.map(|function| (function, summary)));
            }
            _ => {}
        }
    }
}
