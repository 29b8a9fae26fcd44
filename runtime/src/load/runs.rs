//! Makes what a constructor has made in each of its runs one thing, as if it had run once.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::Range;

use candle_core::{Result, Tensor, TensorId};

use super::sketch::Sample;
use crate::Shardable;
use crate::copies::{Region, link_storages, name_of, overwrite};
use crate::internals::{Watch, clones_of, storage_address, stored_elements};
use crate::survey::{Inventory, Item, Survey};
use crate::visit::{Key, Node, Visitor};

type Path = Vec<Key>;

pub(super) struct Runs<'a> {
    survey: &'a Survey,
    /// The tables and the variables of the first run, then the variables of each other.
    kept: Vec<HashMap<Path, Tensor>>,
    /// The places that have one storage in a run, where that is a variable's or several parts hold it.
    groups: Vec<Vec<Path>>,
}

impl<'a> Runs<'a> {
    pub fn new(first: Inventory, survey: &'a Survey) -> Self {
        let (mut kept, mut groups) = (HashMap::new(), BTreeMap::<_, Vec<_>>::new());
        for Item { path, tensor, .. } in first.tensors {
            let Some(made) = survey.made.get(&path) else {
                continue;
            };
            if made.is_shared || (tensor.track_op() && !made.is_from_weights) {
                groups
                    .entry(storage_address(&tensor))
                    .or_default()
                    .push(path.clone());
            }
            if !made.is_from_weights {
                kept.insert(path, tensor);
            }
        }
        Self {
            survey,
            kept: vec![kept],
            groups: groups.into_values().collect(),
        }
    }

    /// Gives a run's tables the values that the first run drew.
    pub fn impose_tables(&self, run: &Inventory) -> Result<()> {
        let mut done = HashSet::new();
        for Item { path, tensor, .. } in &run.tensors {
            if let Some(first) = self.kept[0]
                .get(path)
                .filter(|first| are_alike(first, tensor))
                && done.insert(storage_address(tensor))
            {
                overwrite(tensor, first)?;
            }
        }
        Ok(())
    }

    pub fn add(&mut self, run: Inventory) {
        let variables = run
            .tensors
            .into_iter()
            .filter(|it| it.tensor.track_op() && self.kept[0].contains_key(&it.path));
        self.kept
            .push(variables.map(|item| (item.path, item.tensor)).collect());
    }

    /// Once the model is put together, and the rest of the runs is dropped. `hides` tells that a unit may hold any part
    /// of a table out of sight.
    pub fn unite<M: Shardable>(self, model: &mut M, hides: bool) -> Result<()> {
        let shown = Inventory::of(model).tensors;
        let by_path: HashMap<_, _> = shown.iter().map(|item| (&item.path, item)).collect();
        let mut known: HashMap<TensorId, usize> = HashMap::new();
        // The model holds each of those that it shows, and so does the list of them.
        let held = shown
            .iter()
            .flat_map(|item| [&item.tensor; 2])
            .chain(self.kept.iter().flat_map(HashMap::values));
        held.for_each(|tensor| *known.entry(tensor.id()).or_default() += 1);
        let mut replace = Replace::default();
        for group in &self.groups {
            let items: Vec<_> = group
                .iter()
                .filter_map(|path| by_path.get(path).copied())
                .collect();
            match self.owner_of(&items, &known) {
                Some(run) => replace
                    .by_path
                    .extend(group.iter().filter_map(|path| run.get_key_value(path))),
                None if items
                    .iter()
                    .any(|item| self.survey.made[&item.path].is_shared) =>
                {
                    link(&items, hides)?
                }
                None => {}
            }
        }
        model.__visit_mut(&mut replace);
        replace.error.map_or(Ok(()), Err)
    }

    /// The run whose variable these places must all hold, if they hold one. It is that of the first unit among them,
    /// unless an optimizer can be meant to get another's: something out of sight, such as a `VarMap`, holds only that.
    fn owner_of(
        &self,
        items: &[&Item],
        known: &HashMap<TensorId, usize>,
    ) -> Option<&HashMap<Path, Tensor>> {
        let variable = items.iter().find(|item| item.tensor.is_variable())?;
        let first = items
            .iter()
            .find(|item| item.is_in_unit)
            .unwrap_or(variable);
        if first.is_listed() {
            return self.kept.first();
        }
        let own = (self.kept.iter()).find(|run| {
            run.get(&first.path)
                .is_some_and(|it| it.id() == first.tensor.id())
        })?;
        let is_held = |run: &&HashMap<Path, Tensor>| {
            run.get(&variable.path)
                .is_some_and(|it| clones_of(it) > known[&it.id()])
        };
        Some(
            [own]
                .into_iter()
                .chain(&self.kept)
                .find(is_held)
                .unwrap_or(own),
        )
    }
}

/// Gives each place in a list the tensor that its unit now has, so that the list has the first run's order.
pub(super) fn relist<M: Shardable>(model: &mut M, clones: &[(Path, Path)]) -> Result<()> {
    if clones.is_empty() {
        return Ok(());
    }
    let shown: HashMap<_, _> = Inventory::of(model)
        .tensors
        .into_iter()
        .map(|item| (item.path, item.tensor))
        .collect();
    let by_path = clones
        .iter()
        .filter_map(|(listed, own)| Some((listed, shown.get(own)?)))
        .collect();
    let mut replace = Replace {
        by_path,
        ..Replace::default()
    };
    model.__visit_mut(&mut replace);
    replace.error.map_or(Ok(()), Err)
}

/// Whether one storage could be a copy of the other.
fn are_alike(one: &Tensor, other: &Tensor) -> bool {
    storage_address(one) != storage_address(other)
        && one.dtype() == other.dtype()
        && stored_elements(one)
            .is_some_and(|count| count > 0 && stored_elements(other) == Some(count))
}

/// Makes one value of the storages that these places have from different runs.
fn link(items: &[&Item], hides: bool) -> Result<()> {
    let mut storages: BTreeMap<usize, (&Item, Range<usize>)> = BTreeMap::new();
    for item in items.iter().filter(|item| item.tensor.elem_count() > 0) {
        let whole = stored_elements(&item.tensor)
            .filter(|_| hides)
            .map(|count| 0..count);
        let span = whole.unwrap_or_else(|| Region::of(item.tensor.layout()).span());
        let (_, used) = storages
            .entry(storage_address(&item.tensor))
            .or_insert((item, span.clone()));
        *used = used.start.min(span.start)..used.end.max(span.end);
    }
    let mut storages: Vec<_> = storages.into_values().collect();
    storages.sort_by_key(|(item, used)| (std::cmp::Reverse(used.len()), &item.name));
    let Some(((original, _), copies)) = storages.split_first() else {
        return Ok(());
    };
    for (Item { tensor, name, .. }, used) in copies
        .iter()
        .filter(|(it, _)| are_alike(&original.tensor, &it.tensor))
    {
        // A table that the constructor chooses by the kind of its device is two tables.
        let is_same_kind = tensor.device().is_cpu() == original.tensor.device().is_cpu();
        let is_same_view = tensor.layout() == original.tensor.layout();
        if is_same_kind
            || !is_same_view
            || Sample::of(tensor)?.agrees_with(&Sample::of(&original.tensor)?)
        {
            let (region, name) = (
                Region::in_place(used.clone()),
                name_of(tensor, &format!("`{name}`")),
            );
            link_storages(
                Watch::new(&original.tensor),
                Watch::new(tensor),
                region,
                name,
                true,
            );
        }
    }
    Ok(())
}

#[derive(Default)]
struct Replace<'a> {
    by_path: HashMap<&'a Path, &'a Tensor>,
    path: Path,
    wanted: usize,
    error: Option<candle_core::Error>,
}

impl<'a> Replace<'a> {
    fn replacement(&self, tensor: &Tensor) -> Option<&'a Tensor> {
        self.by_path
            .get(&self.path)
            .copied()
            .filter(|new| new.id() != tensor.id())
    }
}

impl Visitor for Replace<'_> {
    fn enter(&mut self, node: Node<'_>) -> bool {
        self.path.push(Key::of(node));
        true
    }

    fn leave(&mut self) {
        self.path.pop();
    }

    fn tensor(&mut self, tensor: &Tensor) {
        self.wanted += usize::from(self.replacement(tensor).is_some());
    }

    fn tensor_mut(&mut self, tensor: &mut Tensor) {
        if let Some(new) = self.replacement(tensor) {
            tensor.clone_from(new);
        }
    }

    fn wanted(&self) -> usize {
        self.wanted
    }

    fn fail(&mut self, error: candle_core::Error) {
        self.error.get_or_insert(error);
    }
}
