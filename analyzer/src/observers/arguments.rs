//! Which arguments cross a routed call, and cannot be moved?

use crate::contract::{self, Obstacle};
use crate::flow::{At, Event, Observer, Scene, Sent, Viewpoint};

#[derive(Default)]
pub(crate) struct Arguments {
    pub found: Vec<At<Obstacle>>,
}

impl Observer for Arguments {
    fn see(&mut self, event: &Event, scene: &Scene) {
        let (
            Event::Sends {
                is_split,
                targets,
                arguments,
                ..
            },
            Viewpoint::Methods(subject),
        ) = (event, scene.viewpoint)
        else {
            return;
        };
        if !scene.program.is_split(subject) {
            return;
        }
        let callee = targets.first().copied();
        let parameters =
            (callee.iter()).flat_map(|id| &scene.program.functions[*id].def.parameters);
        for (parameter, argument) in parameters.zip(*arguments) {
            if parameter.is_returned && !argument.sources.is_empty() {
                self.add(At::new(
                    scene.own.function,
                    argument.location,
                    Obstacle::Returned,
                ));
            }
        }
        let moved = |(_, argument): &(usize, &Sent)| !is_split && !argument.sources.is_empty();
        for (at, argument) in arguments.iter().enumerate().filter(moved) {
            let is_watched = arguments.iter().enumerate().any(|(other, beside)| {
                other != at && (beside.has_closure || beside.sources == argument.sources)
            });
            let parameter = callee.zip(Some(at));
            for what in contract::obstacles(scene.program, parameter, argument, is_watched) {
                self.add(At::new(scene.own.function, argument.location, what));
            }
        }
    }
}

impl Arguments {
    fn add(&mut self, new: At<Obstacle>) {
        if !(self.found.iter()).any(|it| (it.location, it.what) == (new.location, new.what)) {
            self.found.push(new);
        }
    }
}
