//! Where each unit goes, and the children that are cut from it.

use serde::{Deserialize, Serialize};

use crate::json::is_default;
use crate::model::Model;
use crate::search::Spot;
use crate::{Child, Place};

/// Where one unit goes.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Placement {
    /// The unit's name. In [`apart`](Self::apart) it is that of a child, or of a list of experts.
    pub name: String,
    /// If it is for a list of experts, the first and the last of those that it places.
    #[serde(default, skip_serializing_if = "is_default")]
    pub experts: Option<(usize, usize)>,
    /// Where its weights are kept.
    pub stored: Place,
    /// The GPU or CPU that runs it. If this is not `stored`, its weights stream here for each call.
    pub executes: Place,
    /// The size of its weights, tied ones included.
    pub weights: u64,
    /// Another unit holds some of the same weights.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tied: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(super) stack: Option<(String, usize)>,
    /// The children that go elsewhere than the rest of it, or stream by themselves. `weights` counts theirs too.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub apart: Vec<Placement>,
}

impl Placement {
    /// Where a child of this unit goes, if it is cut from the unit.
    #[doc(hidden)]
    pub fn of_child(&self, child: &Child) -> Option<&Self> {
        self.apart
            .iter()
            .find(|apart| match (child.list(), apart.experts) {
                (Some((list, index)), Some((first, last))) => {
                    (first..=last).contains(&index) && apart.name == list
                }
                (None, None) => apart.name == child.name,
                _ => false,
            })
    }

    pub(super) fn spot(&self) -> Spot {
        Spot {
            stored: self.stored,
            executes: self.executes,
        }
    }

    /// The weights that are where it says, and not apart.
    pub(super) fn kept_weights(&self) -> u64 {
        (self.apart.iter()).fold(self.weights, |rest, apart| {
            rest.saturating_sub(apart.weights)
        })
    }

    /// One for each unit, given the spot of each piece.
    pub(super) fn all(model: &Model, spots: &[Spot]) -> Vec<Self> {
        let mut units: Vec<Self> = Vec::new();
        for (piece, &Spot { stored, executes }) in spots.iter().enumerate() {
            let (unit, children) = (model.unit(piece), model.children(piece));
            let mut placement = Self {
                name: model.name(piece).to_owned(),
                experts: None,
                stored,
                executes,
                weights: model.own[piece].weights,
                tied: false,
                stack: None,
                apart: Vec::new(),
            };
            match (children.first(), units.last_mut()) {
                (Some(child), Some(parent)) => {
                    if let Some((list, first)) = child.list() {
                        placement.name = list.to_owned();
                        placement.experts = Some((first, first + (children.len() - 1)));
                    }
                    parent.apart.push(placement);
                }
                _ => units.push(Self {
                    weights: unit.weight_bytes(),
                    stack: unit.stack.clone(),
                    ..placement
                }),
            }
        }
        for (unit, own) in units.iter_mut().zip(model.parents()) {
            unit.tied = unit.kept_weights() > model.own[own].weights;
        }
        units
    }
}
