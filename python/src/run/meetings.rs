//! Follows a model that was really built, and tells which of its modules meet.
//!
//! The lint's runs assume the map that accelerate would make. This one assumes none: each unit may be anywhere.

use std::rc::Rc;

use foldhash::HashSet;
use shardable_analyzer::front_end::Source;
use shardable_analyzer::report::Location;

use super::entries::follow;
use super::nodes::{Key, Kind};
use super::state::{Built, Cuts, FIRST_COUNT, Run};
use crate::program::{COMPUTED, Class, Program};

/// One part of a module's path.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Step {
    Name(String),
    /// An element of a list. One that is negative counts from the end.
    Index(i64),
    /// Any element of a list.
    Any,
}

/// Where a tensor may be.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Site {
    Inputs,
    /// With this module or tensor, or with any part of it.
    Module(Vec<Step>),
}

#[derive(Default)]
pub(crate) struct Meetings {
    /// The path of each module and tensor that the code uses.
    pub used: Vec<Vec<Step>>,
    /// What was not resolved and may be a child, each with its text.
    pub unresolved: Vec<(Location, Rc<str>)>,
    /// The children whose code was not seen, each with the class that holds it.
    pub unseen: Vec<(Vec<Step>, Location)>,
    /// Each join, with the sites of each of its operands.
    pub joins: Vec<(Location, Vec<Vec<Site>>)>,
}

/// `None` if the class has no `forward` that can be followed to its end.
pub(crate) fn of(program: &Program, class: &'static Class, built: Built) -> Option<Meetings> {
    let listed = HashSet::default();
    let run = follow(program, class, Cuts::AllBut(&listed), Some(built));
    if run.outcome.is_incomplete || class.method("forward").is_none() {
        return None;
    }
    let mut meetings = Meetings::default();
    // A parent's node is made before its children's.
    let mut links = Vec::from_iter(run.children.iter().map(|(id, node)| (*node, id.0, id.1)));
    links.sort_by_key(|&(node, ..)| node);
    let mut paths = vec![Vec::new(); run.nodes.len()];
    for (at, parent, key) in links {
        paths[at] = paths[parent].iter().cloned().chain(step(key)).collect();
        let (node, parent) = (&run.nodes[at], &run.nodes[parent]);
        let [is_unseen, is_in_unseen] = [node, parent].map(|it| matches!(it.kind, Kind::Unknown));
        if node.device.is_none() && is_unseen && !is_in_unseen {
            meetings.unseen.push((paths[at].clone(), parent.location));
        }
    }
    for (location, sources) in &run.built.as_ref()?.met {
        let sides = sources.iter().map(|source| run.sites(*source, &paths));
        meetings.joins.push((*location, sides.collect()));
    }
    let unresolved = run.outcome.unknowns.iter().filter(|it| it.may_be_child);
    meetings.unresolved = unresolved
        .map(|it| (it.location, it.name.clone()))
        .collect();
    meetings.used = paths;
    Some(meetings)
}

/// A loop runs twice. Its first turn stands for any element, and what is left of its second is from the last.
fn step(key: Key) -> Option<Step> {
    Some(match key {
        Key::Name(COMPUTED) => return None,
        Key::Name(name) => Step::Name(name.into()),
        Key::Index(index) if index.abs() < FIRST_COUNT / 2 => Step::Index(index),
        Key::Index(index) if index == FIRST_COUNT + 1 => Step::Index(-1),
        Key::Any(1) => Step::Index(-1),
        Key::Index(_) | Key::Any(_) => Step::Any,
    })
}

impl Run<'_> {
    /// The host is left out, since no map brings a GPU to it.
    fn sites(&self, source: Source, paths: &[Vec<Step>]) -> Vec<Site> {
        let mut sites = Vec::new();
        for (device, label, inputs) in self.trace.devices(source) {
            let on_it = (self.nodes.iter()).position(|node| node.device == Some(device));
            // A cut module may leave its result with any of its parts.
            let named = || self.nodes.iter().position(|node| node.label == label);
            match on_it.or_else(named) {
                _ if device == Source::HOST => {}
                _ if device == self.main => sites.push(Site::Inputs),
                Some(node) if on_it.is_some() || inputs == [self.main] => {
                    sites.push(Site::Module(paths[node].clone()))
                }
                _ => sites.extend(inputs.iter().flat_map(|whole| self.sites(*whole, paths))),
            }
        }
        sites
    }
}
