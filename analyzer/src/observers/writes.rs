//! Does a write in place reach only one side of a bridge, while the other is still in use?

use crate::domain::{Buffer, Owner};
use crate::flow::{At, Event, Observer, Scene};
use crate::ids::Src;
use crate::report::Location;

/// The caller may pass any tensor that it has seen as any argument.
const ANY_ARGUMENT: Location = Location {
    file: usize::MAX,
    start: 0,
    end: 0,
};

#[derive(Default)]
pub(crate) struct LostWrites {
    /// Each write, with the place where the tensor or its copy comes from.
    pub found: Vec<At<Location>>,
    /// The fields and arguments that are written into, by where they are declared.
    written: Vec<(Location, At<()>)>,
    /// The memory of which a copy is kept for later calls, and where that copy was made.
    kept: Vec<(Location, Location)>,
    /// What the method leaves in each field.
    left: Vec<(Location, Buffer)>,
}

impl Observer for LostWrites {
    fn see(&mut self, event: &Event, scene: &Scene) {
        let buffers = |sources| scene.sources.buffers(sources);
        match *event {
            Event::WritesInto(ref source) => {
                for buffer in buffers(std::slice::from_ref(source)) {
                    let made = if buffer.owner == Owner::Argument {
                        ANY_ARGUMENT
                    } else {
                        buffer.made
                    };
                    let kept = self
                        .kept
                        .iter()
                        .find(|(kept, _)| *kept == made)
                        .map(|(_, copy)| *copy);
                    if let Some(copy) = buffer
                        .bridge
                        .filter(|_| buffer.owner != Owner::Method)
                        .or(kept)
                    {
                        scene.at(copy).add_to(&mut self.found);
                    }
                    self.written
                        .extend((buffer.owner != Owner::Method).then(|| (made, scene.at(()))));
                }
            }
            Event::GivesAway(given) => {
                let made = buffers(given).flat_map(|buffer| [buffer.made, ANY_ARGUMENT]);
                made.for_each(|made| self.keep(made, scene.own.location));
            }
            Event::Uses(used) => self.check(used, scene),
            Event::Leaves { field, sources } => {
                self.check(sources, scene);
                self.left
                    .extend(buffers(sources).map(|buffer| (field, buffer)));
            }
            Event::Returns { sources, .. } => {
                self.check(sources, scene);
                let left = std::mem::take(&mut self.left);
                for (field, buffer) in &left {
                    let is_parted = |(other, copy): &&(Location, Buffer)| {
                        other != field && copy.made == buffer.made && copy.bridge != buffer.bridge
                    };
                    if let Some((_, other)) = left.iter().find(is_parted) {
                        self.keep(*field, other.bridge.unwrap_or(other.made));
                    }
                }
            }
            _ => {}
        }
    }
}

impl LostWrites {
    fn check(&mut self, used: &[Src], scene: &Scene) {
        for buffer in scene.sources.buffers(used) {
            if let Some(location) = buffer.missed {
                At {
                    location,
                    ..scene.at(buffer.bridge.unwrap_or(buffer.made))
                }
                .add_to(&mut self.found);
            }
        }
    }

    /// A field may be written by a method that was evaluated earlier, and runs later.
    fn keep(&mut self, made: Location, copy: Location) {
        self.kept.push((made, copy));
        for (_, write) in self.written.iter().filter(|(field, _)| *field == made) {
            At {
                function: write.function,
                location: write.location,
                what: copy,
            }
            .add_to(&mut self.found);
        }
    }
}
