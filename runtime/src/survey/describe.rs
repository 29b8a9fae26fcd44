//! Tells the planner what a survey found.

use std::collections::{HashMap, HashSet};

use shardable_planner::{Description, TensorKind, TensorSpec};

use super::children::ChildNames;
use super::claims::prefixes;
use super::{Buffer, Claim, Form, Hold, PathSegment, Survey, SurveyedUnit, dotted};
use crate::visit::short_name;
use crate::weights::Source;

impl Survey {
    pub fn describe(&self, source: &Source) -> Description {
        let checkpoint = &source.weights.checkpoint;
        let mut sizes = HashMap::new();
        for claim in self.claims().filter(|claim| claim.hold == Hold::Direct) {
            let size = sizes
                .entry(self.requests[claim.request].name.as_str())
                .or_insert(0);
            *size = claim.bytes.max(*size);
        }
        let names = self.names();
        let mut child_names = ChildNames::new(self, &names);
        let units = self.units.iter().zip(names).map(|(unit, name)| {
            let mut described =
                shardable_planner::Unit::new(name, self.tensors(unit, source, &mut sizes));
            described.children =
                self.describe_children(unit, &described.name, source, &mut child_names);
            described.type_name = unit.part.whole.map_or("Tensor", short_name).into();
            described.stack = stack(unit, &described.name);
            described.converting = unit.converting;
            described.glued = unit.stays_with_previous;
            described.resident = !(unit.is_only_called
                && unit
                    .claims
                    .iter()
                    .all(|claim| self.can_stream(claim, unit.part.is_opaque, source)));
            described
        });
        let mut units: Vec<_> = units.collect();
        self.add_borrowed(&mut units);
        let unused = checkpoint
            .tensors()
            .filter(|(name, _)| !self.owners.contains_key(*name));
        let unused = unused.map(|(name, entry)| {
            TensorSpec::new(name, entry.bytes(), &entry.shape, TensorKind::Weight)
        });
        Description::new(units)
            .with_unused(unused.collect())
            .with_config(checkpoint.config().cloned())
            .with_element_bytes(source.dtype.size_in_bytes())
    }

    /// A unit that is given another's weight keeps a copy of it, as if the two were tied.
    fn add_borrowed(&self, described: &mut [shardable_planner::Unit]) {
        for (index, unit) in self.units.iter().enumerate() {
            for name in unit
                .borrowed
                .iter()
                .map(|request| &self.requests[*request].name)
            {
                let find = |unit: usize| {
                    described[unit]
                        .tensors
                        .iter()
                        .find(|tensor| tensor.key == *name)
                        .cloned()
                };
                if let (Some(mut tensor), None) = (
                    self.owners.get(name).and_then(|owner| find(*owner)),
                    find(index),
                ) {
                    (tensor.borrowed, tensor.child) = (true, None);
                    described[index].tensors.push(tensor);
                }
            }
        }
    }

    /// `sizes` has the weights that are accounted for. Anything else made from one of those is a buffer.
    fn tensors<'a>(
        &'a self,
        unit: &SurveyedUnit,
        source: &Source,
        sizes: &mut HashMap<&'a str, u64>,
    ) -> Vec<TensorSpec> {
        let mut tensors = Vec::new();
        let numbers = unit.child_numbers();
        let mut add = |mut tensor: TensorSpec, child: Option<usize>| {
            tensor.child = child.and_then(|child| numbers[child]);
            tensors.push(tensor);
        };
        let mut listed = HashSet::new();
        for (number, claim) in unit.claims.iter().enumerate() {
            let request = &self.requests[claim.request];
            let name = request.name.as_str();
            if !matches!(claim.hold, Hold::Direct | Hold::HiddenTie) && sizes.contains_key(name) {
                let key = format!("{}#{name}#{number}", unit.part.path);
                add(
                    TensorSpec::new(key, claim.bytes, &request.shape, TensorKind::Buffer),
                    claim.child,
                );
            } else if listed.insert(name) {
                let is_trained = source.is_trainable(name)
                    && claim.hold != Hold::Consumed
                    && !request.is_packed();
                let kind = if is_trained {
                    TensorKind::Trainable
                } else {
                    TensorKind::Weight
                };
                let bytes = *sizes.entry(name).or_insert(claim.bytes);
                add(
                    TensorSpec::new(name, bytes, &request.shape, kind),
                    claim.child,
                );
            }
        }
        for Buffer { key, bytes, child } in &unit.buffers {
            add(
                TensorSpec::new(key, *bytes, &[], TensorKind::Buffer),
                *child,
            );
        }
        tensors
    }

    /// A weight that the constructor changed, hid or made up cannot be read again from the checkpoint, and a
    /// `QTensor` cannot be emptied.
    pub(super) fn can_stream(&self, claim: &Claim, is_opaque: bool, source: &Source) -> bool {
        let request = &self.requests[claim.request];
        matches!(claim.hold, Hold::Direct | Hold::Consumed)
            && (claim.hold == Hold::Direct || !is_opaque)
            && request.form != Form::Kept
            && !source.is_fresh(&request.name)
            && crate::elements::is_plain(request.dtype)
    }

    /// Each unit's checkpoint prefix. One that has none to itself goes by its path in the model.
    fn names(&self) -> Vec<String> {
        let mut owned = vec![Vec::new(); self.units.len()];
        let mut sole_owner: HashMap<&str, Option<usize>> = HashMap::new();
        for (name, &unit) in &self.owners {
            owned[unit].push(name.as_str());
            for prefix in prefixes(name) {
                let owner = sole_owner.entry(prefix).or_insert(Some(unit));
                *owner = owner.filter(|owner| *owner == unit);
            }
        }
        let prefix_of = |(unit, names): (&SurveyedUnit, &Vec<&str>)| {
            let covers = |prefix: &&str| {
                names
                    .iter()
                    .all(|name| prefixes(name).any(|other| other == *prefix))
            };
            let mut candidates =
                prefixes(names.first()?).skip(usize::from(unit.part.whole.is_some()));
            let prefix = candidates
                .find(covers)
                .filter(|prefix| !prefix.is_empty() && sole_owner[prefix].is_some())?;
            // An element with a single child, as in `layers.3.conv`, is still `layers.3`.
            let element = unit.part.steps.last().and_then(|step| {
                if let PathSegment::Item(at) = step {
                    Some(at.index.to_string())
                } else {
                    None
                }
            });
            let is_element = |outer: &&str| {
                outer.rsplit('.').next() == element.as_deref() && sole_owner[outer].is_some()
            };
            Some(
                prefixes(prefix)
                    .find(is_element)
                    .unwrap_or(prefix)
                    .to_owned(),
            )
        };
        let prefixes: Vec<Option<String>> = self.units.iter().zip(&owned).map(prefix_of).collect();
        let mut taken: HashSet<String> = prefixes.iter().flatten().cloned().collect();
        let name = |(index, (unit, prefix)): (usize, (&SurveyedUnit, Option<String>))| {
            // In a device map, such a name would also mean the weights of another unit.
            let is_ambiguous = |name: &str| {
                sole_owner
                    .get(name)
                    .is_some_and(|owner| *owner != Some(index))
            };
            prefix.unwrap_or_else(|| {
                let mut name = if unit.part.path.is_empty() {
                    "model".into()
                } else {
                    unit.part.path.clone()
                };
                while is_ambiguous(&name) || !taken.insert(name.clone()) {
                    name.push('\'');
                }
                name
            })
        };
        self.units
            .iter()
            .zip(prefixes)
            .enumerate()
            .map(name)
            .collect()
    }
}

/// The outermost list around a unit, by its name in the checkpoint if the unit's name shows that.
fn stack(unit: &SurveyedUnit, name: &str) -> Option<(String, usize)> {
    let steps = &unit.part.steps;
    let (at, index) = steps.iter().enumerate().find_map(|(at, step)| {
        if let PathSegment::Item(item) = step {
            Some((at, item.index))
        } else {
            None
        }
    })?;
    let list = format!("{name}.")
        .split_once(&format!(".{index}."))
        .map(|(list, _)| list.to_owned());
    Some((list.unwrap_or_else(|| dotted(&steps[..at])), index))
}
