//! Where are random numbers drawn on a device?

use std::collections::BTreeSet;

use crate::domain::HOST;
use crate::flow::{At, Event, Observer, Scene, Val, Viewpoint};
use crate::ids::{FnId, TypeId};
use crate::library::Layer;
use crate::program::Ty;

#[derive(Default)]
pub(crate) struct Draws {
    /// Each draw, with the functions that lead to it. Of a constructor, only those that it leaves for later.
    pub found: Vec<At<Vec<FnId>>>,
    /// The draws that follow one on another device with no new seed between. On one GPU they would continue its stream.
    pub unseeded: Vec<At<()>>,
    /// The types that a constructor makes, each with the functions that lead there.
    pub made: BTreeSet<(TypeId, Vec<FnId>)>,
}

impl Observer for Draws {
    fn see(&mut self, event: &Event, scene: &Scene) {
        let is_building = matches!(scene.viewpoint, Viewpoint::Building);
        let running = || Vec::from_iter(scene.running.iter().map(|(function, _)| *function));
        let draws = match *event {
            Event::Draws(sources) => {
                (scene.is_deferred || !is_building)
                    && (sources.iter()).any(|source| scene.sources.device(*source) != HOST)
            }
            Event::DrawsAgain => return scene.at(()).add_to(&mut self.unseeded),
            // A `Dropout` behind a trait object shows only where it is put there.
            Event::Makes(id, fields) if is_building => {
                self.made.insert((id, running()));
                let is_dropout =
                    |part: &Val| matches!(part, Val::Object(Ty::Layer(Layer::Dropout), _));
                let mut fields = fields.iter().zip(&scene.program.types[id].fields);
                fields.any(|(value, ty)| ty.any(&Ty::hides_code) && value.any(&is_dropout))
            }
            _ => false,
        };
        if draws {
            let draw = scene.here(running());
            let is_known =
                |known: &At<_>| known.location == draw.location && known.what == draw.what;
            if !self.found.iter().any(is_known) {
                self.found.push(draw);
            }
        }
    }
}
