//! The memory that a device has for offloaded weights, and which of them are in it.

use std::sync::Arc;

use candle_core::{DType, Device, Result, Tensor};

use super::host::HostCopy;
use crate::hardware::wait_for;
use crate::internals::{Absent, Present, Withdrawn};
use crate::weights::{Elements, Weights, allocate, fill, is_plain};

pub(super) struct Weight {
    pub unit: usize,
    pub name: String,
    shape: Vec<usize>,
    dtype: DType,
    /// What to read in place of the checkpoint.
    copy: Option<HostCopy>,
    /// It has one of these two, until its tensor is found to be gone.
    absent: Option<Absent>,
    present: Option<Present>,
    last_used: u64,
}

impl Weight {
    pub fn new(
        unit: usize,
        name: &str,
        shape: &[usize],
        dtype: DType,
        copy: Option<HostCopy>,
        absent: Absent,
    ) -> Self {
        Self {
            unit,
            name: name.into(),
            shape: shape.into(),
            dtype,
            copy,
            absent: Some(absent),
            present: None,
            last_used: 0,
        }
    }

    fn bytes(&self) -> u64 {
        (self.shape.iter().product::<usize>() * self.dtype.size_in_bytes()) as u64
    }

    fn is_alive(&self) -> bool {
        self.absent.as_ref().is_some_and(Absent::is_alive)
            || self.present.as_ref().is_some_and(Present::is_alive)
    }

    fn is_in(&self) -> bool {
        self.present.as_ref().is_some_and(Present::has_values)
    }

    pub fn is_awaited(&self) -> bool {
        self.absent.as_ref().is_some_and(Absent::is_awaited)
    }

    fn withdraw(&mut self) -> Option<Withdrawn> {
        let withdrawn = self.present.as_mut()?.withdraw()?;
        self.present = None;
        Some(withdrawn)
    }

    /// Lets those who wait go on. With no values, they get an error.
    pub fn release(&mut self, values: Option<Tensor>) {
        self.present = self.absent.take().and_then(|absent| absent.fill(values));
    }
}

pub(super) struct Room {
    device: Device,
    limit: u64,
    source: Arc<Weights>,
    pub weights: Vec<Weight>,
    now: u64,
}

/// Room that has been made for some weights, as a buffer for each.
pub(super) struct Reservation(Vec<(usize, Tensor)>);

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
        if dropped
            .iter()
            .any(|weight| weight.is_in() || weight.copy.is_some())
        {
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
                && let Some(withdrawn) = weight.withdraw()
            {
                weight.absent = Some(withdrawn.absent);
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
            if needed > self.limit
                && let Some(withdrawn) = self.weights[index].withdraw()
            {
                needed -= self.weights[index].bytes();
                gone.push((index, withdrawn));
            }
        }
        let mut spare = self.reclaim(gone)?;
        let missing = wanted
            .iter()
            .filter(|index| self.weights[**index].absent.is_some());
        let buffers = missing.map(|&index| {
            let Weight { shape, dtype, .. } = &self.weights[index];
            let fits = |buffer: &Tensor| {
                buffer.elem_count() == shape.iter().product::<usize>() && buffer.dtype() == *dtype
            };
            (
                index,
                spare.iter().position(fits).map(|at| spare.swap_remove(at)),
            )
        });
        let buffers: Vec<_> = buffers.collect();
        drop(spare);
        self.allocate_missing(buffers)
    }

    fn allocate_missing(&self, buffers: Vec<(usize, Option<Tensor>)>) -> Result<Reservation> {
        if buffers.iter().any(|(_, buffer)| buffer.is_none()) {
            // The pool may hold memory that another thread freed on another GPU's stream, and is still working on.
            wait_for(&self.device)?;
        }
        let complete = |(index, buffer): (usize, Option<Tensor>)| {
            let Weight { shape, dtype, .. } = &self.weights[index];
            Ok((
                index,
                buffer.map_or_else(|| allocate(shape, *dtype, &self.device), Ok)?,
            ))
        };
        buffers
            .into_iter()
            .map(complete)
            .collect::<Result<_>>()
            .map(Reservation)
    }

    /// The buffers of withdrawn weights, once no kernel reads them and what was written to them is saved.
    fn reclaim(&mut self, gone: Vec<(usize, Withdrawn)>) -> Result<Vec<Tensor>> {
        let mut outcome = if gone.is_empty() {
            Ok(())
        } else {
            wait_for(&self.device)
        };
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
            let weight = &mut self.weights[index];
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
        let read = |(index, buffer)| Ok((index, self.read(&self.weights[index], buffer)?));
        let filled: Vec<_> = reservation.0.into_iter().map(read).collect::<Result<_>>()?;
        if !filled.is_empty() {
            // Each thread has its own stream, so a reader's would not wait for these copies.
            self.device.synchronize()?;
        }
        for (index, values) in filled {
            self.weights[index].release(Some(values));
        }
        Ok(())
    }

    fn read(&self, weight: &Weight, buffer: Tensor) -> Result<Tensor> {
        let Weight {
            name, dtype, copy, ..
        } = weight;
        if !is_plain(*dtype) {
            return self.source.read(name, *dtype, &self.device);
        }
        match copy {
            Some(copy) => fill(
                &buffer,
                Elements {
                    bytes: copy.bytes()?,
                    dtype: *dtype,
                },
            )?,
            None => {
                fill(&buffer, self.source.elements(name)?)?;
                self.source.verify(name)?;
            }
        }
        Ok(buffer)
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
