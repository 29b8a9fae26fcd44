//! Which functions were evaluated, and which of them count on `#[shardable]`?

use std::collections::HashSet;

use crate::flow::{Event, Observer, Scene};
use crate::ids::FnId;

#[derive(Default)]
pub(crate) struct Coverage {
    pub visited: HashSet<FnId>,
    /// Methods that were not stepped into because they were already running.
    pub recursive: Vec<FnId>,
    pub routing: HashSet<FnId>,
    /// The methods that other code may call.
    pub entries: Vec<FnId>,
    /// Whether any of the code asks which tensor it has.
    pub asks_identity: bool,
}

impl Observer for Coverage {
    fn see(&mut self, event: &Event, scene: &Scene) {
        match event {
            Event::Enters(function) => self.visited.extend([function]),
            Event::Recurses(function) => self.recursive.push(*function),
            Event::Routes => self.routing.extend(scene.here(()).function),
            Event::Identifies(_) => self.asks_identity = true,
            _ => {}
        }
    }
}
