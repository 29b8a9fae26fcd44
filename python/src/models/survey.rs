//! What is known of the models and their classes, and the walk over a model's classes.

use std::rc::Rc;

use foldhash::{HashMap, HashSet};
use shardable_analyzer::report::Location;

use crate::lists::{Declared, Lists};
use crate::program::{Class, Member, Program};
use crate::run::{self, Cuts, ENTRIES, Found, Outcome};

pub(crate) struct Model {
    pub class: &'static Class,
    /// It is a plain module with no stack, so it may be a layer of a model that was not given.
    pub may_be_part: bool,
    pub declared: Declared,
    /// Its own list and those of its children.
    pub effective: HashSet<&'static str>,
    pub inferred: Vec<&'static Class>,
    /// The classes of torch that the list needs as well.
    pub inferred_layers: Vec<&'static str>,
    /// The joins under the effective list, and those under the inferred one.
    pub exposed: Outcome,
    pub bridges: Vec<Found>,
    /// Every class under it.
    pub classes: Vec<&'static Class>,
    /// The names of the classes of torch that are under it.
    pub layers: HashSet<&'static str>,
    /// The children, bases and calls whose code cannot be seen, outside the modules that its list keeps whole.
    pub unseen: Vec<(Location, Rc<str>)>,
    /// Whether it may have a module of a class that is not known, also in those.
    pub has_unknown_class: bool,
    /// The reads of a parameter outside its module's `forward`.
    pub offloaded: Vec<Location>,
}

impl Model {
    /// The names that its list should have, and does not.
    pub fn lacking(&self) -> impl Iterator<Item = &'static str> {
        let names = self
            .inferred
            .iter()
            .map(|class| class.name())
            .chain(self.inferred_layers.iter().copied());
        names.filter(|name| !self.effective.contains(name))
    }
}

pub(crate) struct Survey<'p> {
    pub program: &'p Program,
    pub lists: Lists<'p>,
    pub models: Vec<Model>,
    /// What each class does when it alone is cut, in the order in which they were met.
    pub classes: Vec<(&'static Class, Outcome)>,
    pub positions: HashMap<&'static Class, usize>,
    /// The same for the classes whose arguments change what they hold.
    pub instances: HashMap<&'static Class, Outcome>,
}

pub(super) fn has_entry(class: &'static Class) -> bool {
    ENTRIES.iter().any(|name| class.method(name).is_some())
}

/// Where a member is in its model.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub holder: &'static Class,
    /// It is one of many like it, or is inside such a one.
    pub is_in_layer: bool,
}

impl Survey<'_> {
    fn follow_alone(&self, class: &'static Class) -> Outcome {
        let mut outcome = run::forward(self.program, class, Cuts::OneClass);
        if !class.can_be_cut(self.program) {
            outcome.unknowns.retain(|it| it.may_be_child);
            (outcome.joins, outcome.is_incomplete) = (Vec::new(), false);
        }
        outcome
    }

    pub(super) fn position(&mut self, class: &'static Class) -> usize {
        let class = class.written();
        if !self.positions.contains_key(class) {
            self.positions.insert(class, self.classes.len());
            self.classes.push((class, self.follow_alone(class)));
        }
        self.positions[class]
    }

    /// What a class does when it alone is cut.
    pub(super) fn alone(&mut self, class: &'static Class) -> &Outcome {
        let at = self.position(class);
        if class == class.written() {
            return &self.classes[at].1;
        }
        if !self.instances.contains_key(class) {
            let outcome = self.follow_alone(class);
            self.note(&outcome);
            self.instances.insert(class, outcome);
        }
        &self.instances[class]
    }

    /// Visits what is under `root`. Each class is entered once inside a layer and once outside, if it is in both
    /// places. `visit` says whether to go further in.
    pub(super) fn descend(
        &self,
        root: &'static Class,
        visit: &mut dyn FnMut(&'static Member, Place) -> bool,
    ) {
        let (mut pending, mut seen) = (vec![(root, false)], HashSet::default());
        while let Some((holder, is_in_layer)) = pending.pop() {
            for member in holder.members(self.program) {
                member.each(false, &mut |member, is_listed| {
                    let child = member.class();
                    let is_in_layer = is_in_layer
                        || (is_listed && child.is_some_and(|it| holder.repeats(self.program, it)));
                    if visit(
                        member,
                        Place {
                            holder,
                            is_in_layer,
                        },
                    ) {
                        pending.extend(
                            child
                                .map(|it| (it, is_in_layer))
                                .filter(|it| seen.insert(*it)),
                        );
                    }
                });
            }
        }
    }

    /// Adds a pass's joins to those of their classes.
    pub(super) fn note(&mut self, outcome: &Outcome) {
        for found in &outcome.joins {
            let at = self.position(found.class);
            let joins = &mut self.classes[at].1.joins;
            if !joins.iter().any(|known| {
                known.class == found.class && known.join.location == found.join.location
            }) {
                joins.push(found.clone());
            }
        }
    }

    /// Each pass that was followed, with its class.
    pub fn outcomes(&self) -> impl Iterator<Item = (&'static Class, &Outcome)> {
        let classes = self
            .classes
            .iter()
            .map(|(class, outcome)| (*class, outcome));
        classes.chain(
            self.models
                .iter()
                .map(|model| (model.class, &model.exposed)),
        )
    }
}
