//! Loads a model of the unchanged crate as candle does, on one device.

use candle_core::{Device, Result};
use candle_nn::VarBuilder;
use shardable_simulator::VirtualGpus;

use crate::checkpoint::Checkpoint;
use crate::pass::Pass;
use crate::run::Outcome;

/// Anything.
pub trait Model {}

impl<M> Model for M {}

/// A device to load on.
pub struct Layout {
    /// Its name in the output.
    pub name: &'static str,
    /// The size of the machine.
    pub gpus: usize,
}

/// One GPU, and the CPU.
pub const LAYOUTS: &[Layout] = &[
    Layout {
        name: "one GPU",
        gpus: 1,
    },
    Layout {
        name: "cpu",
        gpus: 0,
    },
];

impl Layout {
    /// Whether anything is computed on the CPU.
    pub fn uses_cpu(&self) -> bool {
        self.gpus == 0
    }
}

/// Loads the model and makes the calls.
pub fn run<M>(
    checkpoint: &Checkpoint,
    layout: &Layout,
    gpus: &VirtualGpus,
    outcome: &mut Outcome,
    construct: &dyn Fn(VarBuilder<'static>) -> Result<M>,
    calls: &dyn Fn(&mut M, &Pass) -> Result<()>,
) -> Result<()> {
    let device = if layout.uses_cpu() {
        Device::Cpu
    } else {
        Device::new_cuda(0)?
    };
    // SAFETY: the file is this process's own, and is no longer written.
    let vb = unsafe {
        VarBuilder::from_mmaped_safetensors(&[checkpoint.path()], checkpoint.dtype, &device)
    }?;
    let mut model = construct(vb)?;
    let pass = Pass::new(device, checkpoint.dtype, gpus, checkpoint.is_filled);
    outcome.record(pass, &mut |pass| calls(&mut model, pass))
}
