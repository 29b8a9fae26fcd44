//! Each family of kernels gives the CPU's values, in each type that candle has it for.

use candle_core::DType::{BF16, F8E4M3, F16, F32, F64, I64, U8, U32};
use candle_core::{DType, Device, Result, Tensor};
use candle_nn::{ops, rotary_emb};
use shardable_tests::golden::distance;
use shardable_tests::gpus::{GIB, devices, machine};
use shardable_tests::quantized::wave;

const FLOATS: &[DType] = &[BF16, F16, F32, F64];
const ALL: &[DType] = &[BF16, F16, F32, F64, U8, U32, I64];
/// The types of the kernels for images.
const PIXELS: &[DType] = &[BF16, F16, F32, F64, U8, U32];

/// Makes the same inputs for either side.
struct On {
    device: Device,
    /// The inputs are exact in this type.
    tested: DType,
    /// The CPU computes every float in f32, which it has all operations for.
    dtype: DType,
}

impl On {
    /// Floats from about -2 to 2, or integers from 1 to 5.
    fn values(&self, shape: &[usize]) -> Result<Tensor> {
        let shift = if self.tested.is_int() { 3.3 } else { 0. };
        let values = wave(shape).affine(2., shift + 0.1)?.to_dtype(self.tested)?;
        values.to_dtype(self.dtype)?.to_device(&self.device)
    }

    /// A view of shape (2, 3, 4) that neither starts at its buffer's start nor is contiguous.
    fn view(&self) -> Result<Tensor> {
        self.values(&[4, 3, 5])?.narrow(2, 1, 2)?.transpose(0, 2)
    }

    /// Indices below 3, in each type that they may have.
    fn ids(&self, shape: &[usize], apply: impl Fn(&Tensor) -> Result<Tensor>) -> Result<Tensor> {
        let ids = (0..shape.iter().product::<usize>() as u32).map(|at| (at * at + at / 4) % 3);
        let ids = Tensor::from_iter(ids, &self.device)?.reshape(shape)?;
        let results = [U8, U32, I64].map(|dtype| apply(&ids.to_dtype(dtype)?));
        Tensor::stack(&results.into_iter().collect::<Result<Vec<_>>>()?, 0)
    }
}

fn check(dtypes: &[DType], name: &str, operation: impl Fn(&On) -> Result<Tensor>) {
    let _gpus = machine(1, GIB);
    let [gpu] = devices();
    for &tested in dtypes {
        let run = |device: &Device, dtype| {
            let output = operation(&On {
                device: device.clone(),
                tested,
                dtype,
            });
            let on_host = output.and_then(|output| output.to_device(&Device::Cpu));
            on_host.unwrap_or_else(|error| panic!("{name} in {tested:?}: {error}"))
        };
        let expected = run(&Device::Cpu, if tested.is_int() { tested } else { F32 });
        let precision = match tested {
            BF16 => 0.01,
            F16 => 0.002,
            F32 | F64 => 2e-6,
            _ => 0.,
        };
        let largest = distance(&expected, &expected.zeros_like().unwrap());
        let error = distance(&run(&gpu, tested), &expected);
        assert!(largest.is_finite() && largest > 0., "{name} shows nothing");
        assert!(
            error <= precision * largest,
            "{name} in {tested:?} is off by {error}"
        );
    }
}

/// Checks each expression on the GPU against the CPU.
macro_rules! agree {
    ($dtypes:expr, |$on:ident| $($operation:expr),+ $(,)?) => {
        $(check($dtypes, stringify!($operation), |$on| $operation);)+
    };
}

#[test]
fn elementwise() {
    agree!(
        FLOATS,
        |on| on.view()?.abs(),
        on.view()?.ceil(),
        on.view()?.cos(),
        on.view()?.elu(0.5),
        on.view()?.erf(),
        on.view()?.exp(),
        on.view()?.floor(),
        on.view()?.gelu(),
        on.view()?.gelu_erf(),
        on.view()?.abs()?.log(),
        on.view()?.neg(),
        on.view()?.abs()?.powf(1.5),
        on.view()?.recip(),
        on.view()?.relu(),
        on.view()?.round(),
        ops::sigmoid(&on.view()?),
        on.view()?.sign(),
        on.view()?.silu(),
        on.view()?.sin(),
        on.view()?.sqr(),
        on.view()?.abs()?.sqrt(),
        on.view()?.tanh(),
    );
    agree!(
        ALL,
        |on| on.view()?.affine(3., 2.),
        on.view()?.broadcast_add(&on.values(&[3, 1])?),
        (on.view()? + 5.)? - on.values(&[2, 3, 4])?,
        on.values(&[2, 3, 4])? * on.view()?,
        on.values(&[2, 3, 4])? / on.view()?,
        on.view()?.maximum(&on.values(&[2, 3, 4])?),
        on.view()?.minimum(&on.values(&[2, 3, 4])?),
        on.ids(&[2, 3, 4], |flags| flags
            .where_cond(&on.view()?, &on.values(&[2, 3, 4])?)),
        {
            let (a, b) = (
                on.values(&[6, 1])?.broadcast_as((6, 6))?,
                on.values(&[6])?.broadcast_as((6, 6))?,
            );
            Tensor::stack(
                &[
                    a.eq(&b)?,
                    a.ne(&b)?,
                    a.lt(&b)?,
                    a.le(&b)?,
                    a.gt(&b)?,
                    a.ge(&b)?,
                ],
                0,
            )
        },
    );
}

#[test]
fn casts_and_copies() {
    agree!(&[F32], |on| Tensor::ones(3, F8E4M3, &on.device));
    agree!(
        ALL,
        |on| on.view()?.to_dtype(F32),
        on.view()?.to_dtype(F64),
        on.view()?
            .affine(1., 2.)?
            .to_dtype(F32)?
            .round()?
            .to_dtype(U8),
        on.view()?.contiguous(),
        Tensor::cat(&[on.values(&[2, 3, 2])?, on.values(&[2, 3, 5])?], 2),
        {
            let target = on.values(&[3, 4])?;
            target.narrow(1, 1, 2)?.one_set().map(|()| target)
        },
    );
    agree!(
        &[F32, F64],
        |on| on.view()?.to_dtype(I64),
        on.view()?.to_dtype(BF16),
        on.view()?.to_dtype(F16)
    );
}

#[test]
fn wide_numbers_keep_every_bit() -> Result<()> {
    let _gpus = machine(1, GIB);
    let [gpu] = devices();
    let large = Tensor::new(&[(1i64 << 60) + 1, 1], &gpu)?;
    assert_eq!(
        (&large + &large)?.sum_all()?.to_scalar::<i64>()?,
        (1 << 61) + 4
    );
    assert_eq!(large.to_dtype(U8)?.to_vec1::<u8>()?, [1, 1]);
    assert_eq!(
        Tensor::new(2f64, &gpu)?.sqrt()?.to_scalar::<f64>()?,
        2f64.sqrt()
    );
    Ok(())
}

#[test]
fn indexing() {
    agree!(
        ALL,
        |on| on.ids(&[5], |ids| on.values(&[2, 3, 4])?.index_select(ids, 1)),
        on.ids(&[2, 5, 4], |ids| on.values(&[2, 3, 4])?.gather(ids, 1)),
        on.ids(&[5], |ids| on.values(&[2, 3, 4])?.index_add(
            ids,
            &on.values(&[2, 5, 4])?,
            1
        )),
        on.ids(&[2, 5, 4], |ids| on.values(&[2, 3, 4])?.scatter(
            ids,
            &on.values(&[2, 5, 4])?,
            1
        )),
        on.ids(&[2, 5, 4], |ids| on.values(&[2, 3, 4])?.scatter_add(
            ids,
            &on.values(&[2, 5, 4])?,
            1
        )),
        on.values(&[3, 2])?
            .index_select(&Tensor::new(&[2, u32::MAX], &on.device)?, 0),
    );
}

#[test]
fn reductions_and_sorting() {
    agree!(
        ALL,
        |on| on.view()?.sum((0, 2)),
        on.values(&[2, 40, 3])?.sum(1),
        on.view()?.max(1),
        on.view()?.min(2),
        on.view()?.argmax(1),
        on.view()?.argmin(2),
        on.values(&[3, 7])?
            .sort_last_dim(true)
            .map(|(sorted, _)| sorted),
        on.values(&[3, 7])?
            .sort_last_dim(false)
            .map(|(sorted, _)| sorted),
    );
}

#[test]
fn norms_and_rotations() {
    agree!(
        FLOATS,
        |on| ops::softmax_last_dim(&on.values(&[2, 3, 7])?),
        ops::rms_norm(&on.values(&[2, 3, 7])?, &on.values(&[7])?, 0.1),
        ops::layer_norm(
            &on.values(&[2, 3, 7])?,
            &on.values(&[7])?,
            &on.values(&[7])?.neg()?,
            0.1
        ),
    );
    for rope in [rotary_emb::rope, rotary_emb::rope_i, rotary_emb::rope_thd] {
        // One table for all sequences, and one for each.
        for table in [&[3, 4][..], &[2, 3, 4]] {
            agree!(FLOATS, |on| rope(
                &on.values(&[2, 3, 3, 8])?,
                &on.values(table)?,
                &on.values(table)?.sqr()?
            ));
        }
    }
}

#[test]
fn products_and_convolutions() {
    agree!(
        FLOATS,
        |on| on.values(&[2, 3, 4])?.matmul(&on.values(&[2, 4, 5])?),
        on.values(&[2, 4, 3])?
            .t()?
            .matmul(&on.values(&[2, 5, 4])?.t()?),
        on.values(&[1, 40])?.matmul(&on.values(&[9, 40])?.t()?),
        on.values(&[2, 3, 11])?
            .conv1d(&on.values(&[4, 3, 3])?, 1, 2, 2, 1),
        on.values(&[2, 3, 7, 9])?
            .t()?
            .conv2d(&on.values(&[4, 3, 2, 3])?, 1, 2, 2, 1),
        {
            // candle's CPU is wrong here on a batch, so it takes one sequence at a time.
            let parts = on
                .values(&[2, 3, 5])?
                .chunk(if on.device.is_cpu() { 2 } else { 1 }, 0)?;
            let each =
                |part: &Tensor| part.conv_transpose1d(&on.values(&[3, 4, 3])?, 0, 0, 2, 1, 1);
            Tensor::cat(&parts.iter().map(each).collect::<Result<Vec<_>>>()?, 0)
        },
        on.values(&[2, 3, 5])?
            .conv_transpose1d(&on.values(&[3, 4, 3])?, 1, 1, 2, 2, 1),
        on.values(&[2, 3, 4, 5])?
            .t()?
            .conv_transpose2d(&on.values(&[3, 4, 2, 3])?, 1, 1, 2, 2),
    );
}

#[test]
fn pooling_and_upsampling() {
    agree!(
        FLOATS,
        |on| on
            .values(&[2, 3, 9, 7])?
            .t()?
            .avg_pool2d_with_stride((2, 3), (1, 2)),
        on.values(&[2, 3, 4, 5])?
            .t()?
            .upsample_bilinear2d(7, 9, true),
        on.values(&[2, 3, 4, 5])?.upsample_bilinear2d(9, 3, false),
        on.values(&[2, 3, 4, 5])?
            .upsample_bilinear2d_with_scale(1.6, 2.5, false),
    );
    agree!(
        PIXELS,
        |on| on
            .values(&[2, 3, 9, 7])?
            .t()?
            .max_pool2d_with_stride((2, 3), (1, 2)),
        on.values(&[2, 3, 4, 5])?.t()?.upsample_nearest2d(7, 9),
    );
}

#[test]
fn random_numbers_follow_their_distribution_and_their_seed() -> Result<()> {
    let _gpus = machine(1, GIB);
    let [gpu] = devices();
    let moments = |sample: Tensor| -> Result<[f64; 2]> {
        let sample = sample.to_dtype(F64)?;
        let rounded = |moment: Tensor| moment.to_scalar::<f64>().map(f64::round);
        Ok([rounded(sample.mean(0)?)?, rounded(sample.var(0)?)?])
    };
    assert_eq!(moments(Tensor::rand(1f32, 7., 20_001, &gpu)?)?, [4., 3.]);
    assert_eq!(moments(Tensor::rand(1f64, 7., 20_001, &gpu)?)?, [4., 3.]);
    assert_eq!(moments(Tensor::randn(5f32, 2., 20_001, &gpu)?)?, [5., 4.]);
    assert_eq!(moments(Tensor::randn(5f64, 2., 20_001, &gpu)?)?, [5., 4.]);

    let draw = || Tensor::rand(0f32, 1., 4, &gpu)?.to_vec1::<f32>();
    let twice = |seed| gpu.set_seed(seed).and_then(|()| Ok([draw()?, draw()?]));
    let ([first, second], again, other) = (twice(1)?, twice(1)?, twice(2)?);
    assert!(first != second && first != other[0]);
    assert_eq!([first, second], again);
    Ok(())
}

/// candle's kernel applies the layout of the indices to the values. A virtual GPU must not hide that.
#[test]
fn indices_that_are_not_contiguous_select_wrongly_as_on_a_real_gpu() -> Result<()> {
    let _gpus = machine(1, GIB);
    let select = |device: &Device| {
        let ids = Tensor::new(&[[1u32, 0], [0, 0]], device)?
            .narrow(1, 0, 1)?
            .squeeze(1)?;
        Tensor::new(&[10u8, 11, 12, 13], device)?
            .index_select(&ids, 0)?
            .to_vec1::<u8>()
    };
    assert_eq!(select(&Device::new_cuda(0)?)?, [12, 10]);
    Ok(())
}
