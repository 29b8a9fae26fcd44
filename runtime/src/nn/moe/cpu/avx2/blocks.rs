//! The product with quantized weights, in 8-bit integers.
//!
//! Rows are cut into groups of 256 values. A group is held as eight vectors, in which each lane has four values of
//! one block of 32. So a block is summed within its lane, and one instruction then scales eight blocks.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::vectors::{leading, prefetch, totals};

const GROUP: usize = 256;

/// How far ahead weights are asked for, in bytes.
const AHEAD: usize = 2048;

/// A group of weights, each `scale * quant - offset`. A lane has `PARTS` equal parts, with a scale and an offset each.
#[derive(Clone, Copy)]
pub(super) struct Weights<const PARTS: usize> {
    pub quants: [__m256i; 8],
    pub scales: [__m256; PARTS],
    pub offsets: [__m256; PARTS],
}

/// A group of inputs, each `scale * quant`.
pub(super) struct Inputs<const PARTS: usize> {
    quants: [__m256i; 8],
    scales: __m256,
    /// The sum of each part's quants.
    sums: [__m256; PARTS],
}

/// Rounds a row to 8 bits, with a scale for each 32 values, as the GPU's kernels do. It is padded with zeros.
#[target_feature(enable = "avx2,fma")]
pub(super) fn quantize<const PARTS: usize>(row: &[f32]) -> Vec<Inputs<PARTS>> {
    /// Adding this to a small number leaves its nearest integer in the low bits.
    const ROUNDER: f32 = (3 << 22) as f32;
    /// The least range of a block, so that its inverse is finite.
    const TINY: f32 = 1e-35;
    let mut groups = Vec::with_capacity(row.len().div_ceil(GROUP));
    for group in row.chunks(GROUP) {
        let (mut quants, mut scales) = ([[0u32; 8]; 8], [0f32; 8]);
        for (lane, block) in group.as_chunks::<32>().0.iter().enumerate() {
            // As bits, a NaN is the largest, so it reaches the output.
            let mut largest = TINY.to_bits();
            for value in block {
                largest = largest.max(value.abs().to_bits());
            }
            scales[lane] = f32::from_bits(largest) / 127.;
            let (inverse, mut bytes) = (127. / f32::from_bits(largest), [0u8; 32]);
            for (byte, value) in bytes.iter_mut().zip(block) {
                *byte = value.mul_add(inverse, ROUNDER).to_bits() as u8;
            }
            for (vector, four) in quants.iter_mut().zip(cast::<_, [u32; 8]>(bytes)) {
                vector[lane] = four;
            }
        }
        let (quants, mut sums) = (cast(quants), [_mm256_setzero_ps(); PARTS]);
        for (part, sum) in sums.iter_mut().enumerate() {
            *sum = integer_sum::<1, PARTS>(&[_mm256_set1_epi8(1); 8], &quants, part);
        }
        groups.push(Inputs {
            quants,
            scales: cast(scales),
            sums,
        });
    }
    groups
}

/// Multiplies each input by the rows in `band`. `unpack` makes a group of weights of `BITS` bits from `BYTES` bytes.
#[target_feature(enable = "avx2,fma,f16c")]
pub(super) fn multiply<const BITS: usize, const PARTS: usize, const BYTES: usize>(
    unpack: impl Fn(&[u8; BYTES]) -> Weights<PARTS>,
    band: &[u8],
    inputs: &[&[Inputs<PARTS>]],
    outputs: &mut [&mut [f32]],
) {
    let zero = _mm256_setzero_ps();
    let (rows, groups) = (outputs[0].len(), inputs[0].len());
    let stored = band.chunks_exact(band.len() / rows);
    if let ([input], [output]) = (inputs, &mut *outputs) {
        for (row, output) in stored.zip(output.iter_mut()) {
            let (mut sum, mut padded) = (zero, None);
            for (bytes, input) in groups_of(row, &mut padded).zip(*input) {
                prefetch(bytes, AHEAD, BYTES);
                sum = add_product::<BITS, PARTS>(sum, &unpack(bytes), input);
            }
            *output = totals([sum; 4])[0];
        }
        return;
    }
    let mut unpacked = Vec::with_capacity(rows * groups);
    for row in stored {
        for bytes in groups_of(row, &mut None) {
            prefetch(bytes, AHEAD, BYTES);
            unpacked.push(unpack(bytes));
        }
    }
    for (inputs, outputs) in inputs.chunks(4).zip(outputs.chunks_mut(4)) {
        match inputs.len() {
            1 => tile::<BITS, PARTS, 1>(&unpacked, inputs, outputs),
            2 => tile::<BITS, PARTS, 2>(&unpacked, inputs, outputs),
            3 => tile::<BITS, PARTS, 3>(&unpacked, inputs, outputs),
            _ => tile::<BITS, PARTS, 4>(&unpacked, inputs, outputs),
        }
    }
}

/// The bytes of each group in a row. A last one that is short is copied to `padded`, and has zeros after it.
#[inline(always)]
fn groups_of<'a, const BYTES: usize>(
    row: &'a [u8],
    padded: &'a mut Option<[u8; BYTES]>,
) -> impl Iterator<Item = &'a [u8; BYTES]> {
    let (whole, rest) = row.as_chunks();
    if !rest.is_empty() {
        padded.insert([0; BYTES])[..rest.len()].copy_from_slice(rest);
    }
    whole.iter().chain(padded.as_ref())
}

/// Multiplies `COUNT` inputs by each row, loading its weights once for them all.
#[target_feature(enable = "avx2,fma")]
fn tile<const BITS: usize, const PARTS: usize, const COUNT: usize>(
    rows: &[Weights<PARTS>],
    inputs: &[&[Inputs<PARTS>]],
    outputs: &mut [&mut [f32]],
) {
    let groups = inputs[0].len();
    let inputs: [_; COUNT] = leading(inputs, groups);
    for index in 0..outputs[0].len() {
        let row = &rows[index * groups..][..groups];
        let mut sums = [_mm256_setzero_ps(); 4];
        for (group, weights) in row.iter().enumerate() {
            for (sum, input) in sums.iter_mut().zip(inputs) {
                *sum = add_product::<BITS, PARTS>(*sum, weights, &input[group]);
            }
        }
        for (output, total) in outputs[..COUNT].iter_mut().zip(totals(sums)) {
            output[index] = total;
        }
    }
}

#[inline]
#[target_feature(enable = "avx2,fma")]
fn add_product<const BITS: usize, const PARTS: usize>(
    sum: __m256,
    weights: &Weights<PARTS>,
    inputs: &Inputs<PARTS>,
) -> __m256 {
    // Adding to a negative zero changes nothing, so the compiler leaves it out.
    let mut product = _mm256_set1_ps(-0.);
    for part in 0..PARTS {
        let integers = integer_sum::<BITS, PARTS>(&weights.quants, &inputs.quants, part);
        product = _mm256_fmadd_ps(integers, weights.scales[part], product);
        if BITS < 8 {
            product = _mm256_fnmadd_ps(inputs.sums[part], weights.offsets[part], product);
        }
    }
    _mm256_fmadd_ps(product, inputs.scales, sum)
}

/// The exact sum of the products in one part of each lane. Only weights of 8 bits have a sign.
#[inline]
#[target_feature(enable = "avx2")]
fn integer_sum<const BITS: usize, const PARTS: usize>(
    weights: &[__m256i; 8],
    inputs: &[__m256i; 8],
    part: usize,
) -> __m256 {
    // The products of so many vectors fit in 16 bits, where adding them is cheaper.
    let run = (128usize >> BITS).clamp(1, 8 / PARTS);
    let (mut narrow, mut wide) = (_mm256_setzero_si256(), _mm256_setzero_si256());
    for step in 0..8 / PARTS {
        let index = part * (8 / PARTS) + step;
        let (weight, input) = (weights[index], inputs[index]);
        let products = match BITS {
            8 => _mm256_maddubs_epi16(_mm256_abs_epi8(weight), _mm256_sign_epi8(input, weight)),
            _ => _mm256_maddubs_epi16(weight, input),
        };
        narrow = _mm256_add_epi16(narrow, products);
        if (step + 1) % run == 0 {
            wide = _mm256_add_epi32(wide, _mm256_madd_epi16(narrow, _mm256_set1_epi16(1)));
            narrow = _mm256_setzero_si256();
        }
    }
    _mm256_cvtepi32_ps(wide)
}
