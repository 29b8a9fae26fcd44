//! The things that are placed: units, and the children that are cut from them.

use std::ops::Range;

use crate::{Child, ChildKind, Description, TensorSpec};

/// What is added to the room for each expert's part of a fused weight, since quantized kernels read past its end.
const PADDING: u64 = 1 << 10;

/// A unit without the children that are cut from it, or some of those children. In a list of pieces the former comes
/// first, so a model that is not cut has one piece for each unit.
#[derive(Debug, Clone)]
pub(crate) struct Piece {
    pub unit: usize,
    /// The piece that has the rest of the unit. It may be this one.
    pub parent: usize,
    /// One of the unit's children, or a run of experts. It is empty in a parent.
    pub children: Range<usize>,
}

impl Piece {
    pub fn is_child(&self) -> bool {
        !self.children.is_empty()
    }

    /// Cuts off each child that `label` answers for, by its unit and its place there. Neighbours in a list of experts
    /// stay together if their labels are equal.
    pub fn all<L: PartialEq>(
        description: &Description,
        label: impl Fn(usize, usize) -> Option<L>,
    ) -> Vec<Self> {
        let mut pieces: Vec<Self> = Vec::with_capacity(description.units.len());
        for (unit, all) in description.units.iter().map(|it| &it.children).enumerate() {
            let parent = pieces.len();
            let piece = |children| Self {
                unit,
                parent,
                children,
            };
            pieces.push(piece(0..0));
            let mut previous = None;
            for (index, child) in all.iter().enumerate() {
                let label = label(unit, index);
                match pieces.last_mut() {
                    _ if label.is_none() => {}
                    Some(run) if label == previous && child.continues(&all[index - 1]) => {
                        run.children.end += 1
                    }
                    _ => pieces.push(piece(index..index + 1)),
                }
                previous = label;
            }
        }
        pieces
    }

    /// The one of a unit's pieces that holds a tensor of that unit.
    pub fn holding(of_unit: &[Self], tensor: &TensorSpec) -> usize {
        let Some(child) = tensor.child else { return 0 };
        let last = of_unit.partition_point(|piece| piece.children.start <= child) - 1;
        match of_unit[last].children.contains(&child) {
            true => last,
            false => 0,
        }
    }
}

/// The room that some offloaded experts take on the device that runs them.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Room {
    /// One expert computes while another arrives.
    pub least: u64,
    /// This keeps them all.
    pub most: u64,
}

impl Room {
    /// For a child with so many bytes of weights. A dense one has none, since it streams through the slots.
    pub fn of(child: &Child, bytes: u64) -> Self {
        let (each, count) = match child.kind {
            ChildKind::Dense => (0, 0),
            ChildKind::Expert { .. } => (bytes, 1),
            ChildKind::Fused { experts } => {
                (bytes.div_ceil(experts as u64) + PADDING, experts as u64)
            }
        };
        Self {
            least: 2 * each,
            most: each * count,
        }
    }

    pub fn and(self, other: Self) -> Self {
        Self {
            least: self.least.max(other.least),
            most: self.most.saturating_add(other.most),
        }
    }
}
