//! The product with dense weights, which are widened to f32 in registers.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::vectors::{leading, prefetch, totals};

/// A row as vectors, padded with zeros.
pub(super) fn pad(row: &[f32]) -> Vec<__m256> {
    let mut vectors = bytemuck::zeroed_vec(row.len().div_ceil(8));
    bytemuck::cast_slice_mut(&mut vectors)[..row.len()].copy_from_slice(row);
    vectors
}

#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn f32(bytes: &[u8; 32]) -> __m256 {
    cast(*bytes)
}

#[inline]
#[target_feature(enable = "avx2,f16c")]
pub(super) fn f16(bytes: &[u8; 16]) -> __m256 {
    _mm256_cvtph_ps(cast(*bytes))
}

#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn bf16(bytes: &[u8; 16]) -> __m256 {
    cast(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(cast(*bytes))))
}

/// Multiplies each input by the rows in `band`. `widen` makes eight weights from `BYTES` bytes.
#[target_feature(enable = "avx2,fma,f16c")]
pub(super) fn multiply<const BYTES: usize>(
    widen: impl Fn(&[u8; BYTES]) -> __m256 + Copy,
    band: &[u8],
    inputs: &[&[__m256]],
    outputs: &mut [&mut [f32]],
) {
    for (inputs, outputs) in inputs.chunks(2).zip(outputs.chunks_mut(2)) {
        match inputs.len() {
            1 => tile::<BYTES, 1>(widen, band, inputs, outputs),
            _ => tile::<BYTES, 2>(widen, band, inputs, outputs),
        }
    }
}

/// Multiplies `COUNT` inputs by four rows at a time. With more than two, the sums would not stay in registers.
#[target_feature(enable = "avx2,fma,f16c")]
fn tile<const BYTES: usize, const COUNT: usize>(
    widen: impl Fn(&[u8; BYTES]) -> __m256,
    band: &[u8],
    inputs: &[&[__m256]],
    outputs: &mut [&mut [f32]],
) {
    let count = outputs[0].len();
    let size = band.len() / count;
    let (whole, rest) = (size / BYTES, size % BYTES);
    let starts: [_; COUNT] = leading(inputs, whole);
    for first in (0..count).step_by(4) {
        // The last row stands in for any that are missing.
        let (mut rows, mut rests) = ([&[][..]; 4], [&[][..]; 4]);
        for row in 0..4 {
            (rows[row], rests[row]) =
                band[(first + row).min(count - 1) * size..][..size].as_chunks();
        }
        let rows: [_; 4] = leading(&rows, whole);
        let mut sums = [[_mm256_setzero_ps(); 4]; COUNT];
        let mut add = |row: usize, bytes: &[u8; BYTES], inputs: [&[__m256]; COUNT], step: usize| {
            let weights = widen(bytes);
            for (sums, input) in sums.iter_mut().zip(inputs) {
                sums[row] = _mm256_fmadd_ps(weights, input[step], sums[row]);
            }
        };
        for step in 0..whole {
            prefetch(band, (first + 4) * size + step * 4 * BYTES, 4 * BYTES);
            for (row, vectors) in rows.iter().enumerate() {
                add(row, &vectors[step], starts, step);
            }
        }
        if rest > 0 {
            for (row, bytes) in rests.iter().enumerate() {
                let mut padded = [0; BYTES];
                padded[..rest].copy_from_slice(bytes);
                add(row, &padded, leading(inputs, whole + 1), whole);
            }
        }
        for (output, sums) in outputs.iter_mut().zip(sums) {
            for (output, total) in output[first..].iter_mut().zip(totals(sums)) {
                *output = total;
            }
        }
    }
}
