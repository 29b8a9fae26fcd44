//! The memory that a device has for offloaded weights, and which of them are in it.

use std::sync::Arc;

use candle_core::quantized::QTensor;
use candle_core::{Device, Result, Tensor};

use super::blocks::AwayBlocks;
use super::host::HostCopy;
use super::weight::{Form, Weight};
use crate::hardware::CopyStream;
use crate::internals::Withdrawn;
use crate::weights::{EmptyBlocks, Source, allocate};

pub(super) struct Room {
    pub device: Device,
    stream: CopyStream,
    limit: u64,
    source: Source,
    pub weights: Vec<Weight>,
    now: u64,
}

/// The buffers that have been made ready for some weights. Those of dense weights have their weights' indices.
#[derive(Default)]
pub(super) struct Reservation {
    dense: Vec<(usize, Tensor)>,
    blocks: Vec<(Arc<AwayBlocks>, EmptyBlocks)>,
}

impl Room {
    pub fn new(device: Device, stream: CopyStream, limit: u64, source: Source) -> Self {
        Self {
            device,
            stream,
            limit,
            source,
            weights: Vec::new(),
            now: 0,
        }
    }

    /// Drops the weights that nothing holds. It renumbers the rest.
    pub fn forget_dropped(&mut self) {
        self.weights.retain(Weight::is_alive);
    }

    pub fn of_unit(&self, unit: usize) -> Vec<usize> {
        let own =
            |index: &usize| self.weights[*index].unit == unit && self.weights[*index].is_alive();
        (0..self.weights.len()).filter(own).collect()
    }

    /// Whether all the weights of a unit are in.
    pub fn has(&self, unit: usize) -> bool {
        let own = self.of_unit(unit);
        own.iter().all(|index| self.weights[*index].is_in())
    }

    /// Whether these units fit together.
    pub fn holds(&self, units: impl Fn(usize) -> bool) -> bool {
        let chosen = self.weights.iter().filter(|weight| units(weight.unit));
        chosen.map(Weight::bytes).sum::<u64>() <= self.limit
    }

    /// Makes room for `wanted`. The weights that were used longest ago go, and those of busy units last.
    pub fn reserve(
        &mut self,
        wanted: &[usize],
        is_busy: impl Fn(usize) -> bool,
    ) -> Result<Reservation> {
        self.now += 1;
        for &index in wanted {
            let weight = &mut self.weights[index];
            weight.last_used = self.now;
            // One whose last read failed gets another try.
            if !weight.is_in()
                && let Some(dense) = weight.dense_mut()
                && let Some(withdrawn) = dense.withdraw()
            {
                dense.absent = Some(withdrawn.absent);
            }
        }
        let needs_room = |weight: &&Weight| weight.is_in() || weight.last_used == self.now;
        let mut needed: u64 = self
            .weights
            .iter()
            .filter(needs_room)
            .map(Weight::bytes)
            .sum();
        let may_go = |index: &usize| {
            self.weights[*index].is_in() && self.weights[*index].last_used < self.now
        };
        let mut order: Vec<_> = (0..self.weights.len()).filter(may_go).collect();
        order.sort_by_key(|index| {
            (
                is_busy(self.weights[*index].unit),
                self.weights[*index].last_used,
            )
        });
        let mut gone = Vec::new();
        for index in order {
            if needed <= self.limit {
                break;
            }
            let weight = &mut self.weights[index];
            match &mut weight.form {
                Form::Dense(dense) => gone.extend(dense.withdraw().map(|it| (index, it))),
                Form::Blocks(blocks) => blocks.withdraw(),
            }
            needed -= if weight.is_in() { 0 } else { weight.bytes() };
        }
        let spare = self.reclaim(gone)?;
        let reservation = self.find_buffers(wanted, spare)?;
        self.stream.catch_up()?;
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
                Form::Blocks(blocks) if !blocks.is_in() => missing.push(index),
                _ => {}
            }
        }
        drop(spare);
        for index in missing {
            match &self.weights[index].form {
                Form::Dense(dense) => reservation
                    .dense
                    .push((index, allocate(&dense.shape, dense.dtype, &self.device)?)),
                Form::Blocks(blocks) => reservation
                    .blocks
                    .push((blocks.clone(), blocks.allocate(&self.device)?)),
            }
        }
        Ok(reservation)
    }

    /// Reads the weights of a reservation. None is used or freed before the copy stream has finished with it.
    pub fn fill(&mut self, mut reservation: Reservation) -> Result<()> {
        if reservation.dense.is_empty() && reservation.blocks.is_empty() {
            return Ok(());
        }
        let (mut tensors, mut quantized) = (Vec::new(), Vec::new());
        let outcome = self.read(&mut reservation, &mut tensors, &mut quantized);
        self.stream.finish().and(outcome)?;
        for ((index, _), values) in reservation.dense.into_iter().zip(tensors) {
            if let Some(dense) = self.weights[index].dense_mut() {
                dense.release(Some(values));
            }
        }
        for ((away, _), blocks) in reservation.blocks.into_iter().zip(quantized) {
            away.put(blocks);
        }
        Ok(())
    }

    fn read(
        &self,
        reservation: &mut Reservation,
        tensors: &mut Vec<Tensor>,
        quantized: &mut Vec<QTensor>,
    ) -> Result<()> {
        for (index, buffer) in &reservation.dense {
            let weight = &self.weights[*index];
            let dense = weight
                .dense()
                .expect("only a dense weight is given a tensor");
            tensors.push(dense.read(&self.source.weights, &weight.name, buffer, &self.stream)?);
        }
        for (away, buffer) in &mut reservation.blocks {
            quantized.push((away.fill)(buffer, Some(&self.stream))?);
        }
        Ok(())
    }

    /// Brings in every weight, and lets go of them all.
    pub fn keep_all(&mut self) -> Result<()> {
        let all: Vec<_> = (0..self.weights.len()).collect();
        let reservation = self.reserve(&all, |_| false)?;
        self.fill(reservation)?;
        self.weights.clear();
        Ok(())
    }
}
