//! Is memory written in place after it may have been copied to another device?
//!
//! Between two devices a bridge gives a copy, and on one it gives the tensor itself. So a later write to either side is
//! seen on the other under some plans only. Whether that other side is still in use is not asked: views hide in too
//! many places.

use crate::domain::{Buffer, Owner};
use crate::flow::{At, Event, Observer, Scene};
use crate::report::Location;

/// Stands for the memory of every argument, since a caller may pass back anything that the model returned or kept.
const ANY_ARGUMENT: Location = Location {
    file: usize::MAX,
    start: 0,
    end: 0,
};

#[derive(Default)]
pub(crate) struct LostWrites {
    /// Each write, with the place of the copy.
    pub found: Vec<At<Location>>,
    /// The copies that the running method may have made: where the memory was made, and where it was copied.
    copied: Vec<(Location, Location)>,
    /// The same for copies that outlive their method.
    kept: Vec<(Location, Location)>,
    /// The writes into fields and arguments, which may come after any method.
    written: Vec<(Location, At<()>)>,
}

impl Observer for LostWrites {
    fn see(&mut self, event: &Event, scene: &Scene) {
        let copy_of = |known: &[(Location, Location)], made| {
            known
                .iter()
                .find(|(own, _)| *own == made)
                .map(|(_, copy)| *copy)
        };
        match *event {
            Event::Copies { buffers, is_kept } => {
                for buffer in buffers {
                    self.copied.push((buffer.made, scene.own.location));
                    if is_kept {
                        [buffer.made, ANY_ARGUMENT]
                            .into_iter()
                            .for_each(|made| self.keep(made, scene.own.location));
                    }
                }
            }
            Event::Overwrites(buffers) => {
                for &Buffer { made, owner } in buffers {
                    let name = if owner == Owner::Argument {
                        ANY_ARGUMENT
                    } else {
                        made
                    };
                    if let Some(copy) = copy_of(&self.copied, made).or(copy_of(&self.kept, name)) {
                        scene.at(copy).add_to(&mut self.found);
                    }
                    self.written
                        .extend((owner != Owner::Method).then(|| (name, scene.at(()))));
                }
            }
            Event::Stores {
                sources,
                is_kept: true,
            }
            | Event::Leaves { sources, .. } => {
                let field = if let Event::Leaves { field, .. } = *event {
                    Some(field)
                } else {
                    None
                };
                // A field still holds its own memory after a method has copied that for its own use.
                for buffer in scene
                    .sources
                    .buffers(sources)
                    .filter(|buffer| Some(buffer.made) != field)
                {
                    if let Some(copy) = copy_of(&self.copied, buffer.made) {
                        field
                            .into_iter()
                            .chain([buffer.made])
                            .for_each(|made| self.keep(made, copy));
                    }
                }
            }
            Event::Returns { sources, .. } => {
                let returned: Vec<_> = scene.sources.buffers(sources).collect();
                let is_twice =
                    |buffer: &&Buffer| returned.iter().filter(|other| other == buffer).count() > 1;
                if let Some(copy) = returned
                    .iter()
                    .filter(is_twice)
                    .find_map(|buffer| copy_of(&self.copied, buffer.made))
                {
                    self.keep(ANY_ARGUMENT, copy);
                }
                self.copied.clear();
            }
            _ => {}
        }
    }
}

impl LostWrites {
    fn keep(&mut self, made: Location, copy: Location) {
        self.kept.push((made, copy));
        for (_, write) in self.written.iter().filter(|(written, _)| *written == made) {
            At {
                function: write.function,
                location: write.location,
                what: copy,
            }
            .add_to(&mut self.found);
        }
    }
}
