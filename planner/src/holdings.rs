//! Which units and children hold each tensor. It is worked out once, however often a model is cut.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use foldhash::{HashMap, HashMapExt};

use crate::piece::{Piece, Room};
use crate::{Description, TensorKind};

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

/// The tensors that one set of pieces has in common.
pub(crate) struct Shared {
    pub holders: Vec<usize>,
    pub held: Held,
}

/// The holders are numbered in order: each unit without its children, and then each of those.
pub(crate) struct Holdings {
    /// The number of each unit.
    units: Vec<usize>,
    own: Vec<Held>,
    shared: Vec<Shared>,
}

impl Holdings {
    /// The description must be valid.
    pub fn new(description: &Description) -> Self {
        let mut by_key =
            HashMap::<&str, (Held, Vec<usize>)>::with_capacity(description.tensor_count());
        let (mut units, mut count) = (Vec::new(), 0);
        for unit in &description.units {
            for tensor in &unit.tensors {
                let (held, holders) = by_key.entry(&tensor.key).or_default();
                holders.push(count + tensor.child.map_or(0, |child| 1 + child));
                match tensor.kind {
                    TensorKind::Weight => held.weights = tensor.bytes,
                    TensorKind::Trainable => {
                        (held.weights, held.trainable) = (tensor.bytes, tensor.bytes)
                    }
                    TensorKind::Buffer => held.buffers = tensor.bytes,
                }
            }
            units.push(count);
            count += 1 + unit.children.len();
        }
        let (own, shared) = separate(vec![Held::default(); count], by_key.into_values());
        Self { units, own, shared }
    }

    /// Each piece's own tensors, and the shared ones.
    pub fn of_pieces(&self, pieces: &[Piece]) -> (Vec<Held>, Vec<Shared>) {
        let mut piece_of = vec![0; self.own.len()];
        for (index, piece) in pieces.iter().enumerate() {
            let first = self.units[piece.unit];
            let end = self
                .units
                .get(piece.unit + 1)
                .map_or(self.own.len(), |&next| next);
            match piece.is_child() {
                true => piece_of[first + 1..][piece.children.clone()].fill(index),
                false => piece_of[first..end].fill(index),
            }
        }
        let mut own = vec![Held::default(); pieces.len()];
        for (&piece, &held) in piece_of.iter().zip(&self.own) {
            own[piece] += held;
        }
        let in_pieces = |it: &Shared| {
            (
                it.held,
                it.holders.iter().map(|&holder| piece_of[holder]).collect(),
            )
        };
        separate(own, self.shared.iter().map(in_pieces))
    }

    pub fn weights_of_child(&self, unit: usize, child: usize) -> u64 {
        self.own[self.units[unit] + 1 + child].weights
    }

    /// What a piece takes as offloaded experts.
    pub fn room(&self, description: &Description, piece: &Piece) -> Room {
        let children = &description.units[piece.unit].children;
        let each = (piece.children.clone())
            .map(|child| Room::of(&children[child], self.weights_of_child(piece.unit, child)));
        each.fold(Room::default(), Room::and)
    }
}

/// Adds the tensors that have one holder to its `own`, and groups the others by their holders.
fn separate(
    mut own: Vec<Held>,
    tensors: impl Iterator<Item = (Held, Vec<usize>)>,
) -> (Vec<Held>, Vec<Shared>) {
    let mut shared = BTreeMap::<Vec<usize>, Held>::new();
    for (held, mut holders) in tensors {
        holders.sort_unstable();
        holders.dedup();
        match holders.as_slice() {
            &[only] => own[only] += held,
            _ => *shared.entry(holders).or_default() += held,
        }
    }
    let shared = shared.into_iter();
    (
        own,
        shared
            .map(|(holders, held)| Shared { holders, held })
            .collect(),
    )
}
