//! One storage that is a copy of a region of another.

use std::thread::ThreadId;

use candle_core::{Device, Layout, Result, Tensor, TensorId};

use super::carry::send;
use super::models::ModelId;
use super::region::{COPY, Region};
use super::request::{Keep, Request, Role, this_thread};
use crate::internals::{CloneCounter, Hold, Retained, Strider, Watch, clones_of, has_no_clone};
use crate::transfer::{MUST_NOT_BLOCK, copy_to};

pub(super) struct Replica {
    pub watch: Watch,
    pub region: Region,
    pub device: Device,
    /// What errors call the value.
    pub name: String,
    /// The model whose calls fail if it cannot be kept equal. With none, any call does, once.
    pub model: Option<ModelId>,
    /// Whether a write to it is surely one to the original. It is not if only the copy is contiguous, since
    /// `contiguous` then gives the copy itself, and of the original a new tensor.
    pub is_faithful: bool,
    pub is_stale: bool,
    /// Whether a call has been told that a write to it cannot be carried back.
    pub has_failed: bool,
    /// Whether a gradient passes back through it.
    pub has_graph: bool,
    /// Makes views of it.
    pub strider: Option<Strider>,
    /// How long it is kept if nothing else holds it, and the calls since it was last asked for.
    pub keep: Option<Keep>,
    pub idle: u64,
    /// The thread whose running call was given it.
    pub user: Option<ThreadId>,
    /// The thread whose running callee can reach it in another way, as by a view that it has kept.
    pub reader: Option<ThreadId>,
    /// Whether only calls have been given it. If so, a callee that can reach it is its `user` or its `reader`.
    pub is_for_calls: bool,
    pub twins: Vec<Twin>,
    /// Set if it was made for a holder that is no call.
    pub handover: Option<Handover>,
    /// Keeps such a copy until the next call, since its holder may write to it and then drop it.
    pub hold: Option<Hold>,
}

/// A tensor that was handed out, and the one that it stands for.
pub(super) struct Twin {
    pub copy: Retained,
    pub original: Retained,
    pub thread: ThreadId,
    pub role: Role,
    /// How many places in state hold it.
    pub places: usize,
}

impl Twin {
    pub fn new(copy: Retained, original: Retained, role: Role) -> Self {
        Self {
            copy,
            original,
            thread: this_thread(),
            role,
            places: usize::from(role != Role::Argument),
        }
    }
}

/// A tensor and the copy that was handed over for it. It keeps neither alive.
pub(super) struct Handover(pub [(TensorId, CloneCounter); 2]);

impl Handover {
    pub fn new(original: &Tensor, copy: &Tensor) -> Self {
        Self([original, copy].map(|tensor| (tensor.id(), CloneCounter::of(tensor))))
    }
}

impl Replica {
    /// For a copy that exists already.
    pub fn new(watch: Watch, region: Region, device: &Device, name: String) -> Self {
        Self {
            watch,
            region,
            device: device.clone(),
            name,
            model: None,
            is_faithful: true,
            is_stale: false,
            has_failed: false,
            has_graph: false,
            strider: None,
            keep: None,
            idle: 0,
            user: None,
            reader: None,
            is_for_calls: false,
            twins: Vec::new(),
            handover: None,
            hold: None,
        }
    }

    /// For a tensor that has just been copied from another.
    pub fn of(
        original: &Tensor,
        copy: &Layout,
        device: &Device,
        watch: Watch,
        name: String,
    ) -> Self {
        let region = Region::between(original.layout(), copy);
        Self {
            is_faithful: original.is_contiguous()
                || (region.axes.len() == 1 && !copy.is_contiguous()),
            ..Self::new(watch, region, device, name)
        }
    }

    /// Copies a region of the storage behind a tensor, and gives the tensor's own copy too.
    pub fn make(
        tensor: &Tensor,
        region: Region,
        device: &Device,
        name: String,
    ) -> Result<(Self, Tensor)> {
        if tensor.track_op() {
            let copy = copy_to(tensor, device)?;
            let replica = Self::of(tensor, copy.layout(), device, Watch::new(&copy), name);
            return Ok((
                Self {
                    has_graph: true,
                    ..replica
                },
                copy,
            ));
        }
        Self::holding(send(tensor, &region, device)?, tensor, region, name)
    }

    /// Like [`make`](Self::make), from this copy, if it is of that region, and this thread's calls have it on a GPU.
    ///
    /// A value that all layers take thus travels with the pass. To fetch it from the first GPU again would make that
    /// one wait for the target, and an upload may block a thread that must not be blocked.
    pub fn pass_on(
        &self,
        tensor: &Tensor,
        region: &Region,
        device: &Device,
        name: &str,
    ) -> Option<Result<(Self, Tensor)>> {
        let is_equal = self.region == *region && !self.is_stale && !self.has_failed;
        let is_on_the_way = self.keep.is_some()
            && self.twins.iter().any(|twin| twin.thread == this_thread())
            && self.device.is_cuda()
            && device.is_cuda()
            && self.device.location() != device.location()
            && !tensor.track_op()
            && (tensor.device().is_cuda() || MUST_NOT_BLOCK.get());
        let strider = self
            .strider
            .as_ref()
            .filter(|_| is_equal && is_on_the_way)?;
        let list = strider.view(&Layout::contiguous(region.span_in(COPY).end));
        Some(list.and_then(|list| {
            let values = copy_to(&list, device)?;
            Self::holding(values, tensor, region.clone(), name.into())
        }))
    }

    /// For a new list that is laid out as the copy of a region.
    fn holding(
        values: Tensor,
        tensor: &Tensor,
        region: Region,
        name: String,
    ) -> Result<(Self, Tensor)> {
        let strider = Strider::new(values);
        let (watch, copy) = (strider.watch(), strider.view(&region.place_of(tensor)?)?);
        let replica = Self {
            strider: Some(strider),
            ..Self::new(watch, region, copy.device(), name)
        };
        Ok((replica, copy))
    }

    /// Notes that a view of it is given to a call, or put in a model.
    pub fn hand_out(&mut self, twin: Twin, request: &Request) {
        // A copy that outlived the pass would keep its graph.
        let keep = request.keep.map(|keep| {
            if twin.copy.track_op() {
                Keep::for_pass()
            } else {
                keep
            }
        });
        if !matches!(self.keep, Some(Keep::Calls(_))) {
            self.keep = keep.or(self.keep);
        }
        self.is_for_calls &= keep.is_some();
        self.user = keep.map(|_| twin.thread).or(self.user);
        (self.model, self.idle) = (request.model, 0);
        match self
            .twins
            .iter_mut()
            .find(|known| known.copy.id() == twin.copy.id())
        {
            Some(known) => {
                (known.role, known.thread) = (known.role.max(twin.role), twin.thread);
                known.places += twin.places;
            }
            None => self.twins.push(twin),
        }
    }

    /// Whether this very tensor was handed out as a view of it.
    pub fn has_twin(&self, tensor: &Tensor) -> bool {
        self.twins.iter().any(|twin| twin.copy.id() == tensor.id())
    }

    /// The copy of a view of the original, if this holds all of it.
    pub fn view_for(&self, tensor: &Tensor) -> Option<Result<Tensor>> {
        if let Some(twin) = self
            .twins
            .iter()
            .find(|twin| twin.original.id() == tensor.id())
        {
            return Some(Ok(twin.copy.clone()));
        }
        // A gradient needs an operation of its own to return by.
        let strider = self.strider.as_ref().filter(|_| !tensor.track_op())?;
        Some(strider.view(&self.region.locate(tensor.layout())?))
    }

    /// Whether it is held by something other than idle state, such as a layer that has kept its argument.
    pub fn is_kept(&self) -> bool {
        self.is_held() && !self.is_in_idle_state()
    }

    /// Whether the callee that a thread is running may read it.
    pub fn is_within_reach_of(&self, thread: ThreadId) -> bool {
        self.is_kept() && (!self.is_for_calls || [self.user, self.reader].contains(&Some(thread)))
    }

    /// Whether only state holds it, in parts that no running call was given.
    fn is_in_idle_state(&self) -> bool {
        self.user.is_none()
            && !self.has_views()
            && self
                .twins
                .iter()
                .all(|twin| clones_of(&twin.copy) <= 1 + twin.places)
    }

    /// Whether it has a tensor that was not handed out.
    fn has_views(&self) -> bool {
        let own = usize::from(self.strider.is_some()) + usize::from(self.hold.is_some());
        self.watch.holders() > own + self.twins.len()
    }

    /// Whether anything but this record has a tensor on it.
    pub fn is_held(&self) -> bool {
        self.has_views() || self.twins.iter().any(|twin| !has_no_clone(&twin.copy))
    }
}
