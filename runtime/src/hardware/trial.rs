//! Tries known products on each GPU, since kernels that were built for another may do nothing and report nothing.

use std::hash::{BuildHasher, RandomState};

use candle_core::quantized::{GgmlDType, QMatMul, QTensor};
use candle_core::{DType, Device, Module, Tensor};
use shardable_planner::Place;

use super::driver;
use crate::error::{Error, Result};

const ROWS: usize = 32;
const COLUMNS: usize = 32;
/// The lowest compute capability for which candle builds its bf16 kernels.
const FIRST_WITH_BF16: i32 = 80;

/// A family of kernels that a model may need.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Kernels {
    Plain,
    Bf16,
    Quantized,
}

/// Why a GPU does not work.
#[cfg_attr(not(feature = "cuda"), allow(dead_code))]
#[derive(Clone, Copy)]
pub(super) enum Trouble {
    OutOfMemory,
    OldDriver,
    /// The kernels were built for another GPU.
    OtherBuild,
}

/// Whether the driver's code in an error says that a GPU is full.
pub(crate) fn is_out_of_memory(error: &candle_core::Error) -> bool {
    matches!(driver::trouble_in(error), Some(Trouble::OutOfMemory))
}

/// A number that no earlier test has used. A kernel or a copy that does nothing leaves what its memory held before,
/// which may be an earlier test's result.
pub(crate) fn fresh_number() -> u64 {
    RandomState::new().hash_one(())
}

/// Refuses a GPU on which these kernels fail. `all` has every GPU of the plan, since one build must suit them all.
pub(crate) fn try_kernels(
    place: Place,
    device: &Device,
    kernels: Kernels,
    all: &[Device],
) -> Result<()> {
    let (fault, trouble) = match is_right(device, kernels) {
        Ok(is_right) if is_right || !driver::keeps_values(u64::MAX) => return Ok(()),
        // Only the quantized kernels fail without a word when they were built for another GPU.
        Ok(_) => (
            "a known product came out wrong".to_owned(),
            (kernels == Kernels::Quantized).then_some(Trouble::OtherBuild),
        ),
        Err(error) => (error.to_string(), driver::trouble_in(&error)),
    };
    let Some(Trouble::OtherBuild) = trouble else {
        return Err(refusal(place, "failed a trial product", &fault, trouble));
    };
    let caps = all
        .iter()
        .map(driver::capability)
        .collect::<candle_core::Result<Vec<_>>>()?;
    let (own, lowest) = (
        driver::capability(device)?,
        caps.iter().copied().min().unwrap_or(0),
    );
    let rebuild = format!(
        "Build it again with `CUDA_COMPUTE_CAP={lowest}`, the lowest capability of the plan's GPUs"
    );
    let remedy = match kernels {
        Kernels::Bf16 => {
            let reason = match lowest < FIRST_WITH_BF16 {
                true => format!(
                    "{place} cannot compute in bf16, which needs a compute capability of {FIRST_WITH_BF16} on every \
                     GPU of the plan, and one has {lowest}. Load the model with `.dtype(DType::F16)` or \
                     `.dtype(DType::F32)`, and let its constructor ask for no other type"
                ),
                false => format!(
                    "{place} cannot compute in bf16, since this program was built for a compute capability below \
                     {FIRST_WITH_BF16}. {rebuild}, or load the model with `.dtype(DType::F16)`"
                ),
            };
            return Err(Error::no_bf16(place, reason));
        }
        Kernels::Quantized if caps.iter().any(|cap| cap / 10 != own / 10) => format!(
            "One build of them suits one generation of GPUs, and the plan's have the capabilities {caps:?}. Keep one \
             generation in `max_memory`, and build with `CUDA_COMPUTE_CAP` set to its lowest"
        ),
        _ => rebuild,
    };
    let family = if kernels == Kernels::Quantized {
        "quantized "
    } else {
        ""
    };
    Err(Error::refused_device(
        place,
        format!(
            "{place} cannot run the {family}kernels that this program was built with: {fault}. {remedy}"
        ),
    ))
}

/// The error for a GPU that cannot be opened.
pub(super) fn unopened(place: Place, error: &candle_core::Error) -> Error {
    refusal(
        place,
        "cannot be opened",
        &error.to_string(),
        driver::trouble_in(error),
    )
}

fn refusal(place: Place, what: &str, fault: &str, trouble: Option<Trouble>) -> Error {
    let remedy = match trouble {
        Some(Trouble::OutOfMemory) => return Error::full(place),
        Some(Trouble::OldDriver) => {
            "Its driver does not suit the CUDA toolkit that built this program. Update the driver, or build with a \
             toolkit no newer than the CUDA version that `nvidia-smi` shows"
        }
        _ => "Check that other CUDA programs run on it, or leave it out of `max_memory`",
    };
    Error::refused_device(place, format!("{place} {what}: {fault}. {remedy}"))
}

/// Whether rows of 1 and of 2, in a new order, times an input of 0.5, give what they should.
fn is_right(device: &Device, kernels: Kernels) -> candle_core::Result<bool> {
    let order = fresh_number();
    let rows: Vec<f32> = (0..ROWS)
        .map(|row| f32::from(1 + (order >> row & 1) as u8))
        .collect();
    let weight = Tensor::new(rows.as_slice(), &Device::Cpu)?
        .unsqueeze(1)?
        .repeat((1, COLUMNS))?
        .contiguous()?;
    let dtype = if kernels == Kernels::Bf16 {
        DType::BF16
    } else {
        DType::F32
    };
    let input = (Tensor::ones((1, COLUMNS), dtype, &Device::Cpu)?.to_device(device)? * 0.5)?;
    let product = match kernels {
        Kernels::Quantized => {
            QMatMul::from_qtensor(QTensor::quantize_onto(&weight, GgmlDType::Q8_0, device)?)?
                .forward(&input)?
        }
        _ => input.matmul(&weight.to_dtype(dtype)?.to_device(device)?.t()?)?,
    };
    let product = product
        .to_device(&Device::Cpu)?
        .to_dtype(DType::F32)?
        .reshape(ROWS)?
        .to_vec1::<f32>()?;
    let expected = rows.iter().map(|row| 0.5 * row * COLUMNS as f32);
    Ok(product
        .iter()
        .zip(expected)
        .all(|(got, expected)| (got - expected).abs() < 0.01 * expected))
}
