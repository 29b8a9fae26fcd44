//! Divides the memory seen on one GPU among the units.
//!
//! Bytes booked as *retained* by a unit are charged only to that unit's GPU. All other live bytes
//! count as *transient* for whichever unit is running, so they are charged to every GPU that could
//! need them. Booking too little as retained therefore errs on the safe side.

use std::collections::HashSet;

use shardable_planner::{Profile, TensorKind, Unit, UnitProfile, Workload};

/// The time from one routed call to the next, with the bytes that were live.
pub(super) struct Interval {
    pub unit: usize,
    pub is_backward: bool,
    start: u64,
    /// As the call returned, before its caller let go of the arguments.
    pub returned: u64,
    pub peak: u64,
    /// The peak while the model's caller ran.
    pub by_caller: u64,
    /// The peak while a split type's own code ran, where that may be on any GPU.
    pub anywhere: u64,
    pub end: u64,
    /// The state that the call would have brought to its GPU, wherever that was booked.
    pub followed: u64,
    /// What is live of this call's arguments and of earlier ones.
    pub arguments: u64,
    /// The part of the growth that the next call is given, and so may be copied to another GPU.
    pub passed_on: u64,
    /// The size of the result, if an outermost method returned after the call.
    pub result: u64,
}

impl Interval {
    pub fn new(unit: usize, start: u64) -> Self {
        Self {
            unit,
            is_backward: false,
            start,
            returned: start,
            peak: start,
            by_caller: 0,
            anywhere: 0,
            end: start,
            followed: 0,
            arguments: 0,
            passed_on: 0,
            result: 0,
        }
    }

    fn growth(&self) -> u64 {
        self.end.saturating_sub(self.start)
    }
}

/// A tensor of the model that units are given as an argument. Their GPUs keep a copy.
pub(super) struct Lent {
    pub bytes: u64,
    /// The unit that gets it, unless several do.
    pub only_to: Option<usize>,
}

pub(super) struct Ledger<'a> {
    units: &'a [Unit],
    retained: Vec<u64>,
    transient: Vec<u64>,
    /// The size of the hidden state that one layer hands to the next.
    handover: u64,
    /// What the caller's GPU holds between the model's calls.
    result: u64,
    /// What is booked when the forward pass ends.
    booked: u64,
}

fn upper_quartile(values: impl Iterator<Item = u64>) -> u64 {
    let mut values: Vec<u64> = values.collect();
    values.sort_unstable();
    let index = values.len().saturating_sub(1) * 3 / 4;
    values.get(index).copied().unwrap_or(0)
}

/// `bytes` times `part / whole`, rounded up.
fn portion(bytes: u64, part: u64, whole: u64) -> u64 {
    (u128::from(bytes) * u128::from(part)).div_ceil(whole.max(1).into()) as u64
}

impl<'a> Ledger<'a> {
    pub fn of(units: &'a [Unit], intervals: &[Interval], training: bool) -> Self {
        let mut ledger = Self {
            units,
            retained: vec![0; units.len()],
            transient: vec![0; units.len()],
            handover: 0,
            result: 0,
            booked: 0,
        };
        if units.is_empty() {
            return ledger;
        }
        let stack = |interval: &Interval| units[interval.unit].stack.as_ref().map(|(name, _)| name);
        // A graph keeps a layer's output where it was made, and the planner adds the copy.
        let kept = |interval: &Interval| match training {
            true => interval.growth(),
            false => interval.growth().saturating_sub(interval.passed_on),
        };
        let (mut booked, mut anywhere) = (vec![0; units.len()], 0);
        for sweep in intervals.chunk_by(|a, b| stack(a) == stack(b) && a.unit < b.unit) {
            // A layer that grows by more than most has also made something that all of them use,
            // such as a mask. Outside a stack, only a graph keeps anything for long.
            let most = match stack(&sweep[0]) {
                Some(_) => upper_quartile(sweep.iter().map(kept)),
                None if training => u64::MAX,
                None => 0,
            };
            if stack(&sweep[0]).is_some() {
                let released = sweep
                    .iter()
                    .map(|call| call.returned.saturating_sub(call.end));
                ledger.handover = ledger.handover.max(upper_quartile(released));
            }
            for interval in sweep {
                let (unit, total) = (interval.unit, booked.iter().sum::<u64>());
                if total > interval.start {
                    // Some of it was freed, as when one batch ends and the next begins.
                    booked
                        .iter_mut()
                        .for_each(|b| *b = portion(*b, interval.start, total));
                }
                booked[unit] += kept(interval).min(most);
                let total: u64 = booked.iter().sum();
                let unbooked = interval.peak.saturating_sub(total) + interval.followed;
                anywhere = interval.anywhere.saturating_sub(total).max(anywhere);
                ledger.result = interval.by_caller.saturating_sub(total).max(ledger.result);
                ledger.retained[unit] = ledger.retained[unit].max(booked[unit]);
                ledger.transient[unit] = ledger.transient[unit].max(unbooked);
            }
            // What a list of heads has grown by is the result, which the caller takes away.
            let mut result = sweep.last().filter(|_| !training).map_or(0, |it| it.result);
            for interval in sweep.iter().rev() {
                let taken = kept(interval).min(most).min(result);
                booked[interval.unit] = booked[interval.unit].saturating_sub(taken);
                result -= taken;
            }
        }
        for transient in &mut ledger.transient {
            *transient = anywhere.max(*transient);
        }
        ledger.booked = booked.iter().sum();
        ledger
    }

    /// Books a result and the caller's work on it. A graph keeps those, so they may have been booked to the last unit.
    pub fn add_result(&mut self, bytes: u64) {
        self.result = self.result.max(bytes);
    }

    pub fn add_lent(&mut self, lent: &Lent) {
        match lent.only_to {
            Some(unit) => self.retained[unit] += lent.bytes,
            None => self.add_everywhere(lent.bytes),
        }
    }

    /// Books what any GPU may hold all the time. A plan counts one transient for each GPU, and so counts this once.
    pub fn add_everywhere(&mut self, bytes: u64) {
        for needed in self.transient.iter_mut().chain([&mut self.result]) {
            *needed += bytes;
        }
    }

    /// Books what the backward pass of each unit leaves behind, and what more it needs while it runs.
    ///
    /// The planner counts the gradients of variables itself. Without recomputation candle also keeps those of every
    /// other operand in the graph, such as frozen weights, masks and tables.
    pub fn add_backward(&mut self, intervals: &[Interval]) {
        let units = self.units;
        let bytes = |unit: usize, kind| {
            let tensors = units[unit]
                .tensors
                .iter()
                .filter(move |tensor| tensor.kind == kind);
            tensors.map(|tensor| (&tensor.key, tensor.bytes))
        };
        let mut seen = HashSet::new();
        let gradients: Vec<u64> = (intervals.iter())
            .map(|it| {
                bytes(it.unit, TensorKind::Trainable)
                    .filter(|(key, _)| seen.insert(*key))
                    .map(|(_, n)| n)
                    .sum()
            })
            .collect();
        let others = |at: usize| intervals[at].growth().saturating_sub(gradients[at]);
        let stack = |at: usize| {
            units[intervals[at].unit]
                .stack
                .as_ref()
                .map(|(name, _)| name)
        };
        let mut booked = self.booked;
        for (at, interval) in intervals.iter().enumerate() {
            let unit = interval.unit;
            let most = match stack(at) {
                Some(_) => upper_quartile(
                    (0..intervals.len())
                        .filter(|&other| stack(other) == stack(at))
                        .map(others),
                ),
                None => bytes(unit, TensorKind::Weight)
                    .map(|(_, bytes)| bytes)
                    .sum(),
            };
            self.retained[unit] += others(at).min(most);
            booked += others(at).min(most) + gradients[at];
            self.transient[unit] = self.transient[unit].max(interval.peak.saturating_sub(booked));
        }
    }

    pub fn record(self, profile: &mut Profile, workload: Workload) {
        let measurement = |(index, unit): (usize, &Unit)| UnitProfile {
            name: unit.name.clone(),
            retained: self.retained[index],
            transient: self.transient[index],
        };
        let units = self.units.iter().enumerate().map(measurement).collect();
        profile.record(workload, units, self.handover);
        profile.note_backward(workload);
        profile.note_result(workload, self.result);
    }
}
