//! Enters a loaded model's units in the table that routed calls consult.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use candle_core::{Tensor, TensorId};

use super::placement::Placement;
use crate::Shardable;
use crate::call::registry::{Home, Marks, Mirror, Model, Registration, Unit};
use crate::survey::{Cursor, Part, Survey, dotted, parts_of};
use crate::visit::{Identity, Node, Visitor};

/// `homes` has one entry for each unit of the survey.
pub(super) fn register<M: Shardable>(
    model: &mut M,
    survey: &Survey,
    placement: &Placement,
    homes: Vec<Home>,
    mirrors: Vec<Mirror>,
) -> Registration {
    let mut parts = parts_of(model);
    let anonymous: HashSet<_> = own_ids(&parts)
        .into_iter()
        .filter(|(_, ids)| ids.is_empty())
        .map(|(path, _)| path)
        .collect();
    if !anonymous.is_empty() {
        model.__visit_mut(&mut Alias {
            cursor: Cursor::default(),
            anonymous,
            wanted: 0,
        });
        parts = parts_of(model);
    }
    let mut ids = own_ids(&parts);
    let mut closures = closures_of_blind(&parts);
    let tables: HashSet<_> = survey
        .units
        .iter()
        .filter(|unit| unit.claims.is_empty())
        .map(|unit| &unit.part.path)
        .collect();
    let tensors = parts
        .iter()
        .filter(|part| tables.contains(&part.path))
        .flat_map(|part| &part.tensors);
    let model = Arc::new(Model::new(
        survey.units.len(),
        tensors.map(|(_, tensor)| tensor.id()).collect(),
        mirrors,
    ));
    let units = survey
        .units
        .iter()
        .zip(homes)
        .enumerate()
        .map(|(index, (unit, home))| {
            let own = match closures.remove(unit.part.path.as_str()) {
                Some(closures) => Marks::Closures(closures, placement.device(index).clone()),
                None => Marks::Tensors(ids.remove(&unit.part.path).unwrap_or_default()),
            };
            (
                Unit {
                    index,
                    position: unit.part.position(),
                    home,
                    model: model.clone(),
                },
                own,
            )
        });
    Registration::new(units.collect())
}

/// For each part that shows no device, its closures: those that are its alone, if it has any.
///
/// A closure that several parts share either holds no weight, or has kept them on one device.
fn closures_of_blind(parts: &[Part]) -> HashMap<&str, Vec<Identity>> {
    let blind = parts.iter().filter(|part| part.device.is_none());
    blind
        .map(|part| {
            let others = || parts.iter().filter(|other| other.path != part.path);
            let is_own = |id: &Identity| others().all(|other| !other.identities.contains(id));
            let (own, shared): (Vec<_>, _) = part.identities.iter().copied().partition(is_own);
            (
                part.path.as_str(),
                if own.is_empty() { shared } else { own },
            )
        })
        .collect()
}

/// For each whole part that has tensors, the ids of those that no other part holds.
fn own_ids(parts: &[Part]) -> HashMap<String, Vec<TensorId>> {
    let whole = || {
        parts
            .iter()
            .filter(|part| part.whole.is_some() && !part.tensors.is_empty())
    };
    let mut holders: HashMap<TensorId, HashSet<&str>> = HashMap::new();
    for part in whole() {
        for (_, tensor) in &part.tensors {
            holders.entry(tensor.id()).or_default().insert(&part.path);
        }
    }
    let own = |part: &Part| {
        part.tensors
            .iter()
            .map(|(_, tensor)| tensor.id())
            .filter(|id| holders[id].len() == 1)
            .collect()
    };
    whole().map(|part| (part.path.clone(), own(part))).collect()
}

/// Gives a unit that shares all its tensors, as a tied head does, one with an id of its own on the same storage.
struct Alias {
    cursor: Cursor,
    anonymous: HashSet<String>,
    wanted: usize,
}

impl Alias {
    fn applies_to(&self, tensor: &Tensor) -> bool {
        // Any other reshape would copy.
        tensor.is_contiguous() && self.anonymous.contains(&dotted(&self.cursor.steps))
    }
}

impl Visitor for Alias {
    fn enter(&mut self, node: Node<'_>) -> bool {
        let is_constant = !matches!(node, Node::Cell(_) | Node::Follow(None));
        if is_constant {
            self.cursor.enter(node);
        }
        is_constant
    }

    fn leave(&mut self) {
        self.cursor.leave();
    }

    fn tensor(&mut self, tensor: &Tensor) {
        self.wanted += usize::from(self.applies_to(tensor));
    }

    fn tensor_mut(&mut self, tensor: &mut Tensor) {
        if self.applies_to(tensor)
            && let Ok(alias) = tensor.reshape(tensor.shape())
        {
            *tensor = alias;
            self.anonymous.remove(&dotted(&self.cursor.steps));
        }
    }

    fn wanted(&self) -> usize {
        self.wanted
    }
}
