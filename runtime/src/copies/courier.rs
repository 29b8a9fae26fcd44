//! Shares tensors with a holder that is no call, so that the table keeps no copy to hand out again.

use candle_core::{Device, Result, Tensor};

use super::aliases::{Handover, alias_on};
use super::region::Region;
use super::replica::{Kept, Replica};
use super::table::table;
use super::{has_models, name_of};
use crate::internals::{Strider, Watch, check_assumptions};
use crate::transfer::copy_to;

/// Takes tensors to one device. Views that it is given with one region share their copy.
pub(crate) struct Courier<'a> {
    device: &'a Device,
    /// Each copy that it has made, with its original.
    sent: Vec<(Watch, Region, Strider)>,
}

impl<'a> Courier<'a> {
    pub fn to(device: &'a Device) -> Self {
        Self {
            device,
            sent: Vec::new(),
        }
    }

    /// `wider` is what more of the tensor's storage the copy must hold.
    pub fn hand_over(
        &mut self,
        tensor: &Tensor,
        wider: Option<Region>,
        place: &str,
    ) -> Result<Tensor> {
        check_assumptions()?;
        if tensor.elem_count() == 0 {
            return copy_to(tensor, self.device);
        }
        if let Some(alias) = alias_on(tensor, self.device) {
            return Ok(alias);
        }
        let watch = Watch::new(tensor);
        // A gradient needs an operation of its own to return by.
        let known = (self.sent.iter())
            .filter(|(original, ..)| original.address() == watch.address() && !tensor.track_op())
            .find_map(|(_, region, strider)| Some(strider.view(&region.locate(tensor.layout())?)));
        if let Some(view) = known {
            return view;
        }
        let region = wider.unwrap_or_else(|| Region::of(tensor.layout()));
        let (mut replica, copy) =
            Replica::make(tensor, region.clone(), self.device, name_of(tensor, place))?;
        self.sent.extend(
            replica
                .strider
                .take()
                .map(|strider| (watch.clone(), region, strider)),
        );
        replica.handover = Some(Handover::new(tensor, &copy));
        // With no model loaded, no call would come to let go of it.
        replica.hold = replica.watch.hold().filter(|_| has_models()).map(Kept);
        table().link(watch, replica);
        Ok(copy)
    }
}
