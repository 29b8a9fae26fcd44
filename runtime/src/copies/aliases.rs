//! Finds the tensors that would be clones of one another on one GPU.
//!
//! Writes are carried only at calls. So whoever gets such a tensor twice must get one storage, and not two copies.

use candle_core::{Device, Tensor};

use super::replica::Handover;
use super::table::if_any;
use crate::internals::Retained;
use crate::transfer::is_on;

/// A tensor on a device that is this one's original or its copy, through any number of steps.
pub(super) fn alias_on(tensor: &Tensor, device: &Device) -> Option<Tensor> {
    if_any(|table| {
        let (mut known, mut next) = (vec![tensor.id()], 0);
        while let Some(&id) = known.get(next) {
            for replica in table.replicas() {
                let twins = (replica.twins.iter())
                    .filter_map(|twin| {
                        other_end([&twin.original, &twin.copy], |end| end.id() == id)
                    })
                    .map(|end| (end.id(), Some(Retained::from(Tensor::clone(end)))));
                let handed = (replica.handover.iter())
                    .filter_map(|Handover(ends)| other_end(ends.each_ref(), |end| end.0 == id))
                    .map(|(id, end)| (*id, end.upgrade()));
                for (id, end) in twins.chain(handed) {
                    if end.as_deref().is_some_and(|end| is_on(end, device)) {
                        return end.as_deref().cloned();
                    }
                    known.extend((!known.contains(&id)).then_some(id));
                }
            }
            next += 1;
        }
        None
    })?
}

fn other_end<T>([one, other]: [&T; 2], is_this: impl Fn(&T) -> bool) -> Option<&T> {
    (is_this(one).then_some(other)).or(is_this(other).then_some(one))
}
