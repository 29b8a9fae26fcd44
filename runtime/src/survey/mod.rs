//! Learns a model's units, their order and their sizes from a dry run of its constructor.

mod claims;
mod closures;
mod describe;
mod dry_run;
mod order;
mod parts;
mod residency;
mod walk;

use std::collections::HashMap;
use std::sync::Arc;

use candle_nn::VarBuilder;

pub(crate) use self::claims::{Claim, Hold};
use self::dry_run::Built;
pub(crate) use self::dry_run::{DryRun, Request};
pub(crate) use self::order::order_of;
pub(crate) use self::parts::{Part, parts_of};
pub(crate) use self::walk::{Cursor, Step, dotted};
use crate::Shardable;
use crate::error::Result;
use crate::load::Options;
use crate::weights::Weights;

/// One indivisible piece of the model.
pub(crate) struct Unit {
    /// Where it is in the model. Its tensors have been dropped.
    pub part: Part,
    pub claims: Vec<Claim>,
    /// The key and size of each tensor that the constructor computed from no weight.
    pub buffers: Vec<(String, u64)>,
    /// Whether it must share a device with the unit before it.
    pub is_glued: bool,
    /// Whether it is among the units of which one or more hold a weight that no walk reaches.
    pub may_hide_weights: bool,
    /// Whether it may keep the `VarBuilder`, and so read weights or ask for its device at any later time.
    pub keeps_builder: bool,
    /// Whether its weights are only read inside its own routed calls.
    pub is_only_called: bool,
}

/// What a dry run found.
pub(crate) struct Survey {
    /// In the order of their calls.
    pub units: Vec<Unit>,
    pub requests: Vec<Request>,
    /// The first unit that holds or needs each weight.
    pub owners: HashMap<String, usize>,
}

impl Survey {
    pub fn of<M: Shardable>(
        weights: &Arc<Weights>,
        options: &Arc<Options>,
        construct: &dyn Fn(VarBuilder<'static>) -> candle_core::Result<M>,
    ) -> Result<Self> {
        let build = || dry_run::dry_run(weights, options, construct);
        let Built {
            mut model,
            requests,
            backend,
        } = build()?;
        let parts = order_of(parts_of(&model));
        let keepers = match backend.strong_count() {
            0 => Vec::new(),
            _ => closures::keepers_of_builder(&parts, build)?,
        };
        let holders = closures::holders(&mut model, &requests);
        let survey = claims::attribute(parts, requests, &holders, &keepers);
        // Attribution asks which weights the model still holds, so it had to live until now.
        drop(model);
        Ok(survey)
    }
}
