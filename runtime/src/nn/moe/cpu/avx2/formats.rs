//! Unpacks 256 weights of each quantized format.
//!
//! Lane `j` of a result takes the 32 weights from `32 * j` on. So the two halves of a vector come from two places,
//! 128 weights apart, and each format is read in such pairs of 16 bytes.

use std::arch::x86_64::*;

use bytemuck::cast;

use super::blocks::Weights;
use super::vectors::read;

/// Two f16 scales, 12 bytes of 6-bit factors for them, and 128 bytes of 4-bit weights.
#[inline]
#[target_feature(enable = "avx2,f16c")]
pub(super) fn q4_k(block: &[u8; 144]) -> Weights<1> {
    with_factors(block, nibbles(&block[16..]))
}

/// As Q4_K, with 32 bytes of fifth bits before the others. Bit `j` of each is for lane `j`.
#[inline]
#[target_feature(enable = "avx2,f16c")]
pub(super) fn q5_k(block: &[u8; 176]) -> Weights<1> {
    let mut quants = nibbles(&block[48..]);
    for (step, quant) in quants.iter_mut().enumerate() {
        let bits = _mm256_set1_epi32(read(block, 16 + 4 * step));
        let bits = _mm256_srlv_epi32(bits, cast([0, 1, 2, 3, 4, 5, 6, 7]));
        *quant = _mm256_or_si256(*quant, masked(_mm256_slli_epi32::<4>(bits), 0x10));
    }
    with_factors(block, quants)
}

/// 128 bytes of low bits, 64 of high bits, a signed factor for each 16 weights, and an f16 scale.
#[inline]
#[target_feature(enable = "avx2,f16c")]
pub(super) fn q6_k(block: &[u8; 210]) -> Weights<2> {
    let half = |start: usize| {
        let (a, b) = (pair(block, start, 64), pair(block, start + 32, 64));
        let high = pair(block, start + 128, 32);
        let join = |low, high| _mm256_or_si256(masked(low, 0x0f), masked(high, 0x30));
        transposed([
            join(a, _mm256_slli_epi32::<4>(high)),
            join(b, _mm256_slli_epi32::<2>(high)),
            join(_mm256_srli_epi32::<4>(a), high),
            join(_mm256_srli_epi32::<4>(b), _mm256_srli_epi32::<2>(high)),
        ])
    };
    let factors = _mm256_cvtepi16_epi32(read(block, 192));
    let even = _mm256_srai_epi32::<24>(_mm256_slli_epi32::<24>(factors));
    let odd = _mm256_srai_epi32::<8>(factors);
    let scale = _mm256_cvtph_ps(_mm_set1_epi16(read(block, 208)));
    let scales = [times(even, scale), times(odd, scale)];
    Weights {
        quants: cast([half(0), half(16)]),
        scales,
        offsets: [scaled(scales[0], 32.), scaled(scales[1], 32.)],
    }
}

/// Eight blocks, each of an f16 scale and 16 bytes. The low bits of those hold the first 16 weights.
#[inline]
#[target_feature(enable = "avx2,f16c")]
pub(super) fn q4_0(blocks: &[u8; 144]) -> Weights<1> {
    with_scales(blocks, split(across(blocks, 2)), 8.)
}

/// As Q4_0, with the least weight in f16 after each scale.
#[inline]
#[target_feature(enable = "avx2,f16c")]
pub(super) fn q4_1(blocks: &[u8; 160]) -> Weights<1> {
    with_minimums(blocks, split(across(blocks, 4)))
}

/// As Q4_0, with 32 fifth bits before each block's other bits.
#[inline]
#[target_feature(enable = "avx2,f16c")]
pub(super) fn q5_0(blocks: &[u8; 176]) -> Weights<1> {
    with_scales(blocks, five_bits(blocks, 2), 16.)
}

/// As Q4_1, with the fifth bits of Q5_0.
#[inline]
#[target_feature(enable = "avx2,f16c")]
pub(super) fn q5_1(blocks: &[u8; 192]) -> Weights<1> {
    with_minimums(blocks, five_bits(blocks, 4))
}

/// Eight blocks, each of an f16 scale and 32 signed bytes.
#[inline]
#[target_feature(enable = "avx2,f16c")]
pub(super) fn q8_0(blocks: &[u8; 272]) -> Weights<1> {
    with_scales(blocks, cast([across(blocks, 2), across(blocks, 18)]), 0.)
}

/// The weights of Q4_K. Each 32 bytes have those of one lane in their low bits, and those of the next in their high.
#[inline]
#[target_feature(enable = "avx2")]
fn nibbles(bytes: &[u8]) -> [__m256i; 8] {
    let half = |start: usize| {
        let (a, b) = (
            cast(pair(bytes, start, 64)),
            cast(pair(bytes, start + 32, 64)),
        );
        let pick = |both| masked(_mm256_srlv_epi32(cast(both), cast([[0, 4]; 4])), 0x0f);
        [
            pick(_mm256_shuffle_ps::<0x00>(a, b)),
            pick(_mm256_shuffle_ps::<0x55>(a, b)),
            pick(_mm256_shuffle_ps::<0xaa>(a, b)),
            pick(_mm256_shuffle_ps::<0xff>(a, b)),
        ]
    };
    cast([half(0), half(16)])
}

/// Adds the scales and offsets from the first 16 bytes of Q4_K or Q5_K.
#[inline]
#[target_feature(enable = "avx2,f16c")]
fn with_factors(block: &[u8], quants: [__m256i; 8]) -> Weights<1> {
    // The first four factors of each kind have a byte each. Its top bits go to one of the last four, which share bytes.
    let factors = |own: u32, shared: u32| {
        let last = (shared & 0x0f0f_0f0f) | (own >> 2 & 0x3030_3030);
        let all = u64::from(own & 0x3f3f_3f3f) | u64::from(last) << 32;
        _mm256_cvtepu8_epi32(_mm_cvtsi64_si128(all as i64))
    };
    let shared: u32 = read(block, 12);
    let units = _mm256_cvtph_ps(_mm_set1_epi32(read(block, 0)));
    Weights {
        quants,
        scales: [times(
            factors(read(block, 4), shared),
            _mm256_moveldup_ps(units),
        )],
        offsets: [times(
            factors(read(block, 8), shared >> 4),
            _mm256_movehdup_ps(units),
        )],
    }
}

/// Adds the scales that start each of eight blocks. The number `zero` stands for no weight.
#[inline]
#[target_feature(enable = "avx2,f16c")]
fn with_scales(blocks: &[u8], quants: [__m256i; 8], zero: f32) -> Weights<1> {
    let scales = halves(blocks, 0);
    Weights {
        quants,
        scales: [scales],
        offsets: [scaled(scales, zero)],
    }
}

/// Adds the scale and the least weight that start each of eight blocks.
#[inline]
#[target_feature(enable = "avx2,f16c")]
fn with_minimums(blocks: &[u8], quants: [__m256i; 8]) -> Weights<1> {
    Weights {
        quants,
        scales: [halves(blocks, 0)],
        offsets: [scaled(halves(blocks, 2), -1.)],
    }
}

/// The f16 at `start` in each of eight blocks.
#[inline]
#[target_feature(enable = "avx2,f16c")]
fn halves(blocks: &[u8], start: usize) -> __m256 {
    let mut halves = [0u16; 8];
    for (lane, half) in halves.iter_mut().enumerate() {
        *half = read(blocks, start + lane * (blocks.len() / 8));
    }
    _mm256_cvtph_ps(cast(halves))
}

/// The weights of Q5_0 or Q5_1, whose fifth bits are at `start` in each block.
#[inline]
#[target_feature(enable = "avx2")]
fn five_bits(blocks: &[u8], start: usize) -> [__m256i; 8] {
    let (mut quants, [mut bits, ..]) = (split(across(blocks, start + 4)), across(blocks, start));
    for quant in &mut quants {
        // The product copies four bits to four places, 7 apart, which puts one of them at bit 4 of each byte.
        let four = _mm256_and_si256(bits, _mm256_set1_epi32(15));
        let fifth = _mm256_mullo_epi32(four, _mm256_set1_epi32(0x0204_0810));
        *quant = _mm256_or_si256(*quant, masked(fifth, 0x10));
        bits = _mm256_srli_epi32::<4>(bits);
    }
    quants
}

/// The 16 bytes from `start` on in each of eight blocks, with a lane for each block.
#[inline]
#[target_feature(enable = "avx2")]
fn across(blocks: &[u8], start: usize) -> [__m256i; 4] {
    let size = blocks.len() / 8;
    let block = |index: usize| pair(blocks, start + index * size, 4 * size);
    transposed([block(0), block(1), block(2), block(3)])
}

/// The low four bits of every byte, and then the high four.
#[inline]
#[target_feature(enable = "avx2")]
fn split([a, b, c, d]: [__m256i; 4]) -> [__m256i; 8] {
    let low = |bytes| masked(bytes, 0x0f);
    let high = |bytes| low(_mm256_srli_epi32::<4>(bytes));
    [
        low(a),
        low(b),
        low(c),
        low(d),
        high(a),
        high(b),
        high(c),
        high(d),
    ]
}

/// Transposes the 4 × 4 lanes in each half of the vectors.
#[inline]
#[target_feature(enable = "avx2")]
fn transposed([a, b, c, d]: [__m256i; 4]) -> [__m256i; 4] {
    let (ab_low, ab_high) = (_mm256_unpacklo_epi32(a, b), _mm256_unpackhi_epi32(a, b));
    let (cd_low, cd_high) = (_mm256_unpacklo_epi32(c, d), _mm256_unpackhi_epi32(c, d));
    [
        _mm256_unpacklo_epi64(ab_low, cd_low),
        _mm256_unpackhi_epi64(ab_low, cd_low),
        _mm256_unpacklo_epi64(ab_high, cd_high),
        _mm256_unpackhi_epi64(ab_high, cd_high),
    ]
}

/// The 16 bytes from `start` on, and the 16 that are `gap` further.
#[inline]
#[target_feature(enable = "avx2")]
fn pair(bytes: &[u8], start: usize, gap: usize) -> __m256i {
    _mm256_setr_m128i(read(bytes, start), read(bytes, start + gap))
}

#[inline]
#[target_feature(enable = "avx2")]
fn masked(bytes: __m256i, mask: i8) -> __m256i {
    _mm256_and_si256(bytes, _mm256_set1_epi8(mask))
}

#[inline]
#[target_feature(enable = "avx2")]
fn times(factors: __m256i, unit: __m256) -> __m256 {
    _mm256_mul_ps(_mm256_cvtepi32_ps(factors), unit)
}

#[inline]
#[target_feature(enable = "avx2")]
fn scaled(values: __m256, factor: f32) -> __m256 {
    _mm256_mul_ps(values, _mm256_set1_ps(factor))
}
