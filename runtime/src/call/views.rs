//! Finds the arguments of a call that are overlapping views of one storage, and so need one copy.

use candle_core::{Device, Tensor};

use super::model::Model;
use crate::Shardable;
use crate::copies::{Region, original_of};
use crate::internals::storage_address;
use crate::transfer::is_on;
use crate::visit::{Node, Visitor};

/// The views that a call may have to copy, each with the address of its storage.
#[derive(Default)]
pub(super) struct Views(Vec<(usize, Region)>);

impl Views {
    pub fn add<T: Shardable + ?Sized>(
        &mut self,
        argument: &T,
        device: Option<&Device>,
        model: Option<&Model>,
    ) {
        argument.__visit(&mut Search {
            views: self,
            device,
            model,
        });
    }

    /// Whether the call has another view of any of a tensor's elements, or the same one twice.
    pub fn has_other_view_of(&self, tensor: &Tensor) -> bool {
        let (address, own) = (storage_address(tensor), Region::of(tensor.layout()));
        let overlaps = |(at, view): &&(usize, Region)| *at == address && view.overlaps(&own);
        self.0.iter().filter(overlaps).count() > 1
    }

    /// One run that holds a view and all that overlap it, if there are any.
    pub fn around(&self, tensor: &Tensor) -> Option<Region> {
        let (address, own) = (storage_address(tensor), Region::of(tensor.layout()));
        let others = || {
            self.0
                .iter()
                .filter(|(at, view)| *at == address && *view != own)
        };
        let mut hull = own.clone();
        while let Some(wider) =
            others()
                .filter(|(_, view)| view.overlaps(&hull))
                .find_map(|(_, view)| {
                    let (one, other) = (hull.span(), view.span());
                    Some(Region::run(
                        one.start.min(other.start)..one.end.max(other.end),
                    ))
                    .filter(|wider| *wider != hull)
                })
        {
            hull = wider;
        }
        (hull != own).then_some(hull)
    }
}

struct Search<'a> {
    views: &'a mut Views,
    device: Option<&'a Device>,
    model: Option<&'a Model>,
}

impl Visitor for Search<'_> {
    /// candle's caches get storages of their own.
    fn enter(&mut self, node: Node<'_>) -> bool {
        !matches!(node, Node::Follow(None))
    }

    fn tensor(&mut self, tensor: &Tensor) {
        if self.device.is_some_and(|device| is_on(tensor, device)) || tensor.elem_count() == 0 {
            return;
        }
        // To ask an absent tensor for its storage would move it.
        let source = self
            .model
            .and_then(|model| model.deferred.source_of(tensor));
        let original = source.or_else(|| original_of(tensor));
        let tensor = original.as_ref().unwrap_or(tensor);
        self.views
            .0
            .push((storage_address(tensor), Region::of(tensor.layout())));
    }
}
