//! A plan, with its devices opened.

use std::collections::BTreeMap;

use candle_core::Device;
use shardable_planner::{Bytes, Place, Plan};

use super::hardware;
use crate::error::{Error, Result};
use crate::transfer::test_links;

pub(crate) struct Placement {
    pub plan: Plan,
    devices: BTreeMap<Place, Device>,
}

impl Placement {
    /// Opens the devices that the plan computes on, and tests the links between them.
    pub fn open(plan: Plan) -> Result<Self> {
        let mut devices = BTreeMap::new();
        for unit in plan.units() {
            if let std::collections::btree_map::Entry::Vacant(entry) = devices.entry(unit.executes)
            {
                entry.insert(hardware::open(unit.executes)?);
            }
        }
        let gpus: Vec<_> = devices
            .values()
            .filter(|device| device.is_cuda())
            .cloned()
            .collect();
        if gpus.len() > 1 {
            test_links(&gpus)?;
        }
        Ok(Self { plan, devices })
    }

    /// The device that runs a unit. A model with no units runs on the CPU.
    pub fn device(&self, unit: usize) -> &Device {
        self.plan
            .units()
            .get(unit)
            .map_or(&Device::Cpu, |unit| &self.devices[&unit.executes])
    }

    pub fn devices(&self) -> impl ExactSizeIterator<Item = (Place, &Device)> + Clone {
        self.devices.iter().map(|(place, device)| (*place, device))
    }

    /// What the constructor sees as `vb.device()`. Tables that are made on the host fill no GPU on their way.
    pub fn constructor_device(&self) -> &Device {
        if self.devices.len() == 1 {
            self.device(0)
        } else {
            &Device::Cpu
        }
    }

    /// Waits for every device, and binds this thread to it.
    pub fn synchronize(&self) -> candle_core::Result<()> {
        self.devices.values().try_for_each(Device::synchronize)
    }

    /// Says which unit, device and budget an error met.
    pub fn failure(&self, unit: usize, error: candle_core::Error) -> Error {
        let Some(unit) = self.plan.units().get(unit) else {
            return error.into();
        };
        let budget = self
            .plan
            .device(unit.executes)
            .map(|usage| usage.budget)
            .filter(|bytes| *bytes > 0);
        let budget =
            budget.map_or_else(|| "all its memory".into(), |bytes| Bytes(bytes).to_string());
        Error::of_unit(unit.name.clone(), unit.executes, budget, error)
    }
}
