//! Which card a GPU's number means. nvidia-smi counts cards along the PCI bus, whereas CUDA puts the fastest first
//! and then applies `CUDA_VISIBLE_DEVICES`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::error::{Result, refuse};

/// The cards that nvidia-smi listed, by its numbers, each with its bus id if the listing had one.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ListedGpus(pub(crate) BTreeMap<usize, Option<String>>);

/// A bus id as nvidia-smi prints it. These sort in the order of the bus.
pub fn bus_id(domain: u32, bus: u32, device: u32) -> String {
    format!("{domain:08X}:{bus:02X}:{device:02X}.0")
}

impl ListedGpus {
    /// nvidia-smi's numbers.
    pub fn numbers(&self) -> impl Iterator<Item = usize> + '_ {
        self.0.keys().copied()
    }

    /// CUDA's number for one of these cards. `visible` has the bus id of each GPU that CUDA shows, in CUDA's order.
    pub fn ordinal(&self, gpu: usize, visible: &[String]) -> Result<usize> {
        let Some(rank) = self.numbers().position(|number| number == gpu) else {
            refuse!(
                "the budgets come from nvidia-smi, which did not list GPU {gpu}, so its card is unknown; \
                 give all the GPUs in one way"
            );
        };
        let find = |bus: &Option<String>| visible.iter().position(|it| Some(it) == bus.as_ref());
        if let Some(ordinal) = find(&self.0[&gpu]) {
            return Ok(ordinal);
        }
        // With no bus ids, or with those of another machine, the order is certain only if no card is hidden.
        if self.0.len() == visible.len() && self.0.values().all(|bus| find(bus).is_none()) {
            let mut along_bus: Vec<usize> = (0..visible.len()).collect();
            along_bus.sort_by_key(|&ordinal| &visible[ordinal]);
            return Ok(along_bus[rank]);
        }
        match &self.0[&gpu] {
            Some(bus) => refuse!(
                "the plan uses nvidia-smi's GPU {gpu}, at {bus}, but CUDA shows only {}; add that card to \
                 CUDA_VISIBLE_DEVICES, or plan for the visible ones, which `nvidia-smi -i` can choose",
                visible.join(", ")
            ),
            None => refuse!(
                "nvidia-smi listed {} of the GPUs and CUDA shows {}, so the card of GPU {gpu} is unknown; \
                 add pci.bus_id to `--query-gpu`, or unset CUDA_VISIBLE_DEVICES",
                self.0.len(),
                visible.len()
            ),
        }
    }
}
