//! Decides, for each tensor of an argument, whether and how it goes to the callee's device.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Once};

use candle_core::{Device, Error, Result, Tensor};

use super::mismatch::Doubt;
use super::model::{Event, Model};
use super::pass;
use super::routed::Call;
use crate::Shardable;
use crate::copies::{Keep, Request, Role, note_replaced, note_use, original_of, relocate, share};
use crate::elements::size_in_bytes;
use crate::hardware::is_same_stream;
use crate::transfer::is_on;
use crate::visit::{Node, Visitor};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    /// A plain argument: the callee gets a copy, which later callees on that device share.
    Value,
    /// State that all layers share: each device keeps a copy from one pass to the next.
    Shared,
    /// The callee's own part of the state, or one of candle's caches. It moves for good.
    Moved,
    /// What is marked `follow`. It moves for good.
    Followed,
    /// A list in state whose parts cannot be matched to layers, so that all of it moves for good.
    Unsure,
    /// State that moves for good if the callee reads it.
    OnRead,
    /// Another layer's part of the state. Like `OnRead`, but candle's caches stay, since moving a cache reads it.
    Others,
}

/// The visitor that sends one argument of a call.
pub struct Mover<'call> {
    pub(super) call: &'call Call<'call>,
    device: &'call Device,
    mode: Mode,
    outer: Vec<Mode>,
    /// For each node that has been entered, its name if it is a field.
    fields: Vec<Option<&'static str>>,
    /// The depth of the cache of candle's that the walk is in.
    cache_at: Option<usize>,
    is_loan: bool,
    wanted: usize,
    /// The largest tensor that was seen to move on being read.
    largest_read: u64,
}

impl<'call> Mover<'call> {
    /// Has `walk` change an argument into the one that the callee is to get.
    pub(crate) fn send<A: Shardable>(
        call: &'call Call<'call>,
        mut argument: A,
        walk: impl FnOnce(&mut A, &mut Self),
    ) -> A {
        if let Some(device) = call.device_for(&argument) {
            walk(&mut argument, &mut Self::new(call, device));
        }
        argument
    }

    fn new(call: &'call Call<'call>, device: &'call Device) -> Self {
        Self {
            call,
            device,
            mode: Mode::Value,
            outer: Vec::new(),
            fields: Vec::new(),
            cache_at: None,
            is_loan: false,
            wanted: 0,
            largest_read: 0,
        }
    }

    pub(super) fn as_state(&mut self, walk: impl FnOnce(&mut Self)) {
        let outer = std::mem::replace(&mut self.mode, Mode::Shared);
        walk(self);
        self.mode = outer;
    }

    /// Runs `walk` on a copy whose cells will be written back.
    pub(super) fn as_loan(&mut self, walk: impl FnOnce(&mut Self)) {
        let outer = std::mem::replace(&mut self.is_loan, true);
        walk(self);
        self.is_loan = outer;
    }

    /// The mode for an element of a list in state. With none, the element is left alone.
    fn mode_of_element(&self, index: usize, len: usize) -> Option<Mode> {
        let Some(unit) = &self.call.unit else {
            return Some(Mode::Unsure);
        };
        match unit.position {
            // A layer may go by its new place, or by a number that it was built with.
            Some(_) if unit.has_moved.load(Ordering::Relaxed) => Some(Mode::OnRead),
            Some(own) if own.len == len && own.index == index => Some(Mode::Moved),
            Some(own) if own.len == len => (!unit.is_element).then_some(Mode::Others),
            _ => Some(Mode::Unsure),
        }
    }

    fn is_in_place(&self, tensor: &Tensor) -> bool {
        is_on(tensor, self.device) || (self.call.leaves_host && tensor.device().is_cpu())
    }

    /// What to put in the place of `tensor`, if anything.
    fn replacement(&self, tensor: &Tensor) -> Result<Option<Tensor>> {
        let (model, is_here) = (self.call.model(), self.is_in_place(tensor));
        let waits = matches!(self.mode, Mode::OnRead | Mode::Others)
            && !tensor.track_op()
            && tensor.elem_count() > 0;
        let deferred = model
            .filter(|model| model.is_spread)
            .map(|model| &model.deferred);
        if is_here && (waits || self.mode == Mode::Value) {
            return Ok(None);
        }
        if let Some(source) = deferred
            .filter(|_| self.mode != Mode::Value)
            .and_then(|all| all.source_of(tensor))
        {
            return Ok(Some(self.replacement(&source)?.unwrap_or(source)));
        }
        if is_here {
            return Ok(None);
        }
        if let Some(deferred) = deferred.filter(|_| waits) {
            let source = original_of(tensor).unwrap_or_else(|| tensor.clone());
            if is_on(&source, self.device) {
                return Ok(Some(source));
            }
            // Views that overlap must be in one copy, which cannot wait for each of them.
            let views = self.call.views.borrow();
            if !views
                .as_ref()
                .is_some_and(|views| views.has_other_view_of(&source))
            {
                pass::note_lent_state();
                return deferred.add(&source, self.device).map(Some);
            }
        }
        let role = match self.mode {
            Mode::Value => Role::Argument,
            Mode::Shared => Role::SharedState,
            _ => Role::State,
        };
        let is_lasting = |model: &&Arc<Model>| role != Role::Argument || model.owns(tensor);
        let place = || match self.fields.iter().rev().flatten().next() {
            Some(field) => format!(
                "the field `{field}` of an argument of {}",
                self.call.callee_name()
            ),
            None => format!("an argument of {}", self.call.callee_name()),
        };
        let request = Request {
            device: self.device,
            role,
            keep: Some(
                model
                    .filter(is_lasting)
                    .map_or_else(Keep::for_pass, |model| model.across_passes()),
            ),
            model: model.map(|model| model.id),
            place: &place,
            widen: &|original| self.call.views.borrow().as_ref()?.around(original),
        };
        if role != Role::Argument {
            pass::note_lent_state();
        }
        if self.mode == Mode::Unsure && model.is_some() {
            warn_of_whole_list();
        }
        match role {
            Role::SharedState => share(tensor, &request).map(Some),
            _ => relocate(tensor, &request).map(Some),
        }
    }

    /// Tells a measurement, which runs on one GPU, what several would have to move.
    fn report_traffic(&mut self, tensor: &Tensor) {
        let Some(unit) = self
            .call
            .unit
            .as_ref()
            .or(self.call.around.as_ref())
            .filter(|unit| unit.model.is_observed())
        else {
            return;
        };
        let bytes = size_in_bytes(tensor);
        match self.mode {
            Mode::Followed | Mode::Unsure => unit.report(Event::Follows(bytes)),
            // A cache that is lent is built again on the callee's device, from a copy of its buffer.
            Mode::Value if self.cache_at.is_some() => unit.report(Event::Follows(2 * bytes)),
            // The plan counts this weight as a tie.
            Mode::Value if unit.borrows && unit.model.owns(tensor) => {}
            // On one GPU a weight or a table of the model takes no more room for being passed.
            Mode::Value | Mode::Shared if unit.model.stores(tensor) => {
                unit.report(Event::Borrows(tensor))
            }
            Mode::Value => unit.report(Event::Takes(tensor)),
            // A layer is taken to read one other layer's keys and values.
            Mode::OnRead if bytes > self.largest_read => {
                unit.report(Event::Follows(2 * (bytes - self.largest_read)));
                self.largest_read = bytes;
            }
            _ => {}
        }
    }

    /// What is done for each tensor, whether or not it moves.
    fn note(&mut self, tensor: &Tensor) {
        pass::note_work();
        self.report_traffic(tensor);
        if self.call.lease.is_some() && tensor.track_op() {
            self.fail(Error::Msg(
                "gradients cannot pass through an offloaded layer, whose weights are gone by the backward pass: \
                 detach the input, or give the model enough memory to stay resident"
                    .into(),
            ));
        }
    }
}

fn warn_of_whole_list() {
    static WARNING: Once = Once::new();
    WARNING.call_once(|| {
        crate::log::warn("shardable moves a whole list of `&mut` state at each change of device, because it does not \
             have one element per layer; mark its field `#[shard(follow)]` if that is meant, or \
             `#[shard(follow_reads)]` to move only what is read"
        );
    });
}

impl Visitor for Mover<'_> {
    fn enter(&mut self, node: Node<'_>) -> bool {
        let inner = match (self.mode, node) {
            (Mode::Shared, Node::Item { index, len }) => match self.mode_of_element(index, len) {
                Some(mode) => mode,
                None => return false,
            },
            (Mode::Others, Node::Follow(None)) => return false,
            (Mode::Shared | Mode::Unsure, Node::Follow(Some(_)))
            | (Mode::OnRead, Node::Follow(None)) => Mode::Followed,
            (Mode::Shared | Mode::Unsure, Node::FollowReads(_)) => Mode::OnRead,
            (Mode::Shared, Node::Follow(None)) => Mode::Moved,
            (Mode::Value, Node::Cell(_)) => Mode::Shared,
            (mode, _) => mode,
        };
        if let Node::Cell(cell) = node
            && cell.is_lock()
            && self.call.model().is_some_and(|model| model.is_spread)
        {
            self.call.doubt(Doubt::Shared(cell.type_name()));
        }
        if matches!(node, Node::Follow(None)) {
            self.cache_at.get_or_insert(self.outer.len());
        }
        self.outer.push(std::mem::replace(&mut self.mode, inner));
        self.fields.push(node.field_name());
        true
    }

    fn leave(&mut self) {
        self.fields.pop();
        self.mode = self.outer.pop().unwrap_or(Mode::Value);
        self.cache_at = self.cache_at.filter(|depth| *depth < self.outer.len());
    }

    fn tensor(&mut self, tensor: &Tensor) {
        self.note(tensor);
        match self.is_in_place(tensor) {
            true => note_use(tensor),
            false => self.wanted += 1,
        }
    }

    fn tensor_mut(&mut self, tensor: &mut Tensor) {
        self.note(tensor);
        match self.replacement(tensor) {
            Ok(Some(moved)) if self.mode == Mode::Value => *tensor = moved,
            Ok(Some(moved)) => note_replaced(&std::mem::replace(tensor, moved)),
            Ok(None) => note_use(tensor),
            Err(error) => self.fail(error),
        }
    }

    /// One that nothing else holds must stay a variable, so it moves at once, and for good.
    fn variable_mut(&mut self, tensor: &mut Tensor) {
        let mode = if self.mode == Mode::Value {
            Mode::Value
        } else {
            Mode::Moved
        };
        let outer = std::mem::replace(&mut self.mode, mode);
        self.tensor_mut(tensor);
        self.mode = outer;
    }

    fn device(&mut self, device: &Device) {
        let stays = self.call.leaves_host && device.is_cpu();
        self.wanted += usize::from(!stays && !is_same_stream(device, self.device));
    }

    fn device_mut(&mut self, device: &mut Device) {
        if !(self.call.leaves_host && device.is_cpu()) {
            device.clone_from(self.device);
        }
    }

    fn destination(&self) -> Option<Device> {
        Some(self.device.clone())
    }

    fn held(&mut self, cell: &'static str) {
        self.call.doubt(Doubt::Held(cell));
    }

    fn edits(&self) -> bool {
        true
    }

    fn may_copy_state(&self) -> bool {
        self.is_loan
    }

    fn wanted(&self) -> usize {
        self.wanted
    }

    fn fail(&mut self, error: Error) {
        self.call.fail(error);
    }
}
