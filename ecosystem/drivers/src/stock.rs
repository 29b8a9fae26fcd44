//! Loads a model of the unchanged crate as candle does, on one device.

use std::cell::RefCell;
use std::fs::File;
use std::path::PathBuf;

use candle_core::quantized::gguf_file::Content;
use candle_core::{Device, Result, bail};
use candle_nn::VarBuilder;
use candle_transformers::quantized_var_builder;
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

    /// Nothing here is placed apart.
    pub fn place_of_children(&self) -> Option<()> {
        None
    }
}

thread_local! {
    /// The file of the model that is being loaded, if it is GGUF. No `VarBuilder` of candle-nn can carry that.
    static GGUF: RefCell<PathBuf> = RefCell::default();
}

/// What a constructor reads a GGUF file with.
pub fn open_gguf(_: &VarBuilder) -> Result<(Content, File)> {
    let mut file = File::open(GGUF.take())?;
    Ok((Content::read(&mut file)?, file))
}

/// The other way to read one.
pub fn quantized(vb: &VarBuilder) -> Result<quantized_var_builder::VarBuilder> {
    quantized_var_builder::VarBuilder::from_gguf(GGUF.take(), vb.device())
}

/// No layout here has a plan, so there is no such thing.
pub enum Profile {}

/// Refuses, since only a layout with several GPUs asks for a profile.
pub fn measure<M>(
    _: &Checkpoint,
    _: &VirtualGpus,
    _: &dyn Fn(VarBuilder<'static>) -> Result<M>,
    _: &dyn Fn(&mut M, &Pass) -> Result<()>,
) -> Result<Profile> {
    bail!("the unchanged crate cannot be measured")
}

/// Loads the model and makes the calls.
pub fn run<M>(
    checkpoint: &Checkpoint,
    layout: &Layout,
    _: Option<&Profile>,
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
    let vb = if checkpoint.is_gguf {
        GGUF.set(checkpoint.path());
        VarBuilder::zeros(checkpoint.dtype, &device)
    } else {
        // SAFETY: the file is this process's own, and is no longer written.
        unsafe { VarBuilder::from_mmaped_safetensors(&[checkpoint.path()], checkpoint.dtype, &device) }?
    };
    let mut model = construct(vb)?;
    let pass = Pass::new(device, checkpoint.dtype, gpus, checkpoint.is_filled);
    outcome.record(pass, &mut |pass| calls(&mut model, pass))
}
