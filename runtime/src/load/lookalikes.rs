//! Tells which stored weight a tensor is a copy of, if it has a storage of its own.
//!
//! The dry run says which weights it can have come from. A sample of its values then shows whether it is a mere copy,
//! perhaps transposed or of another type, and not something that was computed.

use std::collections::HashMap;

use candle_core::{Device, Layout, Result, Tensor};
use safetensors::View as _;

use super::baseline::{Link, View};
use super::build::Job;
use crate::elements::is_plain;
use crate::hardware::keeps_values;
use crate::held::Held;
use crate::internals::stored_elements;
use crate::survey::{Hold, Request, Trace};
use crate::transfer::copy_to;
use crate::weights::offsets;

pub(super) struct Lookalikes<'a> {
    job: &'a Job,
    /// The requests of which the dry model kept no trace, and that no tensor has been matched to, in order.
    unmatched: Vec<usize>,
    /// The matches so far, by the rank of the dry tensor, which several fields may share.
    matched: HashMap<u64, View>,
}

impl<'a> Lookalikes<'a> {
    pub fn new(job: &'a Job) -> Self {
        let claims = job.survey.claims();
        let mut is_held = vec![false; job.survey.requests.len()];
        claims.for_each(|claim| is_held[claim.request] |= claim.hold != Hold::Consumed);
        let unmatched = (0..is_held.len())
            .filter(|request| !is_held[*request])
            .collect();
        Self {
            job,
            unmatched,
            matched: HashMap::new(),
        }
    }

    /// Tensors with no trace must be given in the order in which they were made.
    pub fn link(&mut self, held: &Held, trace: Option<&Trace>) -> Link {
        let (requests, tensor) = (&self.job.survey.requests, &held.tensor);
        let or_derived = |view: Option<View>, request: &Request| {
            view.map_or_else(|| Link::Derived(request.name.clone()), Link::Stored)
        };
        let unrelated = Link::Unrelated {
            is_trained: tensor.track_op(),
        };
        match trace {
            Some(&Trace::View(request)) => {
                let request = &requests[request];
                // A quantized layer shows a stand-in for its weight. A dense weight may take its place.
                let whole = || View::new(request, Layout::contiguous(&request.shape[..]));
                or_derived(
                    if request.is_packed() {
                        Some(whole())
                    } else {
                        self.view(tensor, request)
                    },
                    request,
                )
            }
            Some(Trace::Computed(sources)) => {
                let request = &requests[sources[0]];
                let view = (sources.len() == 1)
                    .then(|| self.view(tensor, request))
                    .flatten();
                or_derived(view.filter(|_| !is_zero(tensor)), request)
            }
            Some(&Trace::Unknown { made, after }) => self
                .untraced(held, made, after)
                .map_or(unrelated, Link::Stored),
            None => unrelated,
        }
    }

    /// Matches a tensor with one of the first `after` requests.
    fn untraced(&mut self, held: &Held, made: u64, after: usize) -> Option<View> {
        if let Some(view) = self.matched.get(&made) {
            return Some(view.clone());
        }
        let (requests, tensor) = (&self.job.survey.requests, &held.tensor);
        let field = match held.path.dotted.rsplit('.').next() {
            Some("0") if held.holder.ends_with("::BatchNorm") => Some("running_mean"),
            Some("1") if held.holder.ends_with("::BatchNorm") => Some("running_var"),
            field => field,
        };
        let earlier = self
            .unmatched
            .iter()
            .rev()
            .filter(|request| **request < after);
        let equal: Vec<(usize, View)> = earlier
            .filter_map(|&request| Some((request, self.view(tensor, &requests[request])?)))
            .collect();
        let namesake = equal
            .iter()
            .find(|(_, view)| view.name.rsplit('.').next() == field);
        let (request, view) = match (namesake, &equal[..]) {
            (Some(namesake), _) => namesake,
            // Zeros, as in an empty cache, equal any weight that is zero.
            (None, [only]) if !is_zero(tensor) || (tensor.is_variable() && only.0 + 1 == after) => {
                only
            }
            _ => return None,
        };
        self.unmatched.retain(|other| other != request);
        self.matched.insert(made, view.clone());
        Some(view.clone())
    }

    /// The one way in which the tensor can have the values of a weight.
    fn view(&self, tensor: &Tensor, request: &Request) -> Option<View> {
        let count: usize = request.shape.iter().product();
        if request.is_packed() || stored_elements(tensor) != Some(count) {
            return None;
        }
        let own = tensor.layout().clone();
        // A weight that is made afresh has no values to compare with, nor has a virtual GPU that only keeps accounts.
        if self.job.source.is_fresh(&request.name) || !keeps_values(tensor.device()) {
            return Some(View::new(request, own));
        }
        let transposed =
            (Layout::contiguous(&request.shape[..]).transpose(0, 1).ok()).filter(|it| {
                it.dims() == own.dims()
                    && *it != own
                    && !it.is_contiguous()
                    && !tensor.is_variable()
            });
        let views = [own]
            .into_iter()
            .chain(transposed)
            .map(|layout| View::new(request, layout));
        let mut equal = views.filter(|view| self.has_sample_of(tensor, view).unwrap_or(false));
        equal.next().filter(|_| equal.next().is_none())
    }

    fn has_sample_of(&self, tensor: &Tensor, view: &View) -> Result<bool> {
        if !is_plain(view.dtype) || !is_plain(tensor.dtype()) {
            return Ok(false);
        }
        let (weights, sample, size) = (
            &self.job.source.weights,
            corner(tensor)?,
            view.dtype.size_in_bytes(),
        );
        let layout = Layout::new(
            sample.shape().clone(),
            view.layout.stride().into(),
            view.layout.start_offset(),
        );
        let (values, mut bytes) = (
            weights.values(&view.name)?,
            vec![0; sample.elem_count() * size],
        );
        for (offset, element) in offsets(&layout).zip(bytes.chunks_mut(size)) {
            values.convert_into(offset, element, view.dtype)?;
        }
        weights.release(&view.name);
        let stored = Tensor::from_raw_buffer(&bytes, view.dtype, sample.dims(), &Device::Cpu)?;
        Ok(stored.to_dtype(sample.dtype())?.data() == sample.data())
    }
}

/// A few hundred elements from the start of each dimension, on the host.
fn corner(tensor: &Tensor) -> Result<Tensor> {
    let side = match tensor.dims().iter().filter(|len| **len > 1).count() {
        0 | 1 => 256,
        2 => 16,
        _ => 4,
    };
    let mut corner = tensor.detach();
    for (dim, len) in tensor.dims().iter().enumerate() {
        corner = corner.narrow(dim, 0, side.min(*len))?;
    }
    copy_to(&corner, &Device::Cpu)
}

/// Whether its sample is zero, which says nothing: any multiple of it is zero too.
fn is_zero(tensor: &Tensor) -> bool {
    corner(tensor).map_or(true, |sample| sample.data().iter().all(|byte| *byte == 0))
}
