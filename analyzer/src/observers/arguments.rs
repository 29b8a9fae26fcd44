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
        if !scene.program.types[subject].def.is_split() {
            return;
        }
        let parameters = targets
            .iter()
            .take(1)
            .flat_map(|function| &scene.program.functions[*function].def.parameters);
        for (parameter, argument) in parameters.zip(*arguments) {
            if parameter.is_returned && !argument.sources.is_empty() {
                At {
                    location: argument.location,
                    ..scene.at(Obstacle::Returned)
                }
                .add_to(&mut self.found);
            }
        }
        for (at, argument) in arguments
            .iter()
            .enumerate()
            .filter(|(_, argument)| !is_split && !argument.sources.is_empty())
        {
            let parameter = targets.first().map(|function| (*function, at));
            let is_watched = |(other, beside): (usize, &Sent)| {
                other != at && (beside.has_closure || beside.sources == argument.sources)
            };
            for what in contract::obstacles(
                scene.program,
                parameter,
                argument,
                arguments.iter().enumerate().any(is_watched),
            ) {
                if !(self.found.iter())
                    .any(|known| known.location == argument.location && known.what == what)
                {
                    self.found.push(At {
                        location: argument.location,
                        ..scene.at(what)
                    });
                }
            }
        }
    }
}
