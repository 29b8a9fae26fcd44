//! Counts what the replacements of offloaded weights take on a device outside its room for such weights.

use std::collections::BTreeMap;
use std::sync::Mutex;

use candle_core::{Result, bail};
use shardable_planner::{Bytes, Place, Plan};

use crate::sync::lock;

/// Why a replacement stays on its device.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Stay {
    /// A call dropped the old weight, and no walk has come by the new one since.
    Unseen,
    TracksGradients,
    Quantized,
    /// Its unit no longer fits the room.
    Larger,
}

impl Stay {
    fn remedy(self) -> &'static str {
        match self {
            Self::Unseen => {
                "Write the new values in place with `slice_set`, or make each call a statement of its own, as in \
                 `for layer in &mut self.layers { layer.merge()?; }`, so that each replacement is offloaded at once"
            }
            Self::TracksGradients => {
                "A weight that tracks gradients cannot be offloaded, so `detach` it"
            }
            Self::Quantized => {
                "A `QTensor` or a tensor of 8-bit floats cannot be offloaded, so keep the weight dense"
            }
            Self::Larger => {
                "They are larger than the weights that were planned for, so keep their type and shape"
            }
        }
    }
}

#[derive(Default)]
pub(crate) struct Budget {
    /// The GPU, and what the plan leaves free on it. The host has no limit, since whatever leaves a GPU goes there.
    spare: Option<(Place, u64)>,
    units: Vec<String>,
    staying: Mutex<BTreeMap<(usize, Stay), u64>>,
}

impl Budget {
    /// `units` are the names of the model's units.
    pub fn new(plan: &Plan, place: Place, units: Vec<String>) -> Self {
        let usage = plan
            .device(place)
            .filter(|usage| !usage.unlimited && place != Place::Cpu);
        Self {
            spare: usage.map(|usage| (place, usage.budget.saturating_sub(usage.peak))),
            units,
            staying: Mutex::default(),
        }
    }

    pub fn add(&self, unit: usize, cause: Stay, bytes: u64) {
        if bytes > 0 {
            *lock(&self.staying).entry((unit, cause)).or_default() += bytes;
        }
    }

    /// Forgets the bytes that `is_over` accepts, by their unit and cause.
    pub fn clear(&self, is_over: impl Fn(usize, Stay) -> bool) {
        lock(&self.staying).retain(|(unit, cause), _| !is_over(*unit, *cause));
    }

    /// Fails if the device holds more than its budget.
    pub(super) fn check(&self) -> Result<()> {
        let staying = lock(&self.staying);
        let total: u64 = staying.values().sum();
        match (staying.iter().max_by_key(|(_, bytes)| **bytes), self.spare) {
            (Some(((unit, cause), _)), Some((place, spare))) if total > spare => bail!(
                "the weights of `{}` have been replaced, and such replacements take {} on {}, whose budget has {} \
                 to spare. {}; or give the device a larger budget",
                self.units.get(*unit).map_or("an expert", String::as_str),
                Bytes(total),
                place,
                Bytes(spare),
                cause.remedy()
            ),
            _ => Ok(()),
        }
    }
}
