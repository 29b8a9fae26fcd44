//! One routed call, from the moment that its callee is known until its result is handed over.

use std::cell::{Cell, OnceCell, RefCell};
use std::sync::Arc;

use candle_core::{Device, Error, Result, Tensor};

use super::callee::Callee;
use super::mismatch::Doubt;
use super::model::{Event, Model};
use super::outputs::{self, Output};
use super::registry::LoadedUnit;
use super::tape::{self, Role, Turn};
use super::views::Views;
use super::{chunks, line, pass, results};
use crate::elements::size_in_bytes;
use crate::gradient::with_backward;
use crate::hardware::is_same_stream;
use crate::offload::Lease;
use crate::visit::{Node, Visitor};
use crate::{Shardable, copies};

/// The error that ends a run of `recompute` after its target call, so that the rest of the pass is not computed.
const ENDED_EARLY: &str =
    "`recompute` ends a run of its closure with this error: pass it on with `?`";

/// The copy of an argument of any type that has cells.
pub(super) trait Settle {
    /// Gives the original what was written to the copy.
    fn settle(&self) -> Result<()>;
}

/// A routed call in progress.
pub struct Call<'call> {
    end: End,
    /// The copies of arguments that have cells.
    pub(super) loans: RefCell<Vec<&'call dyn Settle>>,
    /// Set once the arguments have been looked through.
    pub(super) views: RefCell<Option<Views>>,
    doubt: Cell<Option<Doubt>>,
    pub(super) lease: Option<Lease>,
    error: RefCell<Option<Error>>,
    device: OnceCell<Device>,
    /// Whether the callee takes the device of its first argument, for want of one of its own.
    gathers: bool,
    pub(super) unit: Option<Arc<LoadedUnit>>,
    /// The unit that the callee is only a part of. A measurement charges that for the arguments.
    pub(super) around: Option<Arc<LoadedUnit>>,
    /// The device that the result goes back to, if the callee is a child that lives elsewhere.
    home: Option<Device>,
    /// Whether tensors on the CPU are there by the caller's choice, and stay.
    pub(super) leaves_host: bool,
    /// Its part in a recomputation.
    turn: Option<Turn>,
}

impl Callee {
    /// Starts the call, which brings an offloaded child's weights in.
    pub fn begin<'call>(mut self) -> Call<'call> {
        let host = pass::host();
        // A whole type's calls of its own parts are plain calls.
        if host.as_ref().is_some_and(|host| self.is_part_of(host)) {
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
            error: RefCell::new(pass::take_pending()),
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
            .map_or(Ok(None), |unit| enter(unit, event))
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
            let advance = || pass::advance_seeds(call.home.as_ref().or(call.device.get()));
            begun
                .and_then(|()| if is_from_host { Ok(()) } else { advance() })
                .unwrap_or_else(|error| call.fail(error));
        }
        call
    }
}

/// Waits until a unit may run. An offloaded one then has its weights until the lease is dropped.
fn enter(unit: &LoadedUnit, event: Event) -> Result<Option<Lease>> {
    unit.report(event);
    unit.model.deferred.begin_call();
    pass::make_ready(&unit.model)?;
    if unit.is_tied_head {
        line::before_going_back()?;
        if !unit.may_run_aside {
            chunks::warn_of_head();
        }
    }
    // A child is called within its host's turn.
    if pass::is_in_pass() && unit.host.is_none() {
        line::arrive(unit.model.line.as_ref(), &unit.device);
    }
    let (Some(pager), Some((index, name))) = (&unit.pager, &unit.planned) else {
        return Ok(None);
    };
    let named = |error| Error::Msg(format!("could not read the offloaded `{name}`: {error}"));
    let lease = pager.lease(*index, None, pass::is_in_pass());
    lease.map(Some).map_err(named)
}

impl Call<'_> {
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
                unit.report(Event::Marks(size_in_bytes(tensor)));
                let unit = unit.clone();
                with_backward(tensor.detach(), &[tensor], move |gradient| {
                    unit.report(Event::Backward);
                    Ok(vec![Some(gradient.clone())])
                })
            }),
            _ => Ok(()),
        }
    }

    pub(super) fn model(&self) -> Option<&Arc<Model>> {
        self.unit.as_ref().map(|unit| &unit.model)
    }

    pub(super) fn fail(&self, error: Error) {
        self.error.borrow_mut().get_or_insert(error);
    }

    fn take_error(&self) -> Error {
        (self.error.take()).unwrap_or_else(|| Error::Msg("a call was skipped for no reason".into()))
    }

    pub(super) fn doubt(&self, doubt: Doubt) {
        self.doubt.set(Some(doubt.or(self.doubt.get())));
    }

    /// What messages call the callee.
    pub(super) fn callee_name(&self) -> String {
        let planned = self.unit.as_ref().and_then(|unit| unit.planned.as_ref());
        planned.map_or("a layer".into(), |(_, name)| format!("`{name}`"))
    }

    /// Looks at an argument before any is sent.
    pub(crate) fn preview<A: Shardable + ?Sized>(&self, argument: &A) {
        if self.end.is_child {
            let mut views = self.views.borrow_mut();
            views.get_or_insert_default().add(
                argument,
                self.device.get(),
                self.model().map(|model| &**model),
            );
        }
    }

    /// The device that an argument is to go to, if the call has one and will be made.
    pub(super) fn device_for(&self, argument: &impl Shardable) -> Option<&Device> {
        if self.gathers
            && self.device.get().is_none()
            && let Some(first) = first_device(argument)
        {
            self.device.get_or_init(|| first);
        }
        let device = self.device.get().filter(|_| self.may_run())?;
        if self.views.borrow().is_none() {
            self.preview(argument);
        }
        Some(device)
    }

    /// The callee's result, or the reason why it was not called.
    pub(crate) fn finish_result<T, E: From<Error>>(
        &self,
        outcome: Option<std::result::Result<T, E>>,
    ) -> std::result::Result<T, E> {
        let written = outcome.as_ref().map_or(Ok(()), |_| self.write_back());
        let mut value = outcome.transpose().map_err(|mut error| {
            self.doubt
                .get()
                .inspect(|doubt| doubt.explain(&mut error, &self.callee_name()));
            error
        })?;
        written?;
        self.hand_over(&mut value)?;
        if self.has_role(Role::Target) && value.is_some() {
            return Err(Error::Msg(ENDED_EARLY.into()).into());
        }
        value.ok_or_else(|| self.take_error().into())
    }

    /// The callee's result. If it could not be called, there is no value to give and no `Result` to say so.
    pub(crate) fn finish_value<T>(&self, mut outcome: Option<T>) -> T {
        self.hand_over(&mut outcome).unwrap_or_else(pass::defer);
        let Some(value) = outcome else {
            panic!(
                "{}; make the method return a `Result` to handle this",
                self.take_error()
            )
        };
        self.write_back().unwrap_or_else(pass::defer);
        value
    }

    /// Carries what the callee wrote to its copies back to the originals.
    fn write_back(&self) -> Result<()> {
        pass::advance_seeds_between_calls()?;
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
            unit.report(Event::Leave);
        }
        if self.is_child && !pass::is_in_pass() {
            // A call outside any pass, as by a closure on another thread, drops its copies itself.
            copies::end_pass();
        }
    }
}

/// The device of a value's first tensor.
fn first_device(value: &impl Shardable) -> Option<Device> {
    struct First(Option<Device>);
    impl Visitor for First {
        fn enter(&mut self, _: Node<'_>) -> bool {
            self.0.is_none()
        }

        fn tensor(&mut self, tensor: &Tensor) {
            self.0.get_or_insert_with(|| tensor.device().clone());
        }
    }
    let mut first = First(None);
    value.__visit(&mut first);
    first.0
}
