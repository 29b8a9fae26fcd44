//! The memory that each unit was measured to need.

use serde::{Deserialize, Serialize};

use crate::error::{Result, refuse};
use crate::needs::{Need, Needs};
use crate::{Description, Workload, json};

/// Per-unit measurements of one model at one or more workloads.
///
/// At a measured workload the planner uses the measurement. At another size it uses a bound that
/// assumes memory grows at most linearly with the batch and quadratically with the length, so
/// measure near the sizes that matter.
///
/// A measurement is of one request, and is multiplied for several [at once](Workload::at_once). It holds only for the
/// size of [chunk](Workload::in_chunks) that was measured.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Profile {
    fingerprint: String,
    samples: Vec<Sample>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Sample {
    workload: Workload,
    /// The size of the hidden state that passes from layer to layer.
    handover: u64,
    /// The most that the result and the caller's work on it take. A stored profile without this field counts nothing.
    #[serde(default, skip_serializing_if = "json::is_default")]
    result: u64,
    /// Whether the transients include those of the backward pass. A stored profile without this field lacks them.
    #[serde(default, skip_serializing_if = "json::is_default")]
    backward: bool,
    units: Vec<UnitProfile>,
}

/// One unit's measurement.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct UnitProfile {
    /// The unit's name.
    pub name: String,
    /// The bytes that outlive its call.
    pub retained: u64,
    /// The most that is needed besides, on its device, while it runs.
    pub transient: u64,
}

impl Profile {
    /// A profile of this model, with no measurements yet.
    #[doc(hidden)]
    pub fn new(description: &Description) -> Self {
        Self {
            fingerprint: description.fingerprint(),
            samples: Vec::new(),
        }
    }

    /// Adds a measurement of every unit, in execution order.
    #[doc(hidden)]
    pub fn record(&mut self, workload: Workload, units: Vec<UnitProfile>, handover: u64) {
        self.samples.retain(|sample| sample.workload != workload);
        self.samples.push(Sample {
            workload,
            handover,
            result: 0,
            backward: false,
            units,
        });
    }

    /// Adds what the result of a measured workload takes.
    #[doc(hidden)]
    pub fn note_result(&mut self, workload: Workload, bytes: u64) {
        let samples = self
            .samples
            .iter_mut()
            .filter(|sample| sample.workload == workload);
        samples.for_each(|sample| sample.result = bytes);
    }

    /// Notes that the measurement of a workload covers its backward pass, if it has one.
    #[doc(hidden)]
    pub fn note_backward(&mut self, workload: Workload) {
        for sample in self
            .samples
            .iter_mut()
            .filter(|sample| sample.workload == workload)
        {
            sample.backward = workload.is_training();
        }
    }

    /// Whether every measurement of training covers the backward pass.
    pub(crate) fn has_backward(&self) -> bool {
        self.samples
            .iter()
            .all(|sample| sample.backward || !sample.workload.is_training())
    }

    /// The profile as versioned JSON.
    pub fn to_json(&self) -> String {
        json::write("profile", 1, self)
    }

    /// Reads what [`to_json`](Self::to_json) wrote.
    pub fn from_json(text: &str) -> Result<Self> {
        let profile: Self = json::read("profile", 1, text)?;
        let empty = |sample: &Sample| sample.workload.batch == 0 || sample.workload.length == 0;
        if profile.samples.is_empty() || profile.samples.iter().any(empty) {
            refuse!("the profile has no measurement, or one of an empty workload");
        }
        Ok(profile)
    }

    /// The measured workload with the most tokens.
    pub fn largest_workload(&self) -> Option<Workload> {
        let workloads = self.samples.iter().map(|sample| sample.workload);
        workloads.max_by_key(|workload| workload.batch.saturating_mul(workload.length))
    }

    pub(crate) fn needs(&self, description: &Description, workload: Workload) -> Result<Needs> {
        let count = description.units.len();
        if self.fingerprint != description.fingerprint()
            || self
                .samples
                .iter()
                .any(|sample| sample.units.len() != count)
        {
            refuse!(
                "the profile was measured on another model, or at another dtype; measure it \
                 again, and plan from the model's description, not from its bare checkpoint"
            );
        }
        let kind = |workload: Workload| workload.resized(1, 1).alone();
        let alike = |sample: &&Sample| kind(sample.workload) == kind(workload);
        let samples: Vec<&Sample> = self.samples.iter().filter(alike).collect();
        if samples.is_empty() {
            let measured: Vec<_> = self
                .samples
                .iter()
                .map(|s| s.workload.to_string())
                .collect();
            refuse!(
                "the profile says nothing of {workload}; it measured: {}",
                measured.join("; ")
            );
        }
        // A cache grows with the length, but training also retains the attention scores.
        let retained_power = if workload.is_training() { 2 } else { 1 };
        let need = |unit: usize| Need {
            retained: bound(&samples, workload, retained_power, |s| {
                s.units[unit].retained
            }),
            transient: bound(&samples, workload, 2, |s| s.units[unit].transient),
        };
        Ok(Needs {
            units: (0..count).map(need).collect(),
            handover: bound(&samples, workload, 1, |s| s.handover),
            result: bound(&samples, workload, 1, |s| s.result),
            ..Needs::default()
        })
    }
}

/// The tightest bound that the samples give on a quantity which is convex and increasing in the
/// batch and in the length, and of degree at most 1 in the one and `power` in the other.
fn bound(samples: &[&Sample], at: Workload, power: i32, bytes: impl Fn(&Sample) -> u64) -> f64 {
    if let Some(exact) = samples
        .iter()
        .find(|sample| sample.workload.alone() == at.alone())
    {
        return bytes(exact) as f64;
    }
    let at_batch = |length: usize| {
        let of_length = samples
            .iter()
            .filter(|sample| sample.workload.length == length);
        let points: Vec<_> = of_length
            .map(|s| (s.workload.batch, bytes(s) as f64))
            .collect();
        bound_along(&points, at.batch, 1, 0)
    };
    let lengths = samples.iter().map(|sample| sample.workload.length);
    let points: Vec<_> = lengths.map(|length| (length, at_batch(length))).collect();
    // Memory grows more slowly once there is a second chunk.
    bound_along(&points, at.length, power, at.chunk.unwrap_or(0))
}

/// Each point bounds what is below it, and what is above it once scaled. A chord bounds what is
/// between its ends, unless the curve has its `bend` there.
fn bound_along(points: &[(usize, f64)], at: usize, power: i32, bend: usize) -> f64 {
    let mut least = f64::INFINITY;
    for &(x, y) in points {
        least = least.min(y * (at as f64 / x as f64).max(1.0).powi(power));
        for &(x2, y2) in points
            .iter()
            .filter(|&&(x2, _)| x < at && at < x2 && !(x < bend && bend < x2))
        {
            least = least.min(y + (y2 - y) * (at - x) as f64 / (x2 - x) as f64);
        }
    }
    least
}
