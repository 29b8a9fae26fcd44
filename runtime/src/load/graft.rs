//! Swaps the units of one device into the model, from the run of the constructor that built them there.
//!
//! What units share outside their tensors, such as a lock or a counter, must stay one thing. It is kept from
//! the first run.

use std::collections::{HashMap, HashSet};

use candle_core::{Device, Result, Tensor, bail};
use shardable_planner::Place;

use super::build::Job;
use crate::Shardable;
use crate::pairs::{Outcome, Route};
use crate::survey::{Cursor, Hold, dotted, prefixes};
use crate::visit::{Identity, Key, Node, Slot, Visitor};

type Path = Vec<Key>;

pub(super) fn graft<M: Shardable>(
    model: &mut M,
    donor: &mut M,
    job: &Job,
    place: Place,
) -> Result<()> {
    let Job {
        survey, placement, ..
    } = job;
    let (children, units): (Vec<_>, Vec<_>) = survey
        .units
        .iter()
        .zip(0..)
        .partition(|(unit, _)| unit.host.is_some());
    let units = units
        .into_iter()
        .map(|(unit, index)| (&unit.part.path, index));
    let mut is_all_here = HashMap::new();
    for (path, unit) in units.chain(survey.followers.iter().map(|(path, unit)| (path, *unit))) {
        for prefix in prefixes(path) {
            *is_all_here.entry(prefix).or_insert(true) &= placement.run_of(unit) == place;
        }
    }
    let hiding = survey.units.iter().filter(|unit| {
        unit.claims.iter().any(|claim| {
            claim.hold == Hold::Consumed || (claim.hold == Hold::Hidden && !unit.part.is_opaque)
        })
    });
    let mut search = Search {
        is_all_here,
        children: children
            .into_iter()
            .map(|(unit, index)| (unit.part.path.as_str(), placement.run_of(index) == place))
            .collect(),
        hiding: hiding.map(|unit| unit.part.path.as_str()).collect(),
        keeps_builder: survey.keeps_builder,
        ..Search::default()
    };
    model.__visit_mut(&mut search);
    let shared = search
        .cells
        .into_values()
        .filter(|holders| holders.len() > 1)
        .flatten()
        .flatten();
    let kept: HashSet<Path> = shared.chain(search.staying).collect();
    // A kept place is swapped once by itself and once with the place around it, so it ends where it began.
    let outermost = kept
        .iter()
        .filter(|path| (1..path.len()).all(|length| !kept.contains(&path[..length])));
    for path in outermost.chain(&search.taken) {
        if let Outcome::Blocked(name) = Route::follow(path, |route| model.__swap(donor, route)) {
            bail!(
                "the parts of a generic type behind a `{name}` cannot be built on their own devices: \
                 put that type in a struct with no generic parameters, and box the struct"
            );
        }
    }
    Ok(())
}

/// Finds the outermost places whose units are all on the device, and the places inside those that must stay.
#[derive(Default)]
struct Search<'a> {
    /// For each dotted path that has units under it.
    is_all_here: HashMap<&'a str, bool>,
    /// Whether each child that has been cut from its unit is on the device, by its dotted path.
    children: HashMap<&'a str, bool>,
    /// The units that may have weights in skipped fields, which must then come along.
    hiding: HashSet<&'a str>,
    keeps_builder: bool,
    cursor: Cursor,
    path: Path,
    open: Vec<Open>,
    taken: Vec<Path>,
    /// The skipped fields and the children of other devices that are inside those.
    staying: Vec<Path>,
    /// For each cell, an entry for each time that it is met: the place that holds it, if that is being taken.
    cells: HashMap<usize, Vec<Option<Path>>>,
}

/// A node that the search is inside.
#[derive(Default)]
struct Open {
    is_writable: bool,
    shows_device: bool,
    /// Whether it has a skipped field that cannot be swapped by itself, being behind a shared pointer.
    has_skipped: bool,
    skipped: usize,
}

impl Search<'_> {
    fn is_taken(&self, path: &[Key]) -> bool {
        self.taken
            .last()
            .is_some_and(|taken| path.starts_with(taken))
    }

    fn keep_skipped(&mut self, path: Path) {
        if self.is_taken(&path)
            && !self.keeps_builder
            && !self.hiding.contains(dotted(&self.cursor.steps).as_str())
        {
            self.staying.push(path);
        }
    }

    fn innermost_writable(&self) -> Option<usize> {
        self.open.iter().rposition(|open| open.is_writable)
    }

    fn see_device(&mut self) {
        self.open
            .iter_mut()
            .for_each(|open| open.shows_device = true);
    }
}

impl Visitor for Search<'_> {
    fn enter(&mut self, node: Node<'_>) -> bool {
        if let (Node::Cell(cell), Some(at)) = (node, self.innermost_writable()) {
            let holder = Some(&self.path[..=at])
                .filter(|path| self.is_taken(path))
                .map(<[Key]>::to_vec);
            self.cells.entry(cell.address()).or_default().push(holder);
        }
        self.cursor.enter(node);
        self.path.push(Key::of(node));
        self.open.push(Open::default());
        true
    }

    fn leave(&mut self) {
        if self
            .open
            .pop()
            .is_some_and(|open| open.has_skipped && !open.shows_device)
        {
            self.keep_skipped(self.path.clone());
        }
        self.path.pop();
        self.cursor.leave();
    }

    fn slot(&mut self, slot: Slot) {
        let Some(open) = self.open.last_mut().filter(|_| slot.is_writable) else {
            return;
        };
        open.is_writable = true;
        let is_here = match self.cursor.whole() {
            None => self
                .is_all_here
                .get(dotted(&self.cursor.steps).as_str())
                .filter(|is_here| **is_here),
            Some(_) if self.cursor.child_type().is_some() => None,
            Some(_) => self
                .cursor
                .child_path()
                .and_then(|path| self.children.get(path.as_str())),
        };
        match (is_here, self.is_taken(&self.path)) {
            (Some(true), false) => self.taken.push(self.path.clone()),
            (Some(false), true) => self.staying.push(self.path.clone()),
            _ => {}
        }
    }

    fn skipped(&mut self, slot: Slot) {
        if let Some(open) = self.open.last_mut().filter(|_| slot.is_writable) {
            let path = [&self.path[..], &[Key::Skipped(open.skipped)]].concat();
            open.skipped += 1;
            self.keep_skipped(path);
        } else if let Some(at) = self.innermost_writable() {
            self.open[at].has_skipped = true;
        }
    }

    fn tensor(&mut self, _: &Tensor) {
        self.see_device();
    }

    fn device(&mut self, _: &Device) {
        self.see_device();
    }

    fn opaque(&mut self, _: Option<Identity>) {
        self.see_device();
    }
}
