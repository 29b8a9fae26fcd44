//! A description reduced to the numbers that the search needs.

use std::collections::BTreeMap;
use std::ops::{AddAssign, Range};

use foldhash::{HashMap, HashMapExt};

use crate::error::Result;
use crate::{Description, Engine, TensorKind};

/// Bytes of tensors, by kind.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Held {
    pub weights: u64,
    /// The part of `weights` that is loaded as variables.
    pub trainable: u64,
    pub buffers: u64,
}

impl AddAssign for Held {
    fn add_assign(&mut self, other: Self) {
        self.weights += other.weights;
        self.trainable += other.trainable;
        self.buffers += other.buffers;
    }
}

/// The tensors that one set of units has in common.
pub(crate) struct Shared {
    pub holders: Vec<usize>,
    pub held: Held,
}

pub(crate) struct Model<'a> {
    pub description: &'a Description,
    /// For each unit, the tensors that it alone holds.
    pub own: Vec<Held>,
    pub shared: Vec<Shared>,
    /// For each unit, whether its weights can be streamed.
    pub streamable: Vec<bool>,
    /// The runs of units that may not be cut.
    pub runs: Vec<Range<usize>>,
    /// For each unit, the first unit that a chain of inseparable neighbours or trainable ties binds it to.
    pub bound_to: Vec<usize>,
    /// Like `bound_to`, but every tied weight binds its holders, trainable or not.
    pub tied_to: Vec<usize>,
}

impl<'a> Model<'a> {
    pub fn new(description: &'a Description, engine: Option<Engine>) -> Result<Self> {
        description.validate()?;
        let inseparable = engine.map(|engine| engine.inseparable(description));
        let units = &description.units;
        let (own, shared) = separate(description);

        let mut streamable: Vec<bool> = (units.iter().zip(&own))
            .map(|(unit, own)| !unit.resident && own.weights > 0 && own.trainable == 0)
            .collect();
        let ties = || shared.iter().filter(|shared| shared.held.weights > 0);
        for &holder in ties().flat_map(|tie| &tie.holders) {
            streamable[holder] = false;
        }

        let mut runs: Vec<Range<usize>> = Vec::new();
        let mut sets = Sets((0..units.len()).collect());
        for (index, unit) in units.iter().enumerate() {
            match runs.last_mut() {
                Some(run)
                    if unit.glued || inseparable.as_ref().is_some_and(|units| units[index]) =>
                {
                    run.end += 1;
                    sets.join(&[run.start, index]);
                }
                _ => runs.push(index..index + 1),
            }
        }
        (ties().filter(|tie| tie.held.trainable > 0)).for_each(|tie| sets.join(&tie.holders));
        let bound_to = sets.firsts();
        ties().for_each(|tie| sets.join(&tie.holders));
        let tied_to = sets.firsts();
        Ok(Self {
            description,
            own,
            shared,
            streamable,
            runs,
            bound_to,
            tied_to,
        })
    }

    pub fn len(&self) -> usize {
        self.own.len()
    }

    pub fn name(&self, unit: usize) -> &'a str {
        &self.description.units[unit].name
    }

    pub fn has_trainable(&self) -> bool {
        let shared = self.shared.iter().map(|shared| &shared.held);
        self.own.iter().chain(shared).any(|held| held.trainable > 0)
    }
}

/// Sorts tensors into each unit's own and the shared ones.
fn separate(description: &Description) -> (Vec<Held>, Vec<Shared>) {
    let mut by_key = HashMap::<&str, (Held, Vec<usize>)>::with_capacity(description.tensor_count());
    for (index, unit) in description.units.iter().enumerate() {
        for tensor in &unit.tensors {
            let (held, holders) = by_key.entry(&tensor.key).or_default();
            if holders.last() != Some(&index) {
                holders.push(index);
            }
            match tensor.kind {
                TensorKind::Weight => held.weights = tensor.bytes,
                TensorKind::Trainable => {
                    (held.weights, held.trainable) = (tensor.bytes, tensor.bytes)
                }
                TensorKind::Buffer => held.buffers = tensor.bytes,
            }
        }
    }
    let mut own = vec![Held::default(); description.units.len()];
    let mut shared = BTreeMap::<Vec<usize>, Held>::new();
    for (held, holders) in by_key.into_values() {
        match holders.as_slice() {
            &[only] => own[only] += held,
            _ => *shared.entry(holders).or_default() += held,
        }
    }
    let shared = shared.into_iter();
    let shared = shared.map(|(holders, held)| Shared { holders, held });
    (own, shared.collect())
}

/// Disjoint sets, each named by its first member.
struct Sets(Vec<usize>);

impl Sets {
    fn first(&mut self, mut member: usize) -> usize {
        while self.0[member] != member {
            self.0[member] = self.0[self.0[member]];
            member = self.0[member];
        }
        member
    }

    fn join(&mut self, members: &[usize]) {
        for pair in members.windows(2) {
            let (a, b) = (self.first(pair[0]), self.first(pair[1]));
            self.0[a.max(b)] = a.min(b);
        }
    }

    fn firsts(&mut self) -> Vec<usize> {
        (0..self.0.len()).map(|member| self.first(member)).collect()
    }
}
