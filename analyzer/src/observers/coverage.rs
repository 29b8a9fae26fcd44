//! Which functions were evaluated, what could not be seen in them, and which rare things do they do?

use std::collections::HashSet;

use crate::flow::{At, Event, Observer, Scene};
use crate::ids::FnId;

#[derive(Default)]
pub(crate) struct Coverage {
    pub visited: HashSet<FnId>,
    /// Methods that were not stepped into because they were already running.
    pub recursive: Vec<FnId>,
    /// The methods that count on `#[shardable]`.
    pub routing: HashSet<FnId>,
    /// The methods that other code may call.
    pub entries: Vec<FnId>,
    /// Whether any of the code asks which tensor it has.
    pub asks_identity: bool,
    /// Where a device is asked whether it is a CPU or a GPU.
    pub kind_tests: Vec<At<()>>,
    /// The constructs that were given tensors, and could not be seen through.
    pub unknowns: Vec<At<String>>,
    /// Each method that gives all its results on one device, and whether that is the same device at each call.
    pub gathered: Vec<(FnId, bool)>,
    has_given_up: bool,
}

impl Observer for Coverage {
    fn see(&mut self, event: &Event, scene: &Scene) {
        match *event {
            Event::Enters(function) => self.visited.extend([function]),
            Event::Recurses(function) => self.recursive.push(function),
            Event::Routes => self.routing.extend(scene.here(()).function),
            Event::Identifies(_) => self.asks_identity = true,
            Event::TestsKind => scene.at(()).add_to(&mut self.kind_tests),
            Event::Unknown(name) => scene.here(name.into()).add_to(&mut self.unknowns),
            Event::GivesUp => self.has_given_up = true,
            Event::Returns {
                sources, is_steady, ..
            } => {
                let is_one =
                    !std::mem::take(&mut self.has_given_up) && scene.sources.agree(sources);
                (self.gathered).extend(scene.own.function.zip(is_one.then_some(is_steady)));
            }
            _ => {}
        }
    }
}
