//! What a plan says of its speed.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Plan;
use crate::estimate::{Call, GUESSED_EXPERTS};
use crate::job::Job;
use crate::json::is_default;
use crate::search::{Search, Spot};
use crate::timing::{CPU_BANDWIDTH, CPU_FLOPS, DISK_BANDWIDTH, Pace, Timing};
use crate::{MaxMemory, Place, Strategy};

/// An estimate of a plan's speed, in tokens a second over all sequences and requests.
///
/// The ratio between two plans can be trusted more than either figure.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Speed {
    /// Of reading a prompt of the workload's length, or of 512 tokens if there is no workload.
    pub prefill: f64,
    /// Of generating, with that many tokens in the cache.
    pub decode: f64,
}

impl Speed {
    fn new(timing: &Timing, pace: Pace) -> Self {
        let sequences = timing.workload.batch as f64 * timing.workload.requests() as f64;
        let rate = |tokens: f64, time: f64| rounded(tokens * 1e9 / time.max(1.0), 6);
        Self {
            prefill: rate(
                sequences * timing.workload.length as f64,
                timing.prefill(pace),
            ),
            decode: rate(sequences, pace.decode()),
        }
    }
}

impl fmt::Display for Speed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (prefill, decode) = (rounded(self.prefill, 2), rounded(self.decode, 2));
        write!(f, "prefill {prefill} and decode {decode} tokens a second")
    }
}

/// To so many significant digits.
fn rounded(number: f64, digits: usize) -> f64 {
    format!("{number:.*e}", digits - 1)
        .parse()
        .unwrap_or(number)
}

pub(super) fn duration(seconds: f64) -> String {
    match rounded(seconds, 2) {
        seconds @ 1.0.. => format!("{seconds} s"),
        seconds => format!("{} ms", rounded(seconds * 1e3, 2)),
    }
}

/// The seconds that one device works or waits for weights.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct DeviceTime {
    pub device: Place,
    #[serde(default, skip_serializing_if = "is_default")]
    pub card: Option<String>,
    /// On all the prompts.
    pub prefill_seconds: f64,
    /// On a token for each sequence.
    pub decode_seconds: f64,
}

/// It is empty if no card is known.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Estimate {
    #[serde(default, skip_serializing_if = "is_default")]
    pub speed: Option<Speed>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub times: Vec<DeviceTime>,
    /// What it assumed, or why there is none.
    #[serde(default, rename = "speed_notes", skip_serializing_if = "is_default")]
    pub notes: Vec<String>,
}

/// Neither an estimate nor JSON has a NaN.
impl Eq for Estimate {}

impl Estimate {
    pub fn new(job: &Job, search: &Search, budgets: &MaxMemory, spots: &[Spot]) -> Self {
        if !budgets.has_cards() {
            return Self::default();
        }
        let used = spots.iter().filter_map(|spot| spot.executes.gpu());
        let trains = (job.options.effective_workload()).is_some_and(|it| it.is_training());
        let training = trains.then(|| "it is known only for inference".to_owned());
        if let Some(cause) = training.or_else(|| budgets.unknown_card(used)) {
            return Self {
                notes: vec![format!("Speed is not estimated, since {cause}.")],
                ..Self::default()
            };
        }
        let timing = Timing::new(job, search, budgets);
        let stages = timing.stages(spots);
        let known = budgets
            .gpus()
            .filter(|&(gpu, _)| budgets.card(gpu).is_some());
        let cpu = stages.contains_key(&Place::Cpu).then_some(Place::Cpu);
        let time = |device: Place| {
            let pace = timing.pace(&stages.get(&device).copied().unwrap_or_default(), false);
            DeviceTime {
                device,
                card: (device.gpu().and_then(|gpu| budgets.card(gpu))).map(ToString::to_string),
                prefill_seconds: rounded(pace.prefill() / 1e9, 4),
                decode_seconds: rounded(pace.decode() / 1e9, 4),
            }
        };
        let mut notes = assumptions(&timing, spots);
        if job.options.settings.strategy == Strategy::Fastest && timing.reply() > 0.0 {
            notes.push(format!(
                "`fastest` counts the time of the prompt and of a reply of {} tokens.",
                timing.reply()
            ));
        }
        Self {
            speed: Some(Speed::new(&timing, timing.of(spots))),
            times: known
                .map(|(gpu, _)| Place::Gpu(gpu))
                .chain(cpu)
                .map(time)
                .collect(),
            notes,
        }
    }
}

fn assumptions(timing: &Timing, spots: &[Spot]) -> Vec<String> {
    let mut notes = vec![format!(
        "Speed is an estimate from the cards' peak rates, for {}.",
        timing.workload
    )];
    let computes =
        |(spot, call): (&Spot, &Call)| spot.executes == Place::Cpu && call.kernels[0].flops > 0.0;
    if spots.iter().zip(&timing.work.prefill).any(computes) {
        notes.push(format!(
            "The CPU is taken to reach {} GB/s and {} TFLOPS.",
            CPU_BANDWIDTH / 1e9,
            CPU_FLOPS / 1e12
        ));
    }
    if spots.iter().any(|spot| spot.stored == Place::Disk) {
        notes.push(format!(
            "The disk is taken to read {} GB/s.",
            DISK_BANDWIDTH / 1e9
        ));
    }
    if timing.work.guesses_experts {
        notes.push(match timing.is_cut() {
            true => format!("A token is taken to use {GUESSED_EXPERTS} experts of a layer, since no config says."),
            false => "Every expert is taken to run for each token, since no config says how many do.".into(),
        });
    }
    if !timing.misses(spots).is_empty() {
        notes.push("Offloaded experts are taken to be chosen equally often.".into());
    }
    if timing.can_overlap() && !timing.overlaps(spots) {
        notes.push(
            "The devices are taken to work one at a time, since a pass returns to a GPU or goes on to the CPU. \
             If it returns for a tied head, the strategy `fastest` may avoid that with a copy of the head.".into(),
        );
    }
    notes
}

impl Plan {
    /// An estimate of its speed in inference, if the [card](crate::Card) of each GPU that it uses is known.
    pub fn speed(&self) -> Option<Speed> {
        self.estimate.speed
    }

    /// What the estimate of [speed](Self::speed) assumed, or why known cards did not give one.
    pub fn speed_notes(&self) -> &[String] {
        &self.estimate.notes
    }

    pub(super) fn time_on(&self, device: Place) -> Option<&DeviceTime> {
        self.estimate
            .times
            .iter()
            .find(|time| time.device == device)
    }

    /// Adds a note if the placement that `name` finds takes much less than this plan's `time`.
    pub(crate) fn compare_with(&mut self, name: &str, time: f64, timing: &Timing, other: &[Spot]) {
        const MUCH: f64 = 1.2;
        let pace = timing.of(other);
        let gain = time / timing.total(pace).max(1.0);
        if gain < MUCH {
            return;
        }
        let mut note = format!("{name} would be about {gain:.1} times as quick");
        if self.speed().is_some() {
            if timing.reply() > 0.0 {
                note += &format!(" for the prompt and a reply of {} tokens", timing.reply());
            }
            note += &format!(": {}", Speed::new(timing, pace));
        }
        self.estimate.notes.push(note + ".");
    }
}
