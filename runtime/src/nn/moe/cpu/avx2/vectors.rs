//! What the kernels share: loads at any alignment, sums across lanes, and asking for bytes ahead.

use std::arch::x86_64::*;

use bytemuck::{AnyBitPattern, cast, pod_read_unaligned};

/// The value that starts at `offset`.
#[inline(always)]
pub(super) fn read<T: AnyBitPattern>(bytes: &[u8], offset: usize) -> T {
    pod_read_unaligned(&bytes[offset..offset + size_of::<T>()])
}

/// The start of the first rows. The compiler then knows their length, and checks no index in a loop over it.
#[inline(always)]
pub(super) fn leading<'a, T, const COUNT: usize>(
    rows: &[&'a [T]],
    length: usize,
) -> [&'a [T]; COUNT] {
    let mut starts = [&rows[0][..length]; COUNT];
    for index in 1..COUNT {
        starts[index] = &rows[index][..length];
    }
    starts
}

/// The sum of each vector's lanes. Each is added up in the same order, whatever its place.
#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn totals([a, b, c, d]: [__m256; 4]) -> [f32; 4] {
    let ab = _mm256_add_ps(_mm256_unpacklo_ps(a, b), _mm256_unpackhi_ps(a, b));
    let cd = _mm256_add_ps(_mm256_unpacklo_ps(c, d), _mm256_unpackhi_ps(c, d));
    let [low, high] = cast(_mm256_add_ps(
        _mm256_shuffle_ps::<0x44>(ab, cd),
        _mm256_shuffle_ps::<0xee>(ab, cd),
    ));
    cast(_mm_add_ps(low, high))
}

/// Asks the cache for `length` bytes, which may be past the end of `bytes`. Its own guesses stop at each page's end.
#[inline]
#[target_feature(enable = "avx2")]
pub(super) fn prefetch(bytes: &[u8], start: usize, length: usize) {
    for line in 0..length.div_ceil(64) {
        _mm_prefetch::<_MM_HINT_T0>(bytes.as_ptr().wrapping_add(start + 64 * line).cast());
    }
}
