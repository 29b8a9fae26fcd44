//! What runs around each routed call.

mod apart;
mod argument;
mod callee;
mod chunks;
mod deferred;
pub mod dispatch;
mod frame;
pub(crate) mod line;
mod loans;
mod mismatch;
pub(crate) mod model;
mod mover;
mod outputs;
pub(crate) mod registry;
mod results;
mod surroundings;
pub(crate) mod tape;
mod views;

use std::cell::{Cell, OnceCell, RefCell};
use std::sync::Arc;

use candle_core::{Device, Error, Result};

pub use self::argument::Argument;
pub use self::callee::{Callee, device_of, device_of_opaque};
pub use self::chunks::in_chunks;
pub use self::frame::{Entry, after_statement, drawn};
pub(crate) use self::frame::{cpu_stands_for_gpu, is_in_pass};
use self::loans::Settle;
pub(crate) use self::loans::has_own_state;
use self::mismatch::Doubt;
use self::model::{Event, Model};
pub use self::mover::Mover;
use self::outputs::Output;
use self::registry::LoadedUnit;
use self::tape::{Role, Turn};
use self::views::Views;
use crate::gradient::with_backward;
use crate::hardware::is_same_stream;
use crate::offload::Lease;
use crate::{Shardable, copies};

/// A routed call in progress.
pub struct Call<'call> {
    end: End,
    /// The copies of arguments that have cells.
    loans: RefCell<Vec<&'call dyn Settle>>,
    /// Set once the arguments have been looked through.
    views: RefCell<Option<Views>>,
    doubt: Cell<Option<Doubt>>,
    lease: Option<Lease>,
    error: RefCell<Option<Error>>,
    device: OnceCell<Device>,
    /// Whether the callee takes the device of its first argument, for want of one of its own.
    gathers: bool,
    unit: Option<Arc<LoadedUnit>>,
    /// The unit that the callee is only a part of. A measurement charges that for the arguments.
    around: Option<Arc<LoadedUnit>>,
    /// The device that the result goes back to, if the callee is a child that lives elsewhere.
    home: Option<Device>,
    /// Whether tensors on the CPU are there by the caller's choice, and stay.
    leaves_host: bool,
    /// Its part in a recomputation.
    turn: Option<Turn>,
}

impl Callee {
    /// Starts the call, which brings an offloaded child's weights in.
    pub fn begin<'call>(mut self) -> Call<'call> {
        let host = frame::host();
        // A whole type's calls of its own parts are plain calls.
        if host.as_ref().is_some_and(|host| host.has(&self)) {
            self = Self::default();
        }
        let home = match &self.unit {
            Some(unit) => unit.host.as_ref().map(|host| host.device.clone()),
            // A child whose weights have all been replaced is known only by their device.
            None => self
                .device
                .as_ref()
                .and(host.as_ref())
                .and_then(|host| host.device.clone()),
        };
        let is_from_host = host.is_some() && home.is_some();
        let is_child = self.device.is_some() || self.is_whole;
        let mut call = Call {
            end: End {
                unit: None,
                is_child,
            },
            loans: RefCell::default(),
            views: RefCell::default(),
            doubt: Cell::new(self.doubt),
            lease: None,
            error: RefCell::new(frame::take_pending()),
            device: self.device.map(OnceCell::from).unwrap_or_default(),
            gathers: self.is_whole,
            unit: self.unit,
            around: self.around,
            leaves_host: is_from_host && home.as_ref().is_some_and(|home| !home.is_cpu()),
            home,
            turn: None,
        };
        match call.unit.as_ref().map_or(Ok(None), Turn::take) {
            Ok(turn) => call.turn = turn,
            Err(error) => call.fail(error),
        }
        if call.has_role(Role::Skip) {
            call.unit = None;
        }
        call.end.unit.clone_from(&call.unit);
        let event = if call.has_role(Role::Target) {
            Event::Backward
        } else {
            Event::Enter
        };
        match call
            .unit
            .as_ref()
            .map_or(Ok(None), |unit| unit.enter(event))
        {
            Ok(lease) => call.lease = lease,
            Err(error) => call.fail(error),
        }
        call.around
            .iter()
            .for_each(|unit| unit.report(Event::Enter));
        if is_child {
            let begun = copies::begin_call(call.model().map(|model| model.id));
            // What is drawn must not depend on whether a child has been placed apart.
            let advance = || frame::advance_seeds(call.home.as_ref().or(call.device.get()));
            begun
                .and_then(|()| if is_from_host { Ok(()) } else { advance() })
                .unwrap_or_else(|error| call.fail(error));
        }
        call
    }
}

impl<'call> Call<'call> {
    /// Whether to run the callee: its weights and arguments are in place, and no recomputation is skipping the call.
    pub fn is_ready(&self) -> bool {
        if self.model().is_some_and(|model| model.line.is_some()) {
            line::has_sent_arguments();
        }
        self.may_run()
    }

    fn may_run(&self) -> bool {
        self.error.borrow().is_none() && !self.has_role(Role::Skip)
    }

    fn has_role(&self, role: Role) -> bool {
        self.turn.as_ref().is_some_and(|turn| turn.role == role)
    }

    /// Brings the result of a child back, and lets a recomputation or a measurement see a result, or supply it.
    fn hand_over<T>(&self, result: &mut Option<T>) -> Result<()> {
        // Nothing stays on a side, since the model's code takes all that a child gives to be on one stream.
        if let Some((unit, device)) = self.unit.as_ref().zip(self.device.get())
            && unit.may_run_aside
            && !is_same_stream(device, &unit.device)
            && let Some(output) = outputs::as_output(result)
        {
            output.edit(&mut |tensor| chunks::bring(tensor, &unit.device))?;
        }
        if let Some((home, device)) = self.home.as_ref().zip(self.device.get())
            && let Some(output) = outputs::as_output(result)
        {
            output.edit(&mut |tensor| results::come_back(tensor, device, home))?;
        }
        let is_watched =
            self.turn.is_some() || self.model().is_some_and(|model| model.is_observed());
        let has_result =
            result.is_some() || (self.has_role(Role::Skip) && self.error.borrow().is_none());
        match (is_watched && has_result)
            .then(|| outputs::as_output(result))
            .flatten()
        {
            Some(output) => self.show(output),
            None => Ok(()),
        }
    }

    fn show(&self, output: &mut dyn Output) -> Result<()> {
        match (&self.turn, &self.unit) {
            (Some(turn), _) => turn.finish(output),
            // A measurement must learn when the backward pass reaches this unit, so the result gets a hook that reports
            // it.
            (None, Some(unit)) if !tape::is_running() => output.edit(&mut |tensor| {
                if !tensor.track_op() || !tensor.dtype().is_float() {
                    return Ok(tensor.clone());
                }
                unit.report(Event::Marks(
                    (tensor.elem_count() * tensor.dtype().size_in_bytes()) as u64,
                ));
                let unit = unit.clone();
                with_backward(tensor.detach(), &[tensor], move |gradient| {
                    unit.report(Event::Backward);
                    Ok(vec![Some(gradient.clone())])
                })
            }),
            _ => Ok(()),
        }
    }

    fn model(&self) -> Option<&Arc<Model>> {
        self.unit.as_ref().map(|unit| &unit.model)
    }

    fn fail(&self, error: Error) {
        self.error.borrow_mut().get_or_insert(error);
    }

    fn take_error(&self) -> Error {
        (self.error.take()).unwrap_or_else(|| Error::Msg("a call was skipped for no reason".into()))
    }

    fn doubt(&self, doubt: Doubt) {
        self.doubt.set(Some(doubt.or(self.doubt.get())));
    }

    /// What messages call the callee.
    fn callee_name(&self) -> String {
        let planned = self.unit.as_ref().and_then(|unit| unit.planned.as_ref());
        planned.map_or("a layer".into(), |(_, name)| format!("`{name}`"))
    }

    /// Looks at an argument before any is sent.
    fn preview<A: Shardable + ?Sized>(&self, argument: &A) {
        if self.end.is_child {
            let mut views = self.views.borrow_mut();
            views.get_or_insert_default().add(
                argument,
                self.device.get(),
                self.model().map(|model| &**model),
            );
        }
    }

    fn send<A: Shardable>(
        &'call self,
        mut argument: A,
        send: impl FnOnce(&mut A, &mut Mover<'call>),
    ) -> A {
        if self.gathers
            && self.device.get().is_none()
            && let Some(first) = callee::first_device(&argument)
        {
            self.device.get_or_init(|| first);
        }
        if let Some(device) = self.device.get()
            && self.may_run()
        {
            if self.views.borrow().is_none() {
                self.preview(&argument);
            }
            send(&mut argument, &mut Mover::new(self, device));
        }
        argument
    }

    /// Carries what the callee wrote to its copies back to the originals.
    fn write_back(&self) -> Result<()> {
        frame::advance_seeds_between_calls()?;
        if !self.end.is_child {
            // It may be a write to a tensor of a child.
            copies::catch_up();
            return Ok(());
        }
        self.around
            .iter()
            .for_each(|unit| unit.report(Event::Leave));
        self.model()
            .inspect(|model| model.deferred.link_filled(model.id));
        let carried = copies::end_call(self.model().map(|model| model.id));
        carried.and(self.loans.take().into_iter().try_for_each(Settle::settle))
    }
}

/// Ends a call when it is dropped. `Call` itself has no `Drop`, so the copies that it lists may go before it.
struct End {
    unit: Option<Arc<LoadedUnit>>,
    /// If not, the receiver is no whole child, and nothing is sent.
    is_child: bool,
}

impl Drop for End {
    fn drop(&mut self) {
        if let Some(unit) = &self.unit {
            unit.leave();
        }
        if self.is_child {
            frame::end_call();
        }
    }
}
