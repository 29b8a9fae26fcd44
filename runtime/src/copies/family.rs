//! A storage and its copies: how they are kept equal, and for how long.

use std::collections::HashMap;
use std::thread::ThreadId;

use candle_core::{Error, Result, Tensor, TensorId};

use super::carry::{are_equal, gather, scatter};
use super::models::ModelId;
use super::region::{COPY, ORIGINAL};
use super::replica::Replica;
use super::request::{Keep, Role, this_thread};
use super::traffic;
use crate::elements::size_in_bytes;
use crate::hardware::is_same_stream;
use crate::internals::{Hold, Watch, clones_of, has_no_clone};

pub(super) struct Family {
    pub original: Watch,
    pub replicas: Vec<Replica>,
    /// The storage that the original is itself a copy of.
    pub parent: Option<usize>,
    /// Keeps the original alive while writes must pass through it.
    pub hub: Option<Hold>,
    /// Whether it is a variable's, which an optimizer is meant to write.
    pub is_variable: bool,
}

/// Who asks for the copies to be made equal.
#[derive(Clone, Copy)]
pub(super) struct Asker {
    thread: ThreadId,
    model: Option<ModelId>,
    /// Whether it can return an error. If not, what cannot be done is left for the next call.
    can_fail: bool,
}

impl Asker {
    /// A call on this thread.
    pub fn call_of(model: Option<ModelId>) -> Self {
        Self {
            thread: this_thread(),
            model,
            can_fail: true,
        }
    }

    /// Code on this thread that can return no error.
    pub fn quiet() -> Self {
        Self {
            can_fail: false,
            ..Self::call_of(None)
        }
    }
}

impl Family {
    pub fn new(original: Watch, parent: Option<usize>) -> Self {
        Self {
            original,
            replicas: Vec::new(),
            parent,
            hub: None,
            is_variable: false,
        }
    }

    /// Carries each write to the other storages, and tells whether there was any.
    pub fn reconcile(&mut self, asker: Asker) -> Result<bool> {
        let is_due = |replica: &Replica| replica.is_stale || replica.watch.is_written();
        if !self.original.is_written() && !self.replicas.iter().any(is_due) {
            return Ok(false);
        }
        let Some(original) = self.original.hold() else {
            return Ok(false);
        };
        self.note_write_to_original();
        self.replicas
            .retain(|replica| !replica.has_failed || replica.is_held());
        let (mut outcome, mut at) = (Ok(true), 0);
        while at < self.replicas.len() {
            let replica = &self.replicas[at];
            let is_mine =
                asker.can_fail && replica.model.is_none_or(|model| Some(model) == asker.model);
            let is_lost = replica.watch.is_written()
                && self.carry_back(at, &original, asker).is_err_and(|error| {
                    if is_mine {
                        outcome = Err(error);
                    }
                    is_mine
                });
            self.replicas[at].has_failed |= is_lost;
            match is_lost && self.replicas[at].model.is_none() {
                true => drop(self.replicas.remove(at)),
                false => at += 1,
            }
        }
        // A copy that nothing holds is made again when it is next needed.
        self.replicas
            .retain(|replica| !replica.is_stale || replica.is_held());
        for at in 0..self.replicas.len() {
            if self.replicas[at].is_stale && !self.replicas[at].watch.is_written() {
                self.refresh(at, &original)?;
            }
        }
        outcome
    }

    fn refresh(&mut self, at: usize, original: &Hold) -> Result<()> {
        let replica = &mut self.replicas[at];
        let values = gather(&original.read(), &replica.region.packed(ORIGINAL))?;
        // If another thread's call has written to it meanwhile, that call carries its write back.
        replica.is_stale = replica.watch.write(|copy, was_written| match was_written {
            true => Ok(()),
            false => scatter(&values, copy, &replica.region.packed(COPY)),
        })?;
        self.count_copy(at, &values);
        Ok(())
    }

    pub fn note_write_to_original(&mut self) {
        if self.original.restart() {
            self.replicas
                .iter_mut()
                .for_each(|replica| replica.is_stale = true);
        }
    }

    /// Gives the original what was written to a copy. If that fails, the copy still counts as written.
    fn carry_back(&mut self, at: usize, original: &Hold, asker: Asker) -> Result<()> {
        let replica = &self.replicas[at];
        let (name, region) = (&replica.name, replica.region.clone());
        let Some(copy) = replica.watch.hold() else {
            return Ok(());
        };
        if !replica.is_faithful {
            return Err(Error::Msg(format!(
                "{name} is not contiguous, and its copy on another device was written in place, which cannot be \
                 carried back: pass the whole tensor, and take the view inside the layer"
            )));
        }
        let is_tangled = |(other_at, other): (usize, &Replica)| {
            other_at != at
                && [replica.user, other.user].contains(&Some(asker.thread))
                && is_same_stream(&other.device, &replica.device)
                && other.region.overlaps(&region)
                && other.is_within_reach_of(asker.thread)
        };
        if self.replicas.iter().enumerate().any(is_tangled) {
            return Err(Error::Msg(format!(
                "{name} was written in place on a device that holds another view of it in a copy of its own, which \
                 the layer may have read: give layers the whole tensor, and take the views inside them"
            )));
        }
        let watch = Watch::of(&copy);
        let values = gather(&copy.read(), &region.packed(COPY))?;
        let home = region.packed(ORIGINAL);
        // While a call has the copy, a write to the original is to another part of it, or would race on one GPU too.
        if replica.is_stale && replica.user.is_none() {
            if !are_equal(&values, &gather(&original.read(), &home)?)? {
                return Err(Error::Msg(format!(
                    "{name} and its copy on another device were both written in place with no call of the model \
                     between, so it is not known which write came last: write through one of the two only"
                )));
            }
        } else {
            if self
                .original
                .write(|storage, _| scatter(&values, storage, &home))?
            {
                self.note_write_to_original();
            }
            self.count_copy(at, &values);
            for other in &mut self.replicas {
                other.is_stale |= other.region.overlaps(&region);
            }
        }
        (self.replicas[at].watch, self.replicas[at].is_stale) = (watch, false);
        Ok(())
    }

    fn count_copy(&self, at: usize, values: &Tensor) {
        if !self.is_variable {
            traffic::count(&self.replicas[at], size_in_bytes(values));
        }
    }

    /// Lets go of what nothing can ask for or read any more, and tells whether anything is left.
    pub fn tidy(&mut self) -> bool {
        // Another thread's call may have written since the writes were carried.
        if self.original.holders() > 0
            && self
                .replicas
                .iter()
                .any(|it| !it.has_failed && it.watch.is_written())
        {
            return true;
        }
        if self
            .replicas
            .iter()
            .any(|replica| !replica.twins.is_empty())
        {
            self.drop_twins();
        }
        self.replicas.retain(|replica| {
            replica.keep.is_some() && replica.watch.holders() > 0 || replica.is_held()
        });
        // A copy with a gradient holds its original anyway.
        let held = || {
            self.replicas
                .iter()
                .filter(|it| !it.has_graph && it.is_held())
        };
        let is_hub = (self.parent.is_some() && held().next().is_some())
            || (held().enumerate()).any(|(at, one)| {
                held()
                    .take(at)
                    .any(|other| one.region.overlaps(&other.region))
            });
        self.hub = is_hub.then(|| self.original.hold()).flatten();
        !self.replicas.is_empty() && self.original.holders() > 0
    }

    fn drop_twins(&mut self) {
        let mut ours: HashMap<TensorId, usize> = HashMap::new();
        let twins = || self.replicas.iter().flat_map(|replica| &replica.twins);
        twins().for_each(|twin| *ours.entry(twin.original.id()).or_default() += 1);
        let shared: Vec<_> = twins()
            .filter(|twin| clones_of(&twin.original) > ours[&twin.original.id()])
            .map(|twin| twin.original.id())
            .collect();
        let is_held = !shared.is_empty()
            || self.original.holders() > ours.len() + usize::from(self.hub.is_some());
        // The original must outlive its twins if copies still meet in it.
        self.hub = self.original.hold();
        for Replica { twins, keep, .. } in &mut self.replicas {
            twins.retain(|twin| match has_no_clone(&twin.copy) {
                true => keep.is_some() && shared.contains(&twin.original.id()),
                false => is_held || twin.role == Role::SharedState,
            });
        }
    }

    /// Counts a call against the copies that are kept for its pass or its model.
    pub fn age(&mut self, asker: Asker) {
        for replica in &mut self.replicas {
            let lifetime = match replica.keep {
                Some(Keep::Pass(thread)) if thread == asker.thread => Keep::PASS_CALLS,
                Some(Keep::Calls(calls)) if replica.model == asker.model => calls,
                _ => continue,
            };
            replica.idle += 1;
            replica.keep = replica.keep.filter(|_| replica.idle <= lifetime);
        }
    }

    /// Forgets what was kept for a thread's pass. State may still hold a twin, and be sent again.
    pub fn end_pass(&mut self, thread: ThreadId) {
        for replica in &mut self.replicas {
            replica.keep = replica.keep.filter(|keep| *keep != Keep::Pass(thread));
            replica.twins.retain(|twin| {
                let has_graph = twin.original.track_op() && !twin.original.is_variable();
                twin.thread != thread
                    || (twin.role != Role::Argument && !has_graph && !has_no_clone(&twin.copy))
            });
        }
    }
}
