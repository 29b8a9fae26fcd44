//! Finds the arguments of a call that are overlapping views of one storage, and so need one copy.

use candle_core::{Device, Tensor};

use super::model::Model;
use crate::Shardable;
use crate::copies::{Region, original_of};
use crate::internals::storage_address;
use crate::transfer::is_on;
use crate::visit::{Node, Visitor};

/// The views that a call may have to copy, in groups of which no two overlap.
#[derive(Default)]
pub(super) struct Views(Vec<Group>);

/// Views of one storage that need one copy.
struct Group {
    address: usize,
    region: Region,
    views: usize,
}

/// A region that holds both.
fn hull(one: &Region, other: &Region) -> Region {
    if one == other {
        return one.clone();
    }
    let (one, other) = (one.span(), other.span());
    Region::run(one.start.min(other.start)..one.end.max(other.end))
}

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

    /// A group's run may cover a view that overlaps none of its own, and that one then joins it.
    pub fn insert(&mut self, tensor: &Tensor) {
        let (address, mut region, mut views) =
            (storage_address(tensor), Region::of(tensor.layout()), 1);
        while let Some(at) = self.position(address, &region) {
            let other = self.0.swap_remove(at);
            (region, views) = (hull(&region, &other.region), views + other.views);
        }
        self.0.push(Group {
            address,
            region,
            views,
        });
    }

    fn position(&self, address: usize, region: &Region) -> Option<usize> {
        self.0
            .iter()
            .position(|group| group.address == address && group.region.overlaps(region))
    }

    /// Whether a tensor must share its copy with another view, or is in the call twice.
    pub fn has_other_view_of(&self, tensor: &Tensor) -> bool {
        self.position(storage_address(tensor), &Region::of(tensor.layout()))
            .is_some_and(|at| self.0[at].views > 1)
    }

    /// One run that holds a view and all that must share its copy, if there are any.
    pub fn around(&self, tensor: &Tensor) -> Option<Region> {
        let own = Region::of(tensor.layout());
        let group = &self.0[self.position(storage_address(tensor), &own)?];
        Some(hull(&own, &group.region)).filter(|wider| *wider != own)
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
        self.views.insert(original.as_ref().unwrap_or(tensor));
    }
}
