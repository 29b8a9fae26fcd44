//! Notes the allocator's figures at each event of a measured model.

use std::collections::HashMap;

use candle_core::Device;

use super::ledger::{Interval, Lent};
use crate::call::model::Event;
use crate::copies::size_of_copy;
use crate::error::{Error, Result};
use crate::hardware;
use crate::internals::{Watch, storage_address, stored_elements};

/// Whose code is running, which tells what GPUs it could compute on under a plan.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Running {
    /// The model's caller, whose tensors are on the GPU that results come back to.
    Caller,
    /// A unit, on its own GPU.
    Unit,
    /// A split type's method, since its last call. If it now returns, it has only worked on that call's result.
    AfterCall,
    /// A split type's method that has made no call yet, or has crossed a bridge since. It may compute on any GPU.
    Anywhere,
}

/// The allocator's figures at each routed call, counted from when the work began.
pub(super) struct Trace {
    gpu: Device,
    base: u64,
    /// The copies that the current call made only for the measurement.
    marks: u64,
    pub intervals: Vec<Interval>,
    running: Running,
    /// The copies of the model's own tensors that bridges would have made since the last call.
    bridged: u64,
    /// While the caller works on a result: what was live beside it when it was returned.
    beside_result: Option<u64>,
    /// The most that a result and that work have taken.
    pub result: u64,
    /// The model's own tensors that units were given, by their storage and their offset in it.
    pub lent: HashMap<(usize, usize), Lent>,
    /// The storages of the other arguments, by their addresses, with their sizes.
    arguments: HashMap<usize, (Watch, u64)>,
    pub failure: Option<Error>,
}

impl Trace {
    pub fn new(gpu: Device) -> Self {
        Self {
            gpu,
            base: 0,
            marks: 0,
            // What precedes the first call is charged to the first unit.
            intervals: vec![Interval::new(0, 0)],
            running: Running::Caller,
            bridged: 0,
            beside_result: None,
            result: 0,
            lent: HashMap::new(),
            arguments: HashMap::new(),
            failure: None,
        }
    }

    /// Forgets what the load did, and counts from now.
    pub fn restart(&mut self) -> Result<()> {
        hardware::take_peak(&self.gpu)?;
        *self = Self {
            base: hardware::bytes_in_use(&self.gpu)?,
            ..Self::new(self.gpu.clone())
        };
        Ok(())
    }

    /// Gives the peak since the last switch to the code that ran.
    fn switch_to(&mut self, next: Running) -> Result<()> {
        let peak = hardware::take_peak(&self.gpu)?;
        if let Some(beside) = self.beside_result {
            self.result = self.result.max(peak.saturating_sub(beside));
        }
        let peak = peak.saturating_sub(self.base);
        let ran = std::mem::replace(&mut self.running, next);
        let bridged = std::mem::take(&mut self.bridged);
        let Some(current) = self.intervals.last_mut() else {
            return Ok(());
        };
        current.peak = current.peak.max(peak);
        let held = (peak + bridged).saturating_sub(self.marks);
        match (ran, next) {
            (Running::Unit, _) | (Running::AfterCall, Running::Caller) => {}
            (Running::Caller, _) => current.by_caller = current.by_caller.max(held),
            _ => current.anywhere = current.anywhere.max(held),
        }
        Ok(())
    }

    /// Ends the current interval, and returns what is live.
    fn close(&mut self, next: Running) -> Result<u64> {
        self.switch_to(next)?;
        self.beside_result = None;
        self.base += std::mem::take(&mut self.marks);
        let live = hardware::bytes_in_use(&self.gpu)?.saturating_sub(self.base);
        if let Some(current) = self.intervals.last_mut() {
            current.end = live;
        }
        Ok(live)
    }

    /// Notes the arguments that are live as a call begins. What they have grown by, the call before it has passed on.
    fn count_arguments(&mut self) {
        self.arguments.retain(|_, (watch, _)| watch.holders() > 0);
        if let [.., previous, current] = &mut self.intervals[..] {
            current.arguments = self.arguments.values().map(|(_, bytes)| bytes).sum();
            previous.passed_on = current.arguments.saturating_sub(previous.arguments);
        }
    }

    /// Ends the last interval.
    pub fn finish(&mut self) -> Result<()> {
        self.close(Running::Caller).map(drop)
    }

    pub fn note(&mut self, unit: usize, event: Event) -> Result<()> {
        match (event, self.intervals.last_mut()) {
            // A call inside one that is made again belongs to the backward pass.
            (Event::Enter, Some(current)) if current.is_backward => {}
            (Event::Enter | Event::Backward, _) => {
                let mut next = Interval::new(unit, self.close(Running::Unit)?);
                next.is_backward = matches!(event, Event::Backward);
                self.intervals.push(next);
                self.count_arguments();
            }
            (Event::Begins, _) => self.switch_to(Running::Anywhere)?,
            (Event::Bridges(bytes), _) => {
                if self.running == Running::AfterCall {
                    self.running = Running::Anywhere;
                }
                self.bridged += bytes;
            }
            (Event::Returns(bytes), Some(current)) => {
                current.result = current.result.max(bytes);
                self.switch_to(Running::Caller)?;
                self.beside_result = Some(hardware::bytes_in_use(&self.gpu)?.saturating_sub(bytes));
                self.result = self.result.max(bytes);
            }
            (Event::Marks(bytes), _) => self.marks += bytes,
            (Event::Takes(tensor), _) => {
                let bytes = stored_elements(tensor).unwrap_or(0) * tensor.dtype().size_in_bytes();
                let watched = || (Watch::new(tensor), bytes as u64);
                (self.arguments.entry(storage_address(tensor))).or_insert_with(watched);
                self.count_arguments();
            }
            (Event::Borrows(tensor), _) => {
                let place = (storage_address(tensor), tensor.layout().start_offset());
                let bytes = size_of_copy(tensor);
                let lent = self.lent.entry(place).or_insert(Lent {
                    bytes,
                    only_to: Some(unit),
                });
                lent.bytes = lent.bytes.max(bytes);
                lent.only_to = lent.only_to.filter(|only| *only == unit);
            }
            (Event::Follows(bytes), Some(current)) => current.followed += bytes,
            (Event::Leave, Some(current)) => {
                current.returned =
                    hardware::bytes_in_use(&self.gpu)?.saturating_sub(self.base + self.marks);
                self.switch_to(Running::AfterCall)?;
            }
            (_, None) => {}
        }
        Ok(())
    }
}
