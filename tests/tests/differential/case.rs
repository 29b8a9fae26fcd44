//! A generated model, and how it runs in plain candle.

use std::panic::{AssertUnwindSafe, catch_unwind};

use candle_core::{DType, Device, Result};
use candle_nn::VarBuilder;
use shardable_tests::toy::checkpoint;
use tempfile::TempDir;

use crate::caller::{Caller, Model, Record, stock};
use crate::parts::{Build, Stock};
use crate::script::{Kinds, Script};

/// A generated model.
pub struct Case {
    pub name: &'static str,
    pub build: fn(VarBuilder, &Stock) -> Result<Box<dyn Model>>,
    /// That of its caller's script.
    pub seed: u64,
    pub kinds: Kinds,
}

/// Hides a model's type, so that the loader is compiled once for all models.
pub fn boxed<M: Model + Build + 'static>(vb: VarBuilder, stock: &Stock) -> Result<Box<dyn Model>> {
    Ok(Box::new(M::build(vb, stock)?))
}

impl Case {
    pub fn checkpoint(&self, script: &Script) -> TempDir {
        checkpoint(|vb| (self.build)(vb, &stock(script, &Device::Cpu)?))
    }

    /// With no loader, and all on one handle, so that nothing is copied.
    pub fn run_plain(&self, script: &Script, checkpoint: &TempDir) -> Result<Record> {
        let device = Device::new_cuda(0)?;
        let bytes = std::fs::read(checkpoint.path().join("model.safetensors"))?;
        let vb = VarBuilder::from_buffered_safetensors(bytes, DType::F32, &device)?;
        let stock = stock(script, &device)?;
        let mut model = (self.build)(vb, &stock)?;
        follow(&mut *model, script, &stock, [&device; 2], None)
    }
}

/// Calls a model as the script says, with its two inputs on `devices`.
pub fn follow(
    model: &mut dyn Model,
    script: &Script,
    stock: &Stock,
    devices: [&Device; 2],
    expected: Option<&Record>,
) -> Result<Record> {
    let follow = || Caller::new(model, script, stock, devices)?.follow(script, expected);
    // An operator has no way to return an error, so a mismatch in one is a panic.
    catch_unwind(AssertUnwindSafe(follow)).unwrap_or_else(|_| candle_core::bail!("a panic"))
}
