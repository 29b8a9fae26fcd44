//! Kernels for x86 processors with AVX2, FMA and F16C. They are chosen at run time, so no build flag is needed.

mod blocks;
mod dense;
mod formats;
mod vectors;

use candle_core::quantized::GgmlDType;

use super::Job;

/// Runs the job, if there is a kernel for its type and this processor.
#[allow(
    unsafe_code,
    reason = "it calls code for features that the build does not assume"
)]
pub(super) fn try_run(job: &mut Job<'_>) -> bool {
    is_x86_feature_detected!("avx2")
        && is_x86_feature_detected!("fma")
        && is_x86_feature_detected!("f16c")
        // SAFETY: the processor has the three features.
        && unsafe { run(job) }
}

#[target_feature(enable = "avx2,fma,f16c")]
fn run(job: &mut Job<'_>) -> bool {
    // A function that needs these features is no `Fn`, but a closure that is made here is.
    macro_rules! run {
        ($prepare:path, $multiply:expr, $unpack:path) => {
            job.run($prepare, |band, inputs, outputs| {
                $multiply(|bytes| $unpack(bytes), band, inputs, outputs)
            })
        };
    }
    match job.weights.dtype {
        GgmlDType::F32 => run!(dense::pad, dense::multiply, dense::f32),
        GgmlDType::F16 => run!(dense::pad, dense::multiply, dense::f16),
        GgmlDType::BF16 => run!(dense::pad, dense::multiply, dense::bf16),
        GgmlDType::Q4_0 => run!(blocks::quantize, blocks::multiply::<4, _, _>, formats::q4_0),
        GgmlDType::Q4_1 => run!(blocks::quantize, blocks::multiply::<4, _, _>, formats::q4_1),
        GgmlDType::Q5_0 => run!(blocks::quantize, blocks::multiply::<5, _, _>, formats::q5_0),
        GgmlDType::Q5_1 => run!(blocks::quantize, blocks::multiply::<5, _, _>, formats::q5_1),
        GgmlDType::Q8_0 => run!(blocks::quantize, blocks::multiply::<8, _, _>, formats::q8_0),
        GgmlDType::Q4K => run!(blocks::quantize, blocks::multiply::<4, _, _>, formats::q4_k),
        GgmlDType::Q5K => run!(blocks::quantize, blocks::multiply::<5, _, _>, formats::q5_k),
        GgmlDType::Q6K => run!(blocks::quantize, blocks::multiply::<6, _, _>, formats::q6_k),
        _ => return false,
    }
    true
}
