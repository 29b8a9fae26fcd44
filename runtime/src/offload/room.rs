//! The memory that a device has for offloaded weights, and which of them are in it.

use std::sync::Arc;

use candle_core::{Device, Result, Tensor};

use super::host::HostCopy;
use super::weight::{Form, Weight};
use crate::hardware::wait_for;
use crate::internals::Withdrawn;
use crate::weights::{Weights, allocate};

pub(super) struct Room {
    device: Device,
    limit: u64,
    source: Arc<Weights>,
    pub weights: Vec<Weight>,
    now: u64,
}

/// Room that has been made for some weights, with a buffer for each dense one.
pub(super) struct Reservation(Vec<(usize, Option<Tensor>)>);

impl Room {
    pub fn new(device: Device, limit: u64, source: Arc<Weights>) -> Self {
        Self {
            device,
            limit,
            source,
            weights: Vec::new(),
            now: 0,
        }
    }

    /// Drops the weights that nothing holds. It renumbers the rest.
    pub fn forget_dropped(&mut self) {
        let dropped: Vec<_> = self
            .weights
            .extract_if(.., |weight| !weight.is_alive())
            .collect();
        if dropped.iter().any(Weight::may_be_in_use) {
            // Kernels may still be reading them. A GPU that fails here fails its next operation too.
            drop(wait_for(&self.device));
        }
    }

    pub fn of_unit(&self, unit: usize) -> Vec<usize> {
        let own =
            |index: &usize| self.weights[*index].unit == unit && self.weights[*index].is_alive();
        (0..self.weights.len()).filter(own).collect()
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
        let (mut gone, mut gone_blocks) = (Vec::new(), Vec::new());
        for index in order {
            if needed <= self.limit {
                break;
            }
            let weight = &mut self.weights[index];
            match &mut weight.form {
                Form::Dense(dense) => gone.extend(dense.withdraw().map(|it| (index, it))),
                Form::Blocks(blocks) => gone_blocks.extend(blocks.withdraw()),
            }
            needed -= if weight.is_in() { 0 } else { weight.bytes() };
        }
        let idle = match gone.is_empty() && gone_blocks.is_empty() {
            true => Ok(()),
            false => wait_for(&self.device),
        };
        drop(gone_blocks);
        let mut spare = self.reclaim(gone, idle)?;
        let buffers = wanted
            .iter()
            .filter_map(|&index| match &self.weights[index].form {
                Form::Dense(dense) => dense.absent.is_some().then(|| {
                    let at = spare.iter().position(|buffer| dense.fits(buffer));
                    (index, at.map(|at| spare.swap_remove(at)))
                }),
                Form::Blocks(blocks) => (!blocks.is_in()).then_some((index, None)),
            });
        let buffers: Vec<_> = buffers.collect();
        drop(spare);
        self.allocate_missing(buffers)
    }

    fn allocate_missing(&self, mut buffers: Vec<(usize, Option<Tensor>)>) -> Result<Reservation> {
        if buffers.iter().any(|(_, buffer)| buffer.is_none()) {
            // The pool may hold memory that another thread freed on another GPU's stream, and is still working on.
            wait_for(&self.device)?;
        }
        for (index, buffer) in buffers.iter_mut().filter(|(_, buffer)| buffer.is_none()) {
            if let Some(dense) = self.weights[*index].dense() {
                *buffer = Some(allocate(&dense.shape, dense.dtype, &self.device)?);
            }
        }
        Ok(Reservation(buffers))
    }

    /// Saves to the host any withdrawn weight that was written to, and returns the buffers for reuse. `outcome` is the
    /// result of waiting for the kernels that read them.
    fn reclaim(
        &mut self,
        gone: Vec<(usize, Withdrawn)>,
        mut outcome: Result<()>,
    ) -> Result<Vec<Tensor>> {
        let mut spare = Vec::new();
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
            if let Some(changed) = values.as_ref().filter(|_| is_changed) {
                outcome = outcome
                    .and_then(|()| HostCopy::of(changed))
                    .map(|copy| weight.copy = Some(copy));
            }
            if outcome.is_ok() {
                spare.extend(values);
            } else {
                // It goes back, and stays for good if it was written to.
                weight.release(values);
                weight.present.take_if(|_| is_changed);
            }
        }
        outcome.map(|()| spare)
    }

    /// Reads the weights of a reservation.
    pub fn fill(&mut self, reservation: Reservation) -> Result<()> {
        let (mut tensors, mut quantized) = (Vec::new(), Vec::new());
        for (index, buffer) in reservation.0 {
            let Weight { name, form, .. } = &self.weights[index];
            match (form, buffer) {
                (Form::Dense(dense), Some(buffer)) => {
                    tensors.push((index, dense.read(&self.source, name, buffer, &self.device)?))
                }
                (Form::Blocks(blocks), _) => {
                    quantized.push((blocks.clone(), blocks.read(&self.device)?))
                }
                (Form::Dense(_), None) => unreachable!("each dense weight is given a buffer"),
            }
        }
        if !(tensors.is_empty() && quantized.is_empty()) {
            // Each thread has its own stream, so a reader's would not wait for these copies.
            self.device.synchronize()?;
        }
        for (index, values) in tensors {
            if let Some(dense) = self.weights[index].dense_mut() {
                dense.release(Some(values));
            }
        }
        quantized
            .into_iter()
            .for_each(|(away, blocks)| away.put(blocks));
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
