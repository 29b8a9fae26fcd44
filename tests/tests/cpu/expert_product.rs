//! The product of experts on the CPU, against dequantizing them and multiplying.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::Command;

use candle_core::quantized::GgmlDType::{self, *};
use candle_core::quantized::QTensor;
use candle_core::{DType, Device, Module, Result, Tensor, Var};
use shardable::nn::{Linear, placed_moe_gemm, placed_moe_gemm_gguf};

const CPU: &Device = &Device::Cpu;
const TYPES: [GgmlDType; 15] = [
    F32, F16, BF16, Q4_0, Q4_1, Q5_0, Q5_1, Q8_0, Q8_1, Q2K, Q3K, Q4K, Q5K, Q6K, Q8K,
];

/// Values from -1 to 1, whose range changes every 16, so that neighbouring blocks have different scales.
fn noise(shape: &[usize]) -> Result<Tensor> {
    let (count, mut random) = (shape.iter().product(), fastrand::Rng::with_seed(7));
    let ranges: Vec<_> = (0..=count / 16).map(|_| random.f32()).collect();
    let values = (0..count).map(|index| ranges[index / 16] * (2. * random.f32() - 1.));
    Tensor::from_iter(values, CPU)?.reshape(shape)
}

/// Integers with 127 in every block. Rounding to 8 or 16 bits leaves them as they are.
fn exact(rows: usize, columns: usize) -> Result<Tensor> {
    let mut random = fastrand::Rng::with_seed(11);
    let values = (0..rows * columns).map(|index| match index % 32 {
        5 => 127.,
        _ => f32::from(random.i8(-126..=126)),
    });
    Tensor::from_iter(values, CPU)?.reshape((rows, columns))
}

/// The rows of the output in the order of their experts, and those experts.
fn sorted(experts: &[u32]) -> Result<(Tensor, Tensor)> {
    let mut rows: Vec<u32> = (0..experts.len() as u32).collect();
    rows.sort_by_key(|row| experts[*row as usize]);
    let experts = rows.iter().map(|row| experts[*row as usize]);
    Ok((
        Tensor::new(&rows[..], CPU)?,
        Tensor::from_iter(experts, CPU)?,
    ))
}

/// `experts` has the `top` choices of each token in turn.
fn product(input: &Tensor, weight: &QTensor, experts: &[u32], top: usize) -> Result<Tensor> {
    let (rows, experts) = sorted(experts)?;
    placed_moe_gemm_gguf(
        input,
        weight,
        &None,
        &rows,
        &experts,
        top,
        false,
        DType::F32,
    )
}

fn expected(input: &Tensor, dense: &Tensor, experts: &[u32], top: usize) -> Result<Tensor> {
    let (input, dense) = (input.to_dtype(DType::F32)?, dense.to_dtype(DType::F32)?);
    let row = |(route, expert): (usize, &u32)| {
        input
            .narrow(0, route / top, 1)?
            .matmul(&dense.get(*expert as usize)?.t()?)
    };
    Tensor::cat(
        &experts
            .iter()
            .enumerate()
            .map(row)
            .collect::<Result<Vec<_>>>()?,
        0,
    )
}

fn values(tensor: &Tensor) -> Result<Vec<f32>> {
    tensor.to_dtype(DType::F32)?.flatten_all()?.to_vec1()
}

/// No value may be further off than `share` of the largest.
#[track_caller]
fn assert_close(actual: &Tensor, expected: &Tensor, share: f32, case: impl std::fmt::Debug) {
    assert_eq!(actual.dims(), expected.dims(), "{case:?}");
    let (actual, expected) = (values(actual).unwrap(), values(expected).unwrap());
    let bound = share * expected.iter().fold(0., |most, it| it.abs().max(most));
    for (index, (actual, expected)) in actual.iter().zip(expected).enumerate() {
        assert!(
            (actual - expected).abs() <= bound,
            "{case:?}: value {index} is {actual}, and not {expected}"
        );
    }
}

/// For inputs that rounding leaves alone. With two of the types, candle keeps a block's sum in f16.
fn exactness(dtype: GgmlDType) -> f32 {
    if matches!(dtype, Q4_1 | Q5_1) {
        2e-3
    } else {
        2e-5
    }
}

#[test]
fn every_type_and_shape_gives_the_product_with_the_dequantized_weight() -> Result<()> {
    // Experts 0 to 5 get 7, 0, 1, 2, 5 and 1 rows, and some tokens choose one twice.
    let experts = [4, 0, 0, 0, 3, 4, 2, 0, 4, 4, 0, 5, 3, 0, 0, 4];
    for dtype in TYPES {
        let shapes = match dtype.block_size() {
            1 => [(1, 1), (7, 64), (18, 45)],
            32 => [(1, 32), (7, 256), (5, 608)],
            _ => [(1, 256), (7, 256), (3, 768)],
        };
        for (rows, columns) in shapes {
            let weight = QTensor::quantize(&noise(&[6, rows, columns])?, dtype)?;
            for (input, share) in [
                (exact(8, columns)?, exactness(dtype)),
                (noise(&[8, columns])?, 0.02),
            ] {
                let wanted = expected(&input, &weight.dequantize(CPU)?, &experts, 2)?;
                assert_close(
                    &product(&input, &weight, &experts, 2)?,
                    &wanted,
                    share,
                    (dtype, rows, columns),
                );
            }
        }
    }
    Ok(())
}

#[test]
fn the_largest_products_do_not_overflow() -> Result<()> {
    let weights = (0..512).map(|index| if index % 16 == 0 { -1f32 } else { 0.98 });
    let weights = Tensor::from_iter(weights, CPU)?.reshape((1, 1, 512))?;
    let weights = Tensor::cat(&[weights.neg()?, weights], 1)?;
    let input = Tensor::new(&[[1f32], [-1.]], CPU)?.repeat((1, 512))?;
    for dtype in TYPES {
        let weight = QTensor::quantize(&weights, dtype)?;
        let wanted = expected(&input, &weight.dequantize(CPU)?, &[0, 0], 1)?;
        assert_close(&product(&input, &weight, &[0, 0], 1)?, &wanted, 5e-3, dtype);
    }
    Ok(())
}

#[test]
fn a_token_has_the_same_values_alone_as_in_a_prompt() -> Result<()> {
    let input = noise(&[7, 512])?;
    for dtype in TYPES {
        let weight = QTensor::quantize(&noise(&[1, 5, 512])?, dtype)?;
        let together = product(&input, &weight, &[0; 7], 1)?;
        for token in 0..7 {
            let alone = product(&input.narrow(0, token, 1)?, &weight, &[0], 1)?;
            assert_eq!(values(&alone)?, values(&together.get(token)?)?, "{dtype:?}");
        }
    }
    Ok(())
}

#[test]
fn rows_of_zeros_and_of_tiny_values_give_no_nan() -> Result<()> {
    let input = noise(&[3, 256])?.broadcast_mul(&Tensor::new(&[[0f32], [1e-40], [1e-20]], CPU)?)?;
    for dtype in [F16, Q4_0, Q8_0, Q4K, Q6K] {
        let weight = QTensor::quantize(&noise(&[1, 3, 256])?, dtype)?;
        let output = product(&input, &weight, &[0; 3], 1)?;
        assert_eq!(values(&output.get(0)?)?, [0.; 3], "{dtype:?}");
        assert!(
            values(&output)?.iter().all(|it| it.abs() < 1e-18),
            "{dtype:?}"
        );
    }
    Ok(())
}

#[test]
fn dense_weights_keep_the_type_of_the_input_and_are_gated() -> Result<()> {
    let (choices, gates) = (
        [2, 0, 2, 1],
        Tensor::new(&[[0.5f32, 2.], [-1., 0.25]], CPU)?,
    );
    let (rows, experts) = sorted(&choices)?;
    for (dtype, share) in [(DType::F32, 1e-5), (DType::F16, 2e-3), (DType::BF16, 1e-2)] {
        // A view that starts inside its storage.
        let weight = noise(&[4, 5, 37])?.to_dtype(dtype)?.narrow(0, 1, 3)?;
        let input = noise(&[37, 4])?.to_dtype(dtype)?.t()?;
        let output = placed_moe_gemm(
            &input,
            &weight,
            &Some(gates.clone()),
            &rows,
            &experts,
            2,
            true,
        )?;
        assert_eq!(output.dtype(), dtype);
        let wanted =
            expected(&input, &weight, &choices, 1)?.broadcast_mul(&gates.reshape((4, 1))?)?;
        assert_close(&output, &wanted, share, dtype);
    }
    Ok(())
}

/// Large enough for several bands of each expert, of which the last is short, and for threads to share them.
#[test]
fn the_number_of_threads_changes_no_bit() -> Result<()> {
    const CHILD: &str = "SHARDABLE_TEST_PRINT_PRODUCT";
    let (input, experts) = (exact(9, 1024)?, [1, 1, 0, 1, 1, 1, 1, 1, 1]);
    let mut hasher = DefaultHasher::new();
    for dtype in [BF16, Q8_0, Q8_1] {
        let weight = QTensor::quantize(&noise(&[2, 101, 1024])?, dtype)?;
        let output = product(&input, &weight, &experts, 1)?;
        let wanted = expected(&input, &weight.dequantize(CPU)?, &experts, 1)?;
        assert_close(&output, &wanted, exactness(dtype), dtype);
        values(&output)?
            .iter()
            .for_each(|it| it.to_bits().hash(&mut hasher));
    }
    let line = format!("the hash is {}", hasher.finish());
    if std::env::var_os(CHILD).is_some() {
        println!("{line}");
        return Ok(());
    }
    for threads in ["1", "3"] {
        let child = Command::new(std::env::current_exe()?)
            .args([
                "--nocapture",
                "--exact",
                std::thread::current().name().unwrap(),
            ])
            .envs([(CHILD, "1"), ("CANDLE_NUM_THREADS", threads)])
            .output()?;
        let printed = String::from_utf8_lossy(&child.stdout);
        assert!(printed.contains(&line), "{threads} threads: {printed}");
    }
    Ok(())
}

#[test]
fn empty_shapes_give_empty_or_zero_results() -> Result<()> {
    let zeros = |shape: &[usize]| Tensor::zeros(shape, DType::F32, CPU);
    let weight = QTensor::quantize(&noise(&[2, 3, 256])?, Q4K)?;
    assert_eq!(product(&zeros(&[0, 256])?, &weight, &[], 2)?.dims(), [0, 3]);
    assert_eq!(product(&zeros(&[4, 256])?, &weight, &[], 0)?.dims(), [0, 3]);
    let (rows, experts) = sorted(&[1, 0])?;
    for (height, width) in [(0, 8), (3, 0)] {
        let (input, weight) = (zeros(&[1, width])?, zeros(&[2, height, width])?);
        let output = placed_moe_gemm(&input, &weight, &None, &rows, &experts, 2, false)?;
        assert_eq!(output.dims(), [2, height]);
        assert_eq!(values(&output)?, vec![0.; 2 * height]);
    }
    Ok(())
}

#[test]
fn bad_shapes_and_choices_are_errors() -> Result<()> {
    let (input, dense) = (noise(&[1, 32])?, noise(&[2, 3, 32])?);
    let weight = QTensor::quantize(&dense, Q8_0)?;
    let (rows, experts) = sorted(&[1, 0])?;
    let of_dense = |weight: &Tensor, rows: &Tensor| {
        placed_moe_gemm(&input, weight, &None, rows, &experts, 2, false)
    };
    let too_few_bytes = QTensor::new(
        candle_core::quantized::QStorage::from_data(weight.data()?, CPU, Q8_0)?,
        (2, 4, 32),
    )?;
    for (result, message) in [
        (
            product(&noise(&[1, 64])?, &weight, &[0], 1),
            "rows of 32 values",
        ),
        (product(&input, &weight, &[2], 1), "has only 2"),
        (product(&input, &weight, &[0], 2), "needs 2 choices"),
        (product(&input, &too_few_bytes, &[1], 1), "needs 272 bytes"),
        (of_dense(&dense, &rows.zeros_like()?), "out of place"),
        (of_dense(&dense.get(0)?, &rows), "rank"),
        (of_dense(&dense.transpose(0, 1)?, &rows), "contiguous"),
        (
            of_dense(&dense.to_dtype(DType::F64)?, &rows),
            "f32, f16 or bf16",
        ),
    ] {
        let error = result.unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    Ok(())
}

#[test]
fn a_bf16_linear_layer_gives_candles_values_and_gradients() -> Result<()> {
    let bf16 = |shape: &[usize]| noise(shape)?.to_dtype(DType::BF16);
    let bias = Some(bf16(&[9])?);
    for weight in [bf16(&[11, 45])?.narrow(0, 2, 9)?, bf16(&[45, 9])?.t()?] {
        let ours = Linear::new(weight.clone(), bias.clone());
        let candles = candle_nn::Linear::new(weight, bias.clone());
        for input in [
            bf16(&[3, 45])?.narrow(0, 1, 1)?,
            bf16(&[2, 45, 3])?.t()?,
            bf16(&[70, 45])?,
        ] {
            let input = input.contiguous()?;
            let (output, variable) = (ours.forward(&input)?, Var::from_tensor(&input)?);
            assert_close(&output, &candles.forward(&input)?, 1e-2, input.dims());
            assert_eq!(values(&ours.forward(&variable)?)?, values(&output)?);
            let gradient = |layer: &dyn Module| {
                let gradients = layer.forward(&variable)?.sqr()?.sum_all()?.backward()?;
                Result::Ok(gradients.get(&variable).unwrap().clone())
            };
            assert_close(&gradient(&ours)?, &gradient(&candles)?, 2e-2, input.dims());
        }
    }
    Ok(())
}
