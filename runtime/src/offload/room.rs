//! The memory that a device has for offloaded weights, and which of them are in it.

use std::collections::{BTreeMap, BTreeSet};

use candle_core::{Device, Result, Tensor};

use super::away::Arrival;
use super::host::HostCopy;
use super::policy::{Policy, Rank};
use super::weight::{Form, NO_UNIT, Weight};
use crate::hardware::CopyStream;
use crate::internals::Withdrawn;
use crate::weights::{Source, allocate};

/// A model may have tens of thousands of weights here, so nothing that a call does looks at them all.
pub(super) struct Room {
    pub device: Device,
    stream: CopyStream,
    limit: u64,
    source: Source,
    pub policy: Policy,
    weights: Vec<Weight>,
    /// The indices of each unit's weights.
    units: BTreeMap<usize, Vec<usize>>,
    /// The weights that are in, in the order in which they are to leave, and their bytes.
    present: BTreeSet<(Rank, usize)>,
    used: u64,
    now: u64,
}

/// The buffers that have been made ready for some weights, each with its weight's index.
#[derive(Default)]
pub(super) struct Reservation {
    dense: Vec<(usize, Tensor)>,
    away: Vec<(usize, Box<dyn Arrival>)>,
}

impl Reservation {
    fn is_empty(&self) -> bool {
        self.dense.is_empty() && self.away.is_empty()
    }
}

impl Room {
    pub fn new(
        device: Device,
        stream: CopyStream,
        limit: u64,
        source: Source,
        policy: Policy,
    ) -> Self {
        Self {
            device,
            stream,
            limit,
            source,
            policy,
            weights: Vec::new(),
            units: BTreeMap::new(),
            present: BTreeSet::new(),
            used: 0,
            now: 0,
        }
    }

    pub fn weights(&self) -> &[Weight] {
        &self.weights
    }

    pub fn add(&mut self, weight: Weight) {
        let index = self.weights.len();
        if weight.unit != NO_UNIT {
            self.units.entry(weight.unit).or_default().push(index);
        }
        let rank = weight.rank;
        self.weights.push(weight);
        self.file(index, rank);
    }

    /// Gives a weight a rank, and notes whether it is in.
    fn file(&mut self, index: usize, rank: Rank) {
        let weight = &mut self.weights[index];
        if self
            .present
            .remove(&(std::mem::replace(&mut weight.rank, rank), index))
        {
            self.used -= weight.bytes();
        }
        if weight.is_in() {
            self.present.insert((rank, index));
            self.used += weight.bytes();
        }
    }

    fn refile(&mut self, index: usize) {
        self.file(index, self.weights[index].rank);
    }

    /// Keeps the weights that `change` accepts, as it leaves them. It renumbers them.
    fn revise(&mut self, mut change: impl FnMut(&mut Weight) -> bool) {
        (self.units, self.present, self.used) = Default::default();
        for mut weight in std::mem::take(&mut self.weights) {
            if change(&mut weight) {
                self.add(weight);
            }
        }
    }

    /// Drops the weights that nothing holds. It renumbers the rest.
    pub fn forget_dropped(&mut self) {
        if !self.weights.iter().all(Weight::is_alive) {
            self.revise(|weight| weight.is_alive());
        }
    }

    /// Takes the weights of this name out of their units.
    pub fn retire(&mut self, name: &str) {
        self.revise(|weight| {
            if weight.name == name {
                weight.unit = NO_UNIT;
            }
            true
        });
    }

    /// Counts a call of a unit.
    pub fn count(&mut self, unit: usize) {
        if self.policy.count(unit, self.units.len()) {
            self.revise(|weight| {
                weight.rank[0] /= 2;
                true
            });
        }
    }

    /// The units, in order.
    pub fn units(&self) -> &BTreeMap<usize, Vec<usize>> {
        &self.units
    }

    fn indices(&self, unit: usize) -> impl Iterator<Item = usize> {
        self.units.get(&unit).into_iter().flatten().copied()
    }

    pub fn of_unit(&self, unit: usize) -> Vec<usize> {
        self.indices(unit)
            .filter(|index| self.weights[*index].is_alive())
            .collect()
    }

    /// Whether all the weights of a unit are in.
    pub fn has(&self, unit: usize) -> bool {
        let own = self.of_unit(unit);
        own.iter().all(|index| self.weights[*index].is_in())
    }

    /// Whether these units fit together.
    pub fn holds(&self, units: &BTreeSet<usize>) -> bool {
        let chosen = units.iter().flat_map(|unit| self.indices(*unit));
        chosen.map(|index| self.weights[index].bytes()).sum::<u64>() <= self.limit
    }

    /// Makes room for `wanted`. The weights of the lowest rank go, and those of busy units last.
    pub fn reserve(
        &mut self,
        wanted: &[usize],
        is_busy: impl Fn(usize) -> bool,
    ) -> Result<Reservation> {
        self.now += 1;
        let mut missing = 0;
        for &index in wanted {
            let weight = &mut self.weights[index];
            if !weight.is_in() {
                missing += weight.bytes();
                // One whose last read failed gets another try.
                if let Some(dense) = weight.dense_mut()
                    && let Some(withdrawn) = dense.withdraw()
                {
                    dense.absent = Some(withdrawn.absent);
                }
            }
            self.file(index, self.policy.rank(self.weights[index].unit, self.now));
        }
        let (mut gone, mut left, mut needed) = (Vec::new(), Vec::new(), self.used + missing);
        for takes_busy in [false, true] {
            for &(_, index) in &self.present {
                if needed <= self.limit {
                    break;
                }
                let weight = &mut self.weights[index];
                if is_busy(weight.unit) != takes_busy || wanted.contains(&index) {
                    continue;
                }
                match &mut weight.form {
                    Form::Dense(dense) => gone.extend(dense.withdraw().map(|it| (index, it))),
                    Form::Away(away) => away.withdraw(),
                }
                if !weight.is_in() {
                    needed -= weight.bytes();
                    left.push(index);
                }
            }
        }
        let spare = self.reclaim(gone);
        left.into_iter().for_each(|index| self.refile(index));
        let reservation = self.find_buffers(wanted, spare?)?;
        if !reservation.is_empty() {
            self.stream.catch_up()?;
        }
        Ok(reservation)
    }

    /// Saves to the host any withdrawn weight that was written to, and returns the buffers for reuse.
    fn reclaim(&mut self, gone: Vec<(usize, Withdrawn)>) -> Result<Vec<Tensor>> {
        let (mut spare, mut outcome) = (Vec::new(), Ok(()));
        for (
            index,
            Withdrawn {
                absent,
                values,
                is_changed,
            },
        ) in gone
        {
            let Some(weight) = self.weights[index].dense_mut() else {
                continue;
            };
            weight.absent = Some(absent);
            weight.writes += u64::from(is_changed);
            let changed = values.as_ref().filter(|_| is_changed);
            match changed
                .map(|changed| HostCopy::of(changed, self.source.max_pinned))
                .transpose()
            {
                Ok(copy) => {
                    weight.copy = copy.or(weight.copy.take());
                    spare.extend(values);
                }
                // It goes back, and stays for good.
                Err(error) => {
                    weight.release(values);
                    (weight.present, outcome) = (None, Err(error));
                }
            }
        }
        outcome.map(|()| spare)
    }

    /// Takes what fits from `spare`, and frees the rest before it allocates more.
    fn find_buffers(&self, wanted: &[usize], mut spare: Vec<Tensor>) -> Result<Reservation> {
        let (mut reservation, mut missing) = (Reservation::default(), Vec::new());
        for &index in wanted {
            match &self.weights[index].form {
                Form::Dense(dense) if dense.absent.is_some() => {
                    match spare.iter().position(|it| dense.fits(it)) {
                        Some(at) => reservation.dense.push((index, spare.swap_remove(at))),
                        None => missing.push(index),
                    }
                }
                Form::Away(away) if !away.is_in() => missing.push(index),
                _ => {}
            }
        }
        drop(spare);
        for index in missing {
            match &self.weights[index].form {
                Form::Dense(dense) => reservation
                    .dense
                    .push((index, allocate(&dense.shape, dense.dtype, &self.device)?)),
                Form::Away(away) => reservation
                    .away
                    .push((index, away.clone().allocate(&self.device)?)),
            }
        }
        Ok(reservation)
    }

    /// Reads the weights of a reservation. None is used or freed before the copy stream has finished with it.
    pub fn fill(&mut self, mut reservation: Reservation) -> Result<()> {
        if reservation.is_empty() {
            return Ok(());
        }
        let mut tensors = Vec::new();
        let outcome = self.read(&mut reservation, &mut tensors);
        self.stream.finish().and(outcome)?;
        for ((index, _), values) in reservation.dense.into_iter().zip(tensors) {
            self.release(index, Some(values));
        }
        for (index, arrival) in reservation.away {
            arrival.put();
            self.refile(index);
        }
        Ok(())
    }

    /// Lets those who wait for a dense weight go on. With no values, they get an error.
    pub fn release(&mut self, index: usize, values: Option<Tensor>) {
        if let Some(dense) = self.weights[index].dense_mut() {
            dense.release(values);
        }
        self.refile(index);
    }

    fn read(&self, reservation: &mut Reservation, tensors: &mut Vec<Tensor>) -> Result<()> {
        for (index, buffer) in &reservation.dense {
            let weight = &self.weights[*index];
            let dense = weight
                .dense()
                .expect("only a dense weight is given a tensor");
            tensors.push(dense.read(&self.source.weights, &weight.name, buffer, &self.stream)?);
        }
        (reservation.away.iter_mut()).try_for_each(|(_, arrival)| arrival.read(&self.stream))
    }

    /// Brings in every weight, and lets go of them all.
    pub fn keep_all(&mut self) -> Result<()> {
        let all: Vec<_> = (0..self.weights.len()).collect();
        let reservation = self.reserve(&all, |_| false)?;
        self.fill(reservation)?;
        self.revise(|_| false);
        Ok(())
    }
}
