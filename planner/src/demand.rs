//! The memory that a workload adds to the weights.

use crate::engine::llama_cpp::Buffers;
use crate::error::Result;
use crate::estimate::Habits;
use crate::holdings::Held;
use crate::model::Model;
use crate::needs::{Need, Needs};
use crate::{Description, Optimizer, Place, Profile, Workload, estimate};

impl Needs {
    /// Each of several models is estimated by its own config.
    fn of_parts(
        all: &Model,
        returns_results: bool,
        estimate: impl Fn(&Description) -> Self,
    ) -> Self {
        let mut sum = Self::default();
        for (name, part) in &all.description.parts {
            let mut needs = estimate(part);
            if returns_results {
                needs.charge_result();
            }
            sum.units.extend(needs.units);
            sum.handover = sum.handover.max(needs.handover);
            let named = |note: &String| format!("{name}: {note}");
            sum.notes.extend(needs.notes.iter().map(named));
            sum.warnings.extend(needs.warnings.iter().map(named));
        }
        sum
    }

    /// Gives the first unit the room for the result.
    fn charge_result(&mut self) {
        if let Some(first) = self.units.first_mut() {
            first.transient = first.transient.max(std::mem::take(&mut self.result));
        }
    }

    /// The needs of so many requests. Nothing keeps them from being in the same unit at the same time.
    fn repeat(&mut self, requests: f64) {
        for need in &mut self.units {
            need.retained *= requests;
            need.transient *= requests;
        }
        self.handover *= requests;
    }

    /// A profile does not see the optimizer's step, so those temporaries remain estimates.
    fn with_transients_of(mut self, estimate: Self) -> Self {
        for (need, estimate) in self.units.iter_mut().zip(estimate.units) {
            need.transient = need.transient.max(estimate.transient);
        }
        self.handover = self.handover.max(estimate.handover);
        self
    }
}

/// A device needs the sum of what its units retain, plus the largest of their transients.
pub(crate) struct Demand {
    pub retained: Vec<u64>,
    pub transient: Vec<u64>,
    /// The bytes taken off the first unit's device, which receives no hidden state though every transient counts one.
    pub refund: u64,
    /// Copies of each trainable weight that its gradient and the optimizer add.
    state_copies: u64,
    /// No weight is marked trainable, so training is taken to update all of them.
    trains_all: bool,
    /// What an estimate assumed.
    pub notes: Vec<String>,
    /// Those of the notes which say that it may be too low.
    pub warnings: Vec<String>,
    /// What one device holds whichever units it is given.
    pub fixed: Option<(Place, u64)>,
    /// llama.cpp's working memory, which is more than the largest transient.
    pub buffers: Option<Buffers>,
}

impl Demand {
    pub fn new(
        model: &Model,
        workload: Option<Workload>,
        profile: Option<&Profile>,
        returns_results: bool,
        habits: impl Fn(&Description) -> Habits,
    ) -> Result<Self> {
        let trains_all = !model.has_trainable() && !estimate::is_quantized(model.description);
        let estimate =
            |of: &Description, workload| estimate::needs(of, workload, trains_all, habits(of));
        let mut needs = match (workload, profile) {
            (None, _) => Needs {
                units: vec![Need::default(); model.description.units.len()],
                ..Needs::default()
            },
            (Some(workload), Some(profile)) if workload.is_training() => {
                let needs = profile.needs(model.description, workload)?;
                let mut unseen = estimate(model.description, workload);
                if profile.has_backward() {
                    let units = unseen
                        .units
                        .iter_mut()
                        .zip(&needs.units)
                        .zip(&model.description.units);
                    for ((unseen, measured), unit) in units {
                        // A little more, for what the last GPU keeps between calls, such as the labels.
                        let update = estimate::update(unit, workload, trains_all);
                        unseen.transient = 1.01 * update.max(measured.transient);
                    }
                }
                needs.with_transients_of(unseen)
            }
            (Some(workload), Some(profile)) => profile.needs(model.description, workload)?,
            (Some(workload), None) if !model.description.parts.is_empty() => {
                Needs::of_parts(model, returns_results, |part| estimate(part, workload))
            }
            (Some(workload), None) => estimate(model.description, workload),
        };
        if returns_results {
            needs.charge_result();
        }
        if profile.is_some() && habits(model.description).is_transformers {
            needs.notes.push(
                "The profile measured a model of candle, and transformers may need more. \
                 Leave it out for an estimate of what transformers needs."
                    .into(),
            );
        }
        needs.repeat(workload.map_or(1, |workload| workload.requests()) as f64);
        Ok(Self {
            state_copies: match workload.and_then(|workload| workload.training) {
                None => 0,
                Some(Optimizer::Sgd) => 1,
                Some(Optimizer::AdamW) => 3,
            },
            trains_all,
            ..Self::of(model, needs, None)
        })
    }

    /// The demand of inference with these needs.
    pub fn of(model: &Model, needs: Needs, buffers: Option<Buffers>) -> Self {
        let Needs {
            units: needs,
            handover,
            notes,
            warnings,
            fixed,
            ..
        } = needs;
        // Far beyond any device, yet small enough to add up.
        let limit = u64::MAX / 4 / (needs.len() as u64 + 1);
        let round = |bytes: f64| (bytes.ceil() as u64).min(limit);
        Self {
            retained: needs.iter().map(|need| round(need.retained)).collect(),
            transient: (needs.iter().zip(&model.description.units))
                .map(|(need, unit)| round(need.transient.max(unit.converting as f64) + handover))
                .collect(),
            refund: round(handover.floor()),
            state_copies: 0,
            trains_all: false,
            notes,
            warnings,
            fixed: fixed.map(|(place, bytes)| (place, round(bytes))),
            buffers,
        }
    }

    /// Whether what a unit retains is for a backward pass, so that its children retain some of it.
    pub fn is_training(&self) -> bool {
        self.state_copies > 0
    }

    /// The gradients and the optimizer state of these tensors.
    pub fn training_state(&self, held: Held) -> u64 {
        let trained = if self.trains_all {
            held.weights
        } else {
            held.trainable
        };
        trained * self.state_copies
    }
}
