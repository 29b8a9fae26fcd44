//! Loads a model of the fixed crate through the loader, under plans that cut it in different places.

use candle_core::quantized::gguf_file::Content;
use candle_core::{Device, Result, Tensor, bail};
use candle_nn::VarBuilder;
use candle_transformers::quantized_var_builder;
use shardable::gguf::Gguf;
use shardable::{Description, DeviceMap, Loaded, Loader, MaxMemory, Place, Placement, Plan, Workload};
pub use shardable::{Profile, Shardable as Model};
use shardable_simulator::{GIB, VirtualGpus};

use crate::checkpoint::Checkpoint;
use crate::pass::{PROMPT, Pass};
use crate::run::{Outcome, Peak};

/// A way to place a model.
pub struct Layout {
    /// Its name in the output.
    pub name: &'static str,
    /// The size of the machine.
    pub gpus: usize,
    deal: Deal,
}

enum Deal {
    /// As the planner chooses.
    Planned,
    /// One unit to each GPU in turn.
    Gpus,
    /// The same, with the CPU computing in its turn.
    GpusAndCpu,
    /// Every unit that can be streamed stays on disk.
    Offloaded,
    /// The units stay on the first GPU, and the children that are declared `apart` are kept here.
    Children(Place),
    /// The same, with the CPU computing the children.
    ChildrenOnCpu,
}

/// Every model runs under the first two, and the others' values are compared with the first's. With 31 GPUs, nearly
/// every unit has a device to itself.
pub const LAYOUTS: &[Layout] = &[
    Layout::new("one GPU", 1, Deal::Planned),
    Layout::new("dealt", 4, Deal::Gpus),
    Layout::new("cpu", 0, Deal::Planned),
    Layout::new("cpu from disk", 0, Deal::Offloaded),
    Layout::new("balanced", 4, Deal::Planned),
    Layout::new("dealt to 31", 31, Deal::Gpus),
    Layout::new("dealt with cpu", 2, Deal::GpusAndCpu),
    Layout::new("offloaded", 2, Deal::Offloaded),
    Layout::new("experts on another GPU", 2, Deal::Children(Place::Gpu(1))),
    Layout::new("experts offloaded", 2, Deal::Children(Place::Cpu)),
    Layout::new("experts on cpu", 2, Deal::ChildrenOnCpu),
];

impl Layout {
    const fn new(name: &'static str, gpus: usize, deal: Deal) -> Self {
        Self { name, gpus, deal }
    }

    /// Whether anything is computed on the CPU.
    pub fn uses_cpu(&self) -> bool {
        self.gpus == 0 || matches!(self.deal, Deal::GpusAndCpu | Deal::ChildrenOnCpu)
    }

    /// Where it keeps the children that are declared `apart`, if it is for those.
    pub fn place_of_children(&self) -> Option<Place> {
        match self.deal {
            Deal::Children(place) => Some(place),
            Deal::ChildrenOnCpu => Some(Place::Cpu),
            _ => None,
        }
    }

    fn configure(&self, loader: Loader, description: &Description) -> Loader {
        let plenty = 80 * GIB;
        let budgets = (0..self.gpus).fold(MaxMemory::new(), |all, gpu| all.gpu(gpu, plenty));
        let (mut map, mut runs) = (DeviceMap::new(), 0);
        // Tied weights cannot be streamed. What has no shape here is a buffer.
        let weights = description
            .units()
            .iter()
            .flat_map(|unit| &unit.tensors)
            .filter(|tensor| !tensor.shape.is_empty());
        let is_tied = |key: &str| weights.clone().filter(|other| other.key == key).count() > 1;
        for run in description.units().chunk_by(|_, next| next.glued) {
            let place = match self.deal {
                Deal::Planned => return loader.max_memory(budgets),
                Deal::Gpus => Place::Gpu(runs % self.gpus),
                Deal::GpusAndCpu => match runs % (self.gpus + 1) {
                    0 => Place::Cpu,
                    turn => Place::Gpu(turn - 1),
                },
                Deal::Offloaded if run.iter().any(|unit| unit.resident) => continue,
                Deal::Offloaded
                    if run
                        .iter()
                        .flat_map(|unit| &unit.tensors)
                        .any(|tensor| is_tied(&tensor.key)) =>
                {
                    continue;
                }
                Deal::Offloaded => Place::Disk,
                Deal::Children(_) | Deal::ChildrenOnCpu => Place::Gpu(0),
            };
            map = run.iter().fold(map, |map, unit| map.pin(&unit.name, place));
            runs += 1;
        }
        if let Some(place) = self.place_of_children() {
            let children = description.units().iter().flat_map(|unit| &unit.children);
            map = children.fold(map, |map, child| map.pin(&child.name, place));
        }
        loader
            .max_memory(budgets.cpu(plenty).disk(plenty))
            .compute_on_cpu(self.gpus > 0 && self.uses_cpu())
            .device_map(map)
    }
}

/// What a constructor reads a GGUF file with.
pub fn open_gguf(vb: &VarBuilder) -> Result<(Content, Gguf)> {
    let file = Gguf::of(vb)?;
    Ok((file.content()?, file))
}

/// The other way to read one.
pub fn quantized(vb: &VarBuilder) -> Result<quantized_var_builder::VarBuilder> {
    quantized_var_builder::VarBuilder::from_gguf(Gguf::of(vb)?.path()?, vb.device())
}

/// The name that a profile gives a driver's calls. They are measured and planned at one size, so any would do.
fn workload() -> Workload {
    Workload::inference(1, PROMPT)
}

/// A program's own handle of the first unit's GPU, which its results come back to. A whole model moves nothing, so it
/// needs its inputs on the model's handle.
fn device_for_inputs<M>(model: &Loaded<M>) -> Result<Device> {
    let units = model.plan().units();
    match units[0].executes {
        Place::Gpu(first) if units.len() > 1 => Device::new_cuda(first),
        _ => Ok(model.input_device().clone()),
    }
}

/// Measures the calls.
pub fn measure<M: Model>(
    checkpoint: &Checkpoint,
    gpus: &VirtualGpus,
    construct: &dyn Fn(VarBuilder<'static>) -> Result<M>,
    calls: &dyn Fn(&mut M, &Pass) -> Result<()>,
) -> Result<Profile> {
    let loader = Loader::open(checkpoint.path())?.dtype(checkpoint.dtype);
    Ok(loader.measure(construct, &[workload()], |model, _| {
        let device = device_for_inputs(model)?;
        calls(model, &Pass::new(device, checkpoint.dtype, gpus, false))?;
        // The calls have dropped their outputs.
        Tensor::new(0u8, &Device::Cpu)
    })?)
}

/// Loads the model and makes the calls. With a profile, the plan is made from it, and the peaks are noted.
pub fn run<M: Model>(
    checkpoint: &Checkpoint,
    layout: &Layout,
    profile: Option<&Profile>,
    gpus: &VirtualGpus,
    outcome: &mut Outcome,
    construct: &dyn Fn(VarBuilder<'static>) -> Result<M>,
    calls: &dyn Fn(&mut M, &Pass) -> Result<()>,
) -> Result<()> {
    let mut loader = Loader::open(checkpoint.path())?.dtype(checkpoint.dtype);
    if let Some(profile) = profile {
        loader = loader.profile(profile.clone()).workload(workload());
    }
    let description = loader.describe(construct)?;
    outcome.units = description.units().len();
    outcome.children = description.units().iter().map(|unit| unit.children.len()).sum();
    let mut model = layout.configure(loader, &description).load(construct)?;
    if let Some(place) = layout.place_of_children() {
        for (unit, placed) in description.units().iter().zip(model.plan().units()) {
            let is_there = |it: &Placement| it.stored == place && (it.executes == Place::Cpu) == layout.uses_cpu();
            if let Some(child) = unit.children.iter().find(|child| !placed.of_child(child).is_some_and(is_there)) {
                bail!("`{}` is not where this plan wants it:\n{}", child.name, model.plan());
            }
        }
    }
    outcome.gpus = gpus_with_weights(model.plan(), gpus);
    // On one GPU, the same work must run there as in the unchanged crate.
    let device = match layout.gpus {
        1 => model.input_device().clone(),
        _ => device_for_inputs(&model)?,
    };
    let pass = Pass::new(device, checkpoint.dtype, gpus, checkpoint.is_filled);
    gpus.reset();
    outcome.record(pass, &mut |pass| calls(&mut model, pass))?;
    if profile.is_some() {
        outcome.peaks = peaks(model.plan(), gpus);
    }
    Ok(())
}

/// The most that each GPU has held, and what the plan said.
fn peaks(plan: &Plan, gpus: &VirtualGpus) -> Vec<Peak> {
    let report = gpus.report();
    let usages = report.gpus().iter().enumerate();
    usages
        .map(|(gpu, usage)| Peak {
            planned: plan.device(Place::Gpu(gpu)).map_or(0, |device| device.peak),
            measured: usage.peak,
        })
        .collect()
}

/// The GPUs that the plan gives weights, and that really hold something.
fn gpus_with_weights(plan: &Plan, gpus: &VirtualGpus) -> usize {
    let has_weights = |gpu| {
        plan.units()
            .iter()
            .any(|unit| unit.stored == Place::Gpu(gpu) && unit.weights > 0)
    };
    let report = gpus.report();
    let usages = report.gpus().iter().enumerate();
    usages
        .filter(|(gpu, usage)| usage.live > 0 && has_weights(*gpu))
        .count()
}
