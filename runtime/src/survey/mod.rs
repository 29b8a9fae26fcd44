//! Learns a model's units, their order and their sizes from a dry run of its constructor.

mod children;
mod claims;
mod closures;
mod describe;
mod devices;
mod dry_run;
mod inventory;
mod lending;
mod opaque_paths;
mod order;
mod parts;
mod residency;
mod traces;
mod walk;

use std::collections::{BTreeSet, HashMap};

use candle_core::Device;

pub(crate) use self::children::PlannedUnit;
pub(crate) use self::claims::{Buffer, Claim, Hold, prefixes};
pub(crate) use self::devices::device_of_first_unit;
use self::dry_run::{Built, Tracer};
pub(crate) use self::dry_run::{Form, Request};
use self::inventory::Made;
pub(crate) use self::inventory::{Inventory, Item};
pub(crate) use self::order::order_of;
pub(crate) use self::parts::{Part, parts_of};
pub(crate) use self::traces::Trace;
pub(crate) use self::walk::{Cursor, PathSegment, dotted};
use crate::Shardable;
use crate::constructor::Construct;
use crate::error::Result;
use crate::held::TensorPath;
use crate::nn::Options;
use crate::visit::Key;
use crate::weights::Source;

/// A piece of the model that lives on one device, but for its children.
pub(crate) struct SurveyedUnit {
    /// Where it is in the model. Its tensors have been dropped.
    pub part: Part,
    pub claims: Vec<Claim>,
    /// The requests for the weights of other units that it is given as arguments.
    pub borrowed: BTreeSet<usize>,
    pub buffers: Vec<Buffer>,
    /// Whether it must share a device with the unit before it.
    pub stays_with_previous: bool,
    /// Whether this unit is a possible holder of a weight that no walk reaches.
    pub may_hide_weights: bool,
    /// The most extra bytes that the constructor needs while it converts one of this unit's weights.
    pub converting: u64,
    /// Whether its weights are only read inside its own routed calls, without which offload would be slow.
    pub is_only_called: bool,
    /// The unit that it is a child of, if a plan has [cut](Survey::cut) it from there.
    pub host: Option<usize>,
    /// The number of experts, if it is such a child and is one fused weight.
    pub fused: Option<usize>,
}

/// What a dry run found.
pub(crate) struct Survey {
    /// In the order of their calls.
    pub units: Vec<SurveyedUnit>,
    pub requests: Vec<Request>,
    /// The first unit that holds or needs each weight.
    pub owners: HashMap<String, usize>,
    /// The paths of the closures that hold no weight, each with the unit that it runs beside.
    pub followers: HashMap<String, usize>,
    /// Whether the model keeps the `VarBuilder`, and so may read weights or ask for its device at any time.
    pub keeps_builder: bool,
    /// For each weight that is read with its scales applied, the name of the tensor of scales.
    pub scaled: HashMap<String, String>,
    /// The tensors that the model shows and that are not weights as they were read, by their paths.
    pub made: HashMap<Vec<Key>, Made>,
    /// Where each of the model's tensors came from.
    pub traces: HashMap<TensorPath, Trace>,
}

impl Survey {
    /// `gpu` is asked for only if the constructor fails on the CPU.
    pub fn of<M: Shardable>(
        source: &Source,
        options: &Options,
        gpu: &dyn Fn() -> Option<Device>,
        construct: &Construct<'_, M>,
    ) -> Result<Self> {
        let Built {
            mut model,
            requests,
            scaled,
            backend,
        } = dry_run::dry_run(source, options, gpu, construct)?;
        let keeps_builder = backend.strong_count() > 0;
        let units = claims::visible(order_of(parts_of(&model)), &requests);
        let made = Inventory::of(&model).made(&Tracer::new(&requests));
        let traces = traces::of(&model, &requests);
        let is_opaque = units.iter().any(|unit| unit.part.is_opaque);
        let hidden = if is_opaque {
            closures::search(&mut model, &requests)
        } else {
            Default::default()
        };
        let mut survey = claims::attribute(units, requests, &hidden, keeps_builder, scaled);
        // Attribution asks which weights the model still holds, so it had to live until now.
        drop(model);
        lending::find(&mut survey.units, &survey.requests);
        children::bind_entangled(&mut survey);
        Ok(Self {
            made,
            traces,
            ..survey
        })
    }

    pub fn is_quantized(&self, unit: &SurveyedUnit) -> bool {
        !unit.part.quantized.is_empty()
            || unit
                .claims
                .iter()
                .any(|claim| self.requests[claim.request].is_packed())
    }

    /// The claims of all units.
    pub fn claims(&self) -> impl Iterator<Item = &Claim> {
        self.units.iter().flat_map(|unit| &unit.claims)
    }

    /// The units that hold or need each weight, in order.
    pub fn holders(&self) -> HashMap<String, Vec<usize>> {
        let mut holders: HashMap<_, Vec<_>> = HashMap::new();
        for (index, unit) in self.units.iter().enumerate() {
            for claim in &unit.claims {
                let units = holders
                    .entry(self.requests[claim.request].name.clone())
                    .or_default();
                if units.last() != Some(&index) {
                    units.push(index);
                }
            }
        }
        holders
    }
}
