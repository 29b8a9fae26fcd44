//! The working memory of each unit, whether estimated or measured.

use crate::Place;

/// What running one unit takes, in bytes that are not yet rounded.
#[derive(Debug, Clone, Copy, Default)]
pub(crate) struct Need {
    /// Outlives the call: a key-value cache, or activations kept for the backward pass.
    pub retained: f64,
    /// Needed on top of that while the unit runs, its arguments included.
    pub transient: f64,
}

#[derive(Default)]
pub(crate) struct Needs {
    pub units: Vec<Need>,
    /// The hidden state that a GPU receives from the one before it, and may hold until the pass ends.
    pub handover: f64,
    /// The result, and what its caller computes from it, once it has come back to the first unit's device.
    pub result: f64,
    /// What one device holds whichever units it is given.
    pub fixed: Option<(Place, f64)>,
    /// What was assumed.
    pub notes: Vec<String>,
    /// Those of the notes which say that the figures may be too low.
    pub warnings: Vec<String>,
}
