//! Knows where the offloaded weights of one model are, and hands the pager what it finds there in their place.
//!
//! A tensor is a weight if a weight was loaded into its field, or if it is in a layer such as `Linear`. Any other is a
//! cache or a table, and stays on the device.

use std::collections::{HashMap, HashSet};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use candle_core::quantized::QTensor;
use candle_core::{Tensor, TensorId};
use shardable_planner::Place;

use crate::call::registry::{LoadedUnit, Mark, Registration, unit_of};
use crate::elements::{is_plain, size_in_bytes};
use crate::held::{Held, Holdings, Location, TensorPath};
use crate::offload::{Pager, Stay};
use crate::survey::prefixes;
use crate::transfer::is_on;
use crate::visit::{Node, Visitor};
use crate::weights::is_under;

pub(crate) struct OffloadedUnit {
    /// Its index in the plan, and its dotted path in the model.
    pub index: usize,
    pub path: String,
    pub stored: Place,
    pub pager: Arc<Pager>,
    pub loaded: Option<Arc<LoadedUnit>>,
}

/// What is in a field that holds a weight.
struct Weight {
    /// An index into `units`.
    unit: usize,
    id: TensorId,
    bytes: u64,
    /// The pager's name for its storage, if that is known.
    name: Option<String>,
    stays: Option<Stay>,
    /// Lets a call recognise the unit by a replacement.
    _mark: Option<Registration>,
}

pub(crate) struct OffloadedWeights {
    /// In the order of their indices.
    units: Vec<OffloadedUnit>,
    /// An index into `units` for each one's path.
    by_path: HashMap<String, usize>,
    pagers: Vec<Arc<Pager>>,
    weights: HashMap<TensorPath, Weight>,
    ids: HashSet<TensorId>,
    /// The tensors that the constructor made, which the plan keeps on the device.
    tables: HashSet<TensorPath>,
    /// The bytes of the quantized tensors at each dotted path: as loaded, and now.
    quantized: [HashMap<String, u64>; 2],
    /// The dotted paths of the model and of its fields.
    paths: HashMap<Location, String>,
    /// For each of those paths, the `Fingerprint` of the last look.
    fingerprints: HashMap<String, u64>,
    has_weights_in_cells: bool,
    replacements: u64,
}

impl OffloadedWeights {
    /// `address` is the model's. `name_of` gives the name of the offloaded weight that a tensor shows, if any.
    pub fn new(
        units: Vec<OffloadedUnit>,
        address: usize,
        holdings: &Holdings,
        name_of: impl Fn(&TensorPath) -> Option<String>,
    ) -> Self {
        let root = holdings
            .outermost
            .map(|name| ((address, name), String::new()));
        let quantized: HashMap<_, _> = holdings.quantized.iter().cloned().collect();
        let mut pagers: Vec<_> = units.iter().map(|unit| unit.pager.clone()).collect();
        pagers.sort_by_key(Arc::as_ptr);
        pagers.dedup_by_key(|pager| Arc::as_ptr(pager));
        let mut this = Self {
            by_path: units
                .iter()
                .map(|unit| unit.path.clone())
                .zip(0..)
                .collect(),
            pagers,
            units,
            weights: HashMap::new(),
            ids: HashSet::new(),
            tables: HashSet::new(),
            quantized: [quantized.clone(), quantized],
            paths: holdings.fields.iter().cloned().chain(root).collect(),
            fingerprints: HashMap::new(),
            has_weights_in_cells: false,
            replacements: 0,
        };
        for Held {
            path,
            tensor,
            is_in_cell,
            ..
        } in &holdings.tensors
        {
            let (Some(unit), name @ Some(_)) = (this.unit_at(&path.dotted), name_of(path)) else {
                this.tables.insert(path.clone());
                continue;
            };
            let (id, bytes) = (tensor.id(), size_in_bytes(tensor));
            this.weights.insert(
                path.clone(),
                Weight {
                    unit,
                    id,
                    bytes,
                    name,
                    stays: None,
                    _mark: None,
                },
            );
            this.ids.insert(id);
            this.has_weights_in_cells |= is_in_cell;
        }
        this
    }

    pub(super) fn path_of(&self, location: Location) -> Option<String> {
        self.paths.get(&location).cloned()
    }

    fn unit_at(&self, dotted: &str) -> Option<usize> {
        prefixes(dotted).find_map(|path| self.by_path.get(path).copied())
    }

    /// Forgets what the budgets count for the units that `is_over` accepts.
    fn clear(&self, is_over: impl Fn(&OffloadedUnit, Stay) -> bool) {
        let is_over = |index, cause| {
            let at = self.units.binary_search_by_key(&index, |unit| unit.index);
            at.is_ok_and(|at| is_over(&self.units[at], cause))
        };
        self.pagers
            .iter()
            .for_each(|pager| pager.budget().clear(is_over));
    }

    /// Offloads the replacements in the value at a dotted path.
    pub(super) fn update(&mut self, path: &str, visit: &dyn Fn(&mut dyn Visitor)) {
        if self.fingerprints.get(path) != Some(&self.fingerprint(visit)) {
            self.compare(path, Holdings::of(path, visit));
            self.fingerprints
                .insert(path.into(), self.fingerprint(visit));
        }
        self.clear(|unit, cause| cause == Stay::Unseen && is_under(&unit.path, path));
    }

    fn fingerprint(&self, visit: &dyn Fn(&mut dyn Visitor)) -> u64 {
        let mut fingerprint = Fingerprint {
            model: self,
            hasher: DefaultHasher::new(),
        };
        visit(&mut fingerprint);
        fingerprint.hasher.finish()
    }

    fn compare(&mut self, path: &str, holdings: Holdings) {
        self.paths
            .retain(|_, other| other == path || !is_under(other, path));
        self.paths.extend(holdings.fields);
        self.quantized[1].retain(|other, _| !is_under(other, path));
        self.quantized[1].extend(holdings.quantized);

        let mut former_names = Vec::new();
        let present: HashSet<_> = holdings.tensors.iter().map(|held| &held.path).collect();
        for (at, weight) in &mut self.weights {
            if is_under(&at.dotted, path) && !present.contains(at) {
                (weight.bytes, weight.stays) = (0, None);
            }
        }
        for held in &holdings.tensors {
            let unit = match self.weights.get(&held.path) {
                Some(weight) if weight.id == held.tensor.id() => None,
                Some(weight) => Some(weight.unit),
                None if held.is_in_layer() && !self.tables.contains(&held.path) => {
                    self.unit_at(&held.path.dotted)
                }
                None => None,
            };
            if let Some(unit) = unit {
                let weight = self.take_over(unit, held);
                let former = self.weights.insert(held.path.clone(), weight);
                former_names.extend(former.and_then(|former| Some((former.unit, former.name?))));
            }
        }
        // Something else may hold a former weight. It must not be brought in with its unit any longer.
        for (unit, name) in former_names {
            if self
                .weights
                .values()
                .all(|weight| weight.name.as_ref() != Some(&name))
            {
                self.units[unit].pager.retire(name);
            }
        }
        self.ids = self.weights.values().map(|weight| weight.id).collect();
        self.count(|unit| is_under(&unit.path, path) || is_under(path, &unit.path));
    }

    /// Offloads a tensor that is new in a weight's field, if it can be.
    fn take_over(&mut self, unit: usize, Held { path, tensor, .. }: &Held) -> Weight {
        let OffloadedUnit {
            index,
            pager,
            loaded,
            stored,
            ..
        } = &self.units[unit];
        let (id, mark) = (tensor.id(), Mark::Tensor(tensor.id()));
        let former = self
            .weights
            .get(path)
            .and_then(|former| former.name.clone());
        let mut weight = Weight {
            unit,
            id,
            bytes: 0,
            name: former,
            stays: None,
            _mark: None,
        };
        // Another unit's weight, as after layers were reordered, is counted where it was loaded.
        if unit_of(mark).is_some() || !is_on(tensor, pager.device()) {
            return weight;
        }
        if let Some(loaded) = loaded {
            // Only its field says which unit it belongs to, and layers may have changed places.
            loaded.has_moved.store(true, Ordering::Relaxed);
            weight._mark = Some(Registration::alias(mark, loaded.clone()));
        }
        weight.bytes = size_in_bytes(tensor);
        if tensor.track_op() && !tensor.is_variable() {
            let steps = tensor
                .sorted_nodes()
                .into_iter()
                .filter(|step| !step.is_variable());
            (weight.bytes, weight.stays) =
                (steps.map(size_in_bytes).sum(), Some(Stay::TracksGradients));
            return weight;
        }
        if !is_plain(tensor.dtype()) {
            weight.stays = Some(Stay::Quantized);
            return weight;
        }
        let name = format!("{path}#{}", self.replacements);
        match pager.adopt(*index, &name, tensor) {
            // It is a view of a weight that is offloaded already.
            Ok(false) => return weight,
            Ok(true) => weight.name = Some(name),
            Err(error) => crate::log::error(format_args!(
                "shardable could not offload the new `{path}`: {error}"
            )),
        }
        if self.replacements == 0 && *stored == Place::Disk {
            crate::log::warn(format_args!(
                "shardable keeps the weights that replace those on disk, such as `{path}`, in host memory, beyond \
                 the `cpu` budget: save the model and load it again to have them on disk"
            ));
        }
        self.replacements += 1;
        weight
    }

    /// Tells the budgets what some units now keep on their devices.
    fn count(&self, is_due: impl Fn(&OffloadedUnit) -> bool) {
        self.clear(|unit, cause| cause != Stay::Unseen && is_due(unit));
        let add = |at: usize, cause, bytes| {
            let unit = &self.units[at];
            if bytes > 0 && is_due(unit) {
                unit.pager.budget().add(unit.index, cause, bytes);
            }
        };
        let mut paged = HashMap::new();
        for weight in self.weights.values() {
            match weight.stays {
                Some(cause) => add(weight.unit, cause, weight.bytes),
                None => _ = paged.insert((weight.unit, &weight.name), weight.bytes),
            }
        }
        // For each unit: what is paged, and what is quantized as loaded and now.
        let mut totals = vec![[0u64; 3]; self.units.len()];
        paged
            .into_iter()
            .for_each(|((at, _), bytes)| totals[at][0] += bytes);
        for (sizes, column) in self.quantized.iter().zip(1..) {
            let own = sizes
                .iter()
                .filter_map(|(path, bytes)| Some((self.unit_at(path)?, bytes)));
            own.for_each(|(at, bytes)| totals[at][column] += bytes);
        }
        for (at, [paged, loaded, now]) in totals.into_iter().enumerate() {
            add(
                at,
                Stay::Larger,
                paged.saturating_sub(self.units[at].pager.room()),
            );
            add(at, Stay::Quantized, now.saturating_sub(loaded));
        }
    }
}

/// Changes when a weight leaves its field or a tensor is added, and not when a cache grows. It builds no paths, so it
/// is cheap enough for every pass.
struct Fingerprint<'a> {
    model: &'a OffloadedWeights,
    hasher: DefaultHasher,
}

impl Visitor for Fingerprint<'_> {
    fn enter(&mut self, node: Node<'_>) -> bool {
        self.model.has_weights_in_cells || !matches!(node, Node::Cell(_))
    }

    fn tensor(&mut self, tensor: &Tensor) {
        self.model.ids.get(&tensor.id()).hash(&mut self.hasher);
    }

    fn quantized(&mut self, tensor: &QTensor) {
        tensor.storage_size_in_bytes().hash(&mut self.hasher);
    }
}
