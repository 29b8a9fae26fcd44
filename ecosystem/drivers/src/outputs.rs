//! The values that one run gave, and how two runs are compared.

use std::hash::{DefaultHasher, Hash, Hasher};

use candle_core::{DType, Device, Result, Tensor, bail};

/// Every output of one run, in order: its shape and its values.
#[derive(Default)]
pub struct Outputs(Vec<(Vec<usize>, Vec<f32>)>);

impl Outputs {
    /// Adds an output.
    pub fn push(&mut self, output: &Tensor) -> Result<()> {
        let on_host = output.to_device(&Device::Cpu)?;
        let values: Vec<f32> = on_host.flatten_all()?.to_dtype(DType::F32)?.to_vec1()?;
        if values.iter().any(|value| !value.is_finite()) {
            bail!("an output is not finite, so comparing it would show nothing");
        }
        self.0.push((output.dims().into(), values));
        Ok(())
    }

    /// A hash of every bit, by which another process can compare them.
    pub fn digest(&self) -> String {
        let mut hasher = DefaultHasher::new();
        for (dims, values) in &self.0 {
            dims.hash(&mut hasher);
            values
                .iter()
                .for_each(|value| value.to_bits().hash(&mut hasher));
        }
        format!("{:016x}", hasher.finish())
    }

    /// The largest difference from `expected`, as a share of the largest value of that output.
    pub fn distance(&self, expected: &Self) -> Result<f32> {
        let shapes = |outputs: &Self| {
            outputs
                .0
                .iter()
                .map(|(dims, _)| dims.clone())
                .collect::<Vec<_>>()
        };
        if shapes(self) != shapes(expected) {
            bail!("the outputs have other shapes than on one GPU");
        }
        let mut worst = 0f32;
        for ((_, values), (_, expected)) in self.0.iter().zip(&expected.0) {
            let largest = expected
                .iter()
                .fold(f32::MIN_POSITIVE, |most, value| most.max(value.abs()));
            let differences = values
                .iter()
                .zip(expected)
                .map(|(a, b)| (a - b).abs() / largest);
            worst = differences.fold(worst, f32::max);
        }
        Ok(worst.min(f32::MAX))
    }
}
