//! cuRAND.

use super::Out;
use super::libraries::{Library, library};
use crate::kernels::Dtype::{self, F32, F64, U32};
use crate::kernels::random::Distribution::{self, Bits, LogNormal, Normal, Uniform};
use crate::kernels::random::Generator;
use crate::order::Access::Write;
use crate::time::Cost;

const CURAND: Library = Library {
    not_initialized: 101,
    failed: 201,
};
const LENGTH_NOT_MULTIPLE: u32 = 105;

fn generate(handle: usize, output: u64, count: usize, dtype: Dtype, kind: Distribution) -> u32 {
    // Normal values are made in pairs.
    if matches!(kind, Normal(..) | LogNormal(..)) && count % 2 == 1 {
        return LENGTH_NOT_MULTIPLE;
    }
    let mut start = Generator::default();
    CURAND.configure(handle, |_, generator| start = generator.advance(count));
    let cost = Cost::of_bytes(count * dtype.width());
    CURAND.launch(
        "a random fill",
        handle,
        &[(output, Write)],
        cost,
        |memory| {
            dtype.write(memory, output, &start.sample(kind, count));
        },
    )
}

library! {
    curandCreateGenerator(handle: Out<usize>, _kind: u32) => CURAND.create(handle);
    curandDestroyGenerator(handle: usize) => CURAND.destroy(handle);
    curandSetStream(handle: usize, new: usize) => CURAND.configure(handle, |stream, _| *stream = new);
    curandSetPseudoRandomGeneratorSeed(handle: usize, seed: u64)
        => CURAND.configure(handle, |_, generator| generator.seed = seed);
    curandSetGeneratorOffset(handle: usize, offset: u64)
        => CURAND.configure(handle, |_, generator| generator.offset = offset);

    curandGenerate(handle: usize, output: u64, count: usize)
        => generate(handle, output, count, U32, Bits);
    curandGenerateUniform(handle: usize, output: u64, count: usize)
        => generate(handle, output, count, F32, Uniform);
    curandGenerateUniformDouble(handle: usize, output: u64, count: usize)
        => generate(handle, output, count, F64, Uniform);
    curandGenerateNormal(handle: usize, output: u64, count: usize, mean: f32, deviation: f32)
        => generate(handle, output, count, F32, Normal(mean.into(), deviation.into()));
    curandGenerateNormalDouble(handle: usize, output: u64, count: usize, mean: f64, deviation: f64)
        => generate(handle, output, count, F64, Normal(mean, deviation));
    curandGenerateLogNormal(handle: usize, output: u64, count: usize, mean: f32, deviation: f32)
        => generate(handle, output, count, F32, LogNormal(mean.into(), deviation.into()));
    curandGenerateLogNormalDouble(handle: usize, output: u64, count: usize, mean: f64, deviation: f64)
        => generate(handle, output, count, F64, LogNormal(mean, deviation));
}
