//! A plan, with its devices opened.

use std::collections::{BTreeMap, BTreeSet};

use candle_core::{DType, Device};
use shardable_planner::{Place, Plan};

use crate::error::{Error, Result};
use crate::hardware::{self, Kernels, Numbering};
use crate::survey::{PlannedUnit, Survey, SurveyedUnit};
use crate::transfer::{Links, connect};

pub(crate) struct PlannedDevices {
    pub plan: Plan,
    /// One for each of the survey's units.
    pub units: Vec<PlannedUnit>,
    /// For each of those, the device of the constructor's run that builds it.
    runs: Vec<Place>,
    devices: BTreeMap<Place, Device>,
    _links: Links,
}

impl PlannedDevices {
    /// Opens the devices that the plan computes on, and tests their kernels and the links between them.
    pub fn open(
        plan: Plan,
        units: Vec<PlannedUnit>,
        survey: &Survey,
        dtype: DType,
    ) -> Result<Self> {
        // No generated code runs for a root that is whole, so nothing would order its stream with its caller's. But
        // quantized kernels need one stream for all threads.
        let open = match &survey.units[..] {
            [root] if root.part.steps.is_empty() && !survey.is_quantized(root) => {
                hardware::open_as_users_do
            }
            _ => hardware::open,
        };
        let (mut devices, numbering) = (BTreeMap::new(), Numbering::new(plan.cards()));
        for unit in &units {
            if let std::collections::btree_map::Entry::Vacant(entry) = devices.entry(unit.executes)
            {
                entry.insert(open(numbering.in_cuda(unit.executes)?)?);
            }
        }
        let gpus: Vec<_> = devices
            .values()
            .filter(|device| device.is_cuda())
            .cloned()
            .collect();
        let needs_bf16 = dtype == DType::BF16
            || survey
                .requests
                .iter()
                .any(|request| request.dtype == DType::BF16);
        for (place, device) in devices.iter().filter(|(_, device)| device.is_cuda()) {
            let mut here = survey
                .units
                .iter()
                .zip(&units)
                .filter(|(_, planned)| planned.executes == *place);
            let needs_quantized = here.any(|(unit, _)| survey.is_quantized(unit));
            let needed = [
                Some(Kernels::Plain),
                needs_bf16.then_some(Kernels::Bf16),
                needs_quantized.then_some(Kernels::Quantized),
            ];
            for kernels in needed.into_iter().flatten() {
                hardware::try_kernels(*place, device, kernels, &gpus)?;
            }
        }
        // A fused weight is read straight to its device, so it needs no run of its own.
        let run = |(unit, planned): (&SurveyedUnit, &PlannedUnit)| match unit.fused.and(unit.host) {
            Some(host) => units[host].executes,
            None => planned.executes,
        };
        Ok(Self {
            runs: survey.units.iter().zip(&units).map(run).collect(),
            units,
            plan,
            devices,
            _links: connect(&gpus)?,
        })
    }

    /// The device of the constructor's run that builds a unit. A model with no units is built on the CPU.
    pub fn run_of(&self, unit: usize) -> Place {
        self.runs.get(unit).copied().unwrap_or(Place::Cpu)
    }

    /// The device of each run.
    pub fn runs(&self) -> BTreeSet<Place> {
        self.runs.iter().copied().collect()
    }

    /// The device of a unit's tensors.
    pub fn device(&self, unit: usize) -> &Device {
        let whole = self.units.get(unit).filter(|unit| !unit.is_in_pieces);
        self.device_at(whole.map_or(Place::Cpu, |unit| unit.executes))
    }

    pub fn device_at(&self, place: Place) -> &Device {
        self.devices.get(&place).unwrap_or(&Device::Cpu)
    }

    pub fn devices(&self) -> impl ExactSizeIterator<Item = (Place, &Device)> + Clone {
        self.devices.iter().map(|(place, device)| (*place, device))
    }

    /// Waits for the work on every device, and binds this thread to a GPU.
    pub fn synchronize(&self) -> candle_core::Result<()> {
        self.devices.values().try_for_each(Device::synchronize)
    }

    /// Adds the unit's name, device and budget to an error from loading that unit.
    pub fn failure(&self, unit: usize, error: candle_core::Error) -> Error {
        let Some(unit) = self.units.get(unit) else {
            return error.into();
        };
        let budget = self
            .plan
            .device(unit.executes)
            .map(|usage| usage.budget)
            .filter(|bytes| *bytes > 0);
        Error::of_unit(unit.name.clone(), unit.executes, budget, error)
    }
}
