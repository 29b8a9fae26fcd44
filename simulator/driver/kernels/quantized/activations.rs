//! The input of a quantized product, which a GPU first rounds to 8 bits into a scratch buffer.
//!
//! The buffer holds *blocks* of 32 values for a few rows, and *tiles* of 128 for many.

use half::f16;

use super::formats::{Format, float_at, half_at};
use crate::memory::Memory;

/// The values that share a sum, and usually a scale.
pub const GROUP: usize = 32;
/// A 16-bit scale and sum, then the values.
const BLOCK_BYTES: usize = 4 + GROUP;
const TILE: usize = 128;
/// 16 bytes of scales, then the values.
const TILE_BYTES: usize = 16 + TILE;

/// The bytes of a row of `width` values, in blocks.
pub fn row_bytes(width: usize) -> usize {
    width / GROUP * BLOCK_BYTES
}

/// What the first 16 bytes of a tile hold.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Scales {
    /// Four 32-bit scales.
    Wide,
    /// Four 16-bit scales, each followed by its sum.
    WithSums,
    /// Two 16-bit scales. A real GPU's sums follow, which these kernels do without.
    Two,
}

impl Scales {
    pub fn named_in(launcher: &str) -> Self {
        match launcher.rsplit('_').next() {
            Some("D4") => Self::Wide,
            Some("DS4") => Self::WithSums,
            _ => Self::Two,
        }
    }

    /// The kind that the product with weights of this format reads.
    pub fn of(format: Format) -> Self {
        use Format::*;
        match format {
            Q4_0 | Q4_1 | Q5_1 | Q4K | Q5K => Self::WithSums,
            Q2K => Self::Two,
            _ => Self::Wide,
        }
    }
}

/// Rows of values, as a product sees them.
#[derive(Default)]
pub struct Activations {
    /// The length of a row.
    width: usize,
    values: Vec<f32>,
    /// For each group, what rounding took from its sum. A GPU multiplies a block's offset by the true sum.
    lost: Vec<f32>,
}

/// Rounds the values of `row` from `start` on into `bytes`, with zeros past its end. Returns their
/// scale and their sum.
fn round(row: &[f64], start: usize, bytes: &mut [u8]) -> [f32; 2] {
    let values =
        (start..start + bytes.len()).map(|at| row.get(at).map_or(0., |&value| value as f32));
    let scale = values.clone().map(f32::abs).fold(0., f32::max) / 127.;
    for (byte, value) in bytes.iter_mut().zip(values.clone()) {
        *byte = (value / scale).round() as i8 as u8;
    }
    [scale, values.sum()]
}

fn put_halves(bytes: &mut [u8], values: &[f32]) {
    for (bytes, &value) in bytes.chunks_mut(2).zip(values) {
        bytes.copy_from_slice(&f16::from_f32(value).to_le_bytes());
    }
}

impl Activations {
    /// Rows that are not rounded.
    pub fn exact(values: &[f64], width: usize) -> Self {
        Self {
            width,
            values: values.iter().map(|&value| value as f32).collect(),
            lost: vec![0.; values.len() / GROUP],
        }
    }

    /// The values of each row, and the losses of its groups.
    pub fn rows(&self) -> impl Iterator<Item = (&[f32], &[f32])> {
        self.values
            .chunks(self.width)
            .zip(self.lost.chunks(self.width / GROUP))
    }

    fn push_group(&mut self, bytes: &[u8], scale: f32, sum: Option<f32>) {
        let start = self.values.len();
        self.values
            .extend(bytes.iter().map(|&byte| scale * f32::from(byte as i8)));
        let rounded: f64 = self.values[start..].iter().copied().map(f64::from).sum();
        self.lost
            .push(sum.map_or(0., |sum| (f64::from(sum) - rounded) as f32));
    }

    /// Each row of `columns` values is padded with zeros to `width`.
    pub fn write_blocks(
        memory: &mut Memory,
        address: u64,
        values: &[f64],
        columns: usize,
        width: usize,
    ) {
        let (output, blocks) = (memory.output::<u8>(address), width / GROUP);
        for (index, row) in values.chunks(columns).enumerate() {
            for block in 0..blocks {
                let bytes = &mut output[(index * blocks + block) * BLOCK_BYTES..][..BLOCK_BYTES];
                let (head, rounded) = bytes.split_at_mut(4);
                put_halves(head, &round(row, block * GROUP, rounded));
            }
        }
    }

    pub fn read_blocks(memory: &mut Memory, address: u64, rows: usize, width: usize) -> Self {
        let mut read = Self {
            width,
            ..Self::default()
        };
        for block in memory.input::<u8>(address)[..rows * row_bytes(width)].chunks(BLOCK_BYTES) {
            read.push_group(&block[4..], half_at(block, 0), Some(half_at(block, 2)));
        }
        read
    }

    /// Every row's first tile comes before any row's second.
    pub fn write_tiles(
        memory: &mut Memory,
        address: u64,
        values: &[f64],
        columns: usize,
        width: usize,
        scales: Scales,
    ) {
        let (output, rows) = (memory.output::<u8>(address), values.len() / columns);
        let length = if scales == Scales::Two {
            TILE / 2
        } else {
            GROUP
        };
        for (index, row) in values.chunks(columns).enumerate() {
            for tile in 0..width / TILE {
                let (head, rounded) =
                    output[(tile * rows + index) * TILE_BYTES..][..TILE_BYTES].split_at_mut(16);
                for (part, bytes) in rounded.chunks_mut(length).enumerate() {
                    let [scale, sum] = round(row, tile * TILE + part * length, bytes);
                    match scales {
                        Scales::Wide => head[4 * part..][..4].copy_from_slice(&scale.to_le_bytes()),
                        Scales::WithSums => put_halves(&mut head[4 * part..], &[scale, sum]),
                        Scales::Two => put_halves(&mut head[2 * part..], &[scale]),
                    }
                }
            }
        }
    }

    pub fn read_tiles(
        memory: &mut Memory,
        address: u64,
        rows: usize,
        width: usize,
        scales: Scales,
    ) -> Self {
        let (mut read, input) = (
            Self {
                width,
                ..Self::default()
            },
            memory.input::<u8>(address),
        );
        for row in 0..rows {
            for start in (0..width).step_by(GROUP) {
                let (tile, part) = (
                    &input[(start / TILE * rows + row) * TILE_BYTES..],
                    start % TILE / GROUP,
                );
                let (scale, sum) = match scales {
                    Scales::Wide => (float_at(tile, 4 * part), None),
                    Scales::WithSums => {
                        (half_at(tile, 4 * part), Some(half_at(tile, 4 * part + 2)))
                    }
                    Scales::Two => (half_at(tile, part / 2 * 2), None),
                };
                read.push_group(&tile[16 + part * GROUP..][..GROUP], scale, sum);
            }
        }
        read
    }
}
