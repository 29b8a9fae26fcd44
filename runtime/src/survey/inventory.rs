//! Lists all that a model shows, by paths that are the same in every run of its constructor.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::fmt::Debug;
use std::hash::{DefaultHasher, Hash, Hasher};

use candle_core::Tensor;

use super::dry_run::{Provenance, Tracer};
use super::walk::{Cursor, dotted};
use crate::Shardable;
use crate::internals::storage_address;
use crate::visit::{Key, Node, Visitor};

#[derive(Default)]
pub(crate) struct Inventory {
    pub tensors: Vec<Item>,
    /// A hash of the plain values in each field, by its dotted name. Those in cells are left out, since all runs may
    /// share them.
    pub plain: BTreeMap<String, u64>,
}

pub(crate) struct Item {
    pub path: Vec<Key>,
    /// The dotted path of its part, or of the child that may be placed apart from that.
    pub part: String,
    /// The path of its part, with the fields inside that.
    pub name: String,
    /// Whether it is in a whole value, and not a field of a split one.
    pub is_in_unit: bool,
    pub tensor: Tensor,
}

impl Item {
    /// Whether it is in a list of a split type, and in no unit.
    pub fn is_listed(&self) -> bool {
        !self.is_in_unit && self.path.iter().any(|key| matches!(key, Key::Index(_)))
    }
}

/// A tensor that the constructor makes, and does not only read.
#[derive(Clone, Copy)]
pub(crate) struct Made {
    pub is_from_weights: bool,
    /// Whether several parts hold its storage.
    pub is_shared: bool,
}

impl Inventory {
    pub fn of<M: Shardable>(model: &M) -> Self {
        let mut walk = Walk::default();
        model.__visit(&mut walk);
        walk.found
    }

    /// Takes out the clones of units' tensors that split types keep in lists, and gives the path of each with that of
    /// its tensor in the unit. Such a list may be in another order in each run, as if it comes from a `VarMap`.
    pub fn take_listed_clones(&mut self) -> Vec<(Vec<Key>, Vec<Key>)> {
        let mut in_units = HashMap::new();
        for item in self.tensors.iter().filter(|item| item.is_in_unit) {
            in_units
                .entry(item.tensor.id())
                .or_insert_with(|| item.path.clone());
        }
        let clones = self.tensors.extract_if(.., |item| {
            item.is_listed() && in_units.contains_key(&item.tensor.id())
        });
        clones
            .map(|item| (item.path, in_units[&item.tensor.id()].clone()))
            .collect()
    }

    /// What a dry run's model has made.
    pub(super) fn made(self, tracer: &Tracer) -> HashMap<Vec<Key>, Made> {
        let mut holders: HashMap<usize, HashSet<&str>> = HashMap::new();
        for item in &self.tensors {
            holders
                .entry(storage_address(&item.tensor))
                .or_default()
                .insert(&item.part);
        }
        let made = |item: &Item| match tracer.trace(&item.tensor) {
            Provenance::View(_) => None,
            Provenance::Computed(sources) => {
                let is_shared = holders[&storage_address(&item.tensor)].len() > 1;
                Some((
                    item.path.clone(),
                    Made {
                        is_from_weights: !sources.is_empty(),
                        is_shared,
                    },
                ))
            }
        };
        self.tensors.iter().filter_map(made).collect()
    }
}

#[derive(Default)]
struct Walk {
    cursor: Cursor,
    path: Vec<Key>,
    /// For each node that has been entered, whether it is a cell.
    cells: Vec<bool>,
    found: Inventory,
}

impl Walk {
    fn name(&self) -> String {
        let part = dotted(&self.cursor.steps);
        let names = [part.as_str()]
            .into_iter()
            .chain(self.cursor.inner_fields());
        names
            .filter(|name| !name.is_empty())
            .collect::<Vec<_>>()
            .join(".")
    }
}

impl Visitor for Walk {
    fn enter(&mut self, node: Node<'_>) -> bool {
        self.cursor.enter(node);
        self.path.push(Key::of(node));
        self.cells.push(matches!(node, Node::Cell(_)));
        true
    }

    fn leave(&mut self) {
        self.cursor.leave();
        self.path.pop();
        self.cells.pop();
    }

    fn tensor(&mut self, tensor: &Tensor) {
        self.found.tensors.push(Item {
            path: self.path.clone(),
            part: (self.cursor.child_path()).unwrap_or_else(|| dotted(&self.cursor.steps)),
            name: self.name(),
            is_in_unit: self.cursor.whole().is_some(),
            tensor: tensor.clone(),
        });
    }

    fn plain(&mut self, value: &dyn Debug) {
        if !self.cells.contains(&true) {
            let mut hasher = DefaultHasher::new();
            (&self.path, format!("{value:?}")).hash(&mut hasher);
            // A hash map is walked in any order.
            *self.found.plain.entry(self.name()).or_default() ^= hasher.finish();
        }
    }
}
