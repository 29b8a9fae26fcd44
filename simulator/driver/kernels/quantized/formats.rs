//! The block formats of ggml's quantized weights.

use half::f16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Q4_0,
    Q4_1,
    Q5_0,
    Q5_1,
    Q8_0,
    Q2K,
    Q3K,
    Q4K,
    Q5K,
    Q6K,
    Q8K,
}

use Format::*;

/// Each format's name, and the values and the bytes of one block.
const FORMATS: [(Format, &str, usize, usize); 11] = [
    (Q4_0, "q4_0", 32, 18),
    (Q4_1, "q4_1", 32, 20),
    (Q5_0, "q5_0", 32, 22),
    (Q5_1, "q5_1", 32, 24),
    (Q8_0, "q8_0", 32, 34),
    (Q2K, "q2k", 256, 84),
    (Q3K, "q3k", 256, 110),
    (Q4K, "q4k", 256, 144),
    (Q5K, "q5k", 256, 176),
    (Q6K, "q6k", 256, 210),
    (Q8K, "q8k", 256, 292),
];

pub fn half_at(bytes: &[u8], at: usize) -> f32 {
    f16::from_le_bytes([bytes[at], bytes[at + 1]]).to_f32()
}

pub fn float_at(bytes: &[u8], at: usize) -> f32 {
    bytemuck::pod_read_unaligned(&bytes[at..at + 4])
}

/// Field `index` of a list whose fields have `width` bits. Each run of `lanes` bytes holds as many
/// fields in the bytes' lowest bits, then as many in the bits above, and so on.
fn field(bytes: &[u8], width: usize, lanes: usize, index: usize) -> u8 {
    let (layer, layers) = (index / lanes, 8 / width);
    let byte = bytes[layer / layers * lanes + index % lanes];
    byte >> (layer % layers * width) & ((1 << width) - 1)
}

/// The 6-bit scale and minimum of one of the eight groups of a Q4K or Q5K block.
fn scale_and_minimum(packed: &[u8], group: usize) -> [f32; 2] {
    [0, 1].map(|which| match group {
        0..4 => f32::from(packed[4 * which + group] & 63),
        _ => f32::from(
            packed[group + 4] >> (4 * which) & 15 | packed[4 * which + group - 4] >> 6 << 4,
        ),
    })
}

impl Format {
    /// The format in a kernel's name. candle writes `q2_K`, `q2_k` and `q2k`.
    pub fn named_in(name: &str) -> Option<Self> {
        let name = name.to_lowercase().replace("_k", "k");
        let found = FORMATS.iter().find(|(_, own, ..)| name.contains(own));
        found.map(|&(format, ..)| format)
    }

    pub fn block_values(self) -> usize {
        FORMATS[self as usize].2
    }

    pub fn block_bytes(self) -> usize {
        FORMATS[self as usize].3
    }

    /// The bytes of the whole blocks among `count` values.
    pub fn bytes(self, count: usize) -> usize {
        count / self.block_values() * self.block_bytes()
    }

    /// What a block of 32 adds to each of its values, whatever their own bits.
    pub fn offset(self, block: &[u8]) -> f32 {
        match self {
            Q4_0 => -8. * half_at(block, 0),
            Q5_0 => -16. * half_at(block, 0),
            Q4_1 | Q5_1 => half_at(block, 2),
            _ => 0.,
        }
    }

    /// Fills `values` from as many blocks as it has room for.
    pub fn decode(self, blocks: &[u8], values: &mut [f32]) {
        let blocks = blocks[..self.bytes(values.len())].chunks(self.block_bytes());
        for (block, values) in blocks.zip(values.chunks_mut(self.block_values())) {
            self.decode_block(block, values);
        }
    }

    fn decode_block(self, block: &[u8], values: &mut [f32]) {
        fn each(values: &mut [f32], value: impl Fn(usize) -> f32) {
            values
                .iter_mut()
                .enumerate()
                .for_each(|(index, slot)| *slot = value(index));
        }
        let signed = |byte: u8| f32::from(byte as i8);
        match self {
            Q4_0 | Q4_1 | Q5_0 | Q5_1 => {
                let (scale, offset) = (half_at(block, 0), self.offset(block));
                let (head, low) = block.split_at(block.len() - 16);
                let high = |i| match self {
                    Q5_0 | Q5_1 => field(&head[head.len() - 4..], 1, 1, i),
                    _ => 0,
                };
                each(values, |i| {
                    scale * f32::from(field(low, 4, 16, i) | high(i) << 4) + offset
                });
            }
            Q8_0 | Q8K => {
                let (scale, start) = match self {
                    Q8_0 => (half_at(block, 0), 2),
                    _ => (float_at(block, 0), 4),
                };
                for (value, &byte) in values.iter_mut().zip(&block[start..]) {
                    *value = scale * signed(byte);
                }
            }
            Q2K => {
                let (scale, minimum) = (half_at(block, 80), half_at(block, 82));
                each(values, |i| {
                    let (group, bits) = (block[i / 16], field(&block[16..], 2, 32, i));
                    scale * f32::from(group & 15) * f32::from(bits)
                        - minimum * f32::from(group >> 4)
                });
            }
            Q3K => {
                let scale = half_at(block, 108);
                each(values, |i| {
                    let group =
                        field(&block[96..], 4, 8, i / 16) | field(&block[104..], 2, 4, i / 16) << 4;
                    let bits = field(&block[32..], 2, 32, i) | field(block, 1, 32, i) << 2;
                    scale * (f32::from(group) - 32.) * (f32::from(bits) - 4.)
                });
            }
            Q4K | Q5K => {
                let (scale, minimum, low) = (
                    half_at(block, 0),
                    half_at(block, 2),
                    &block[block.len() - 128..],
                );
                each(values, |i| {
                    let [group_scale, group_minimum] = scale_and_minimum(&block[4..], i / 32);
                    let high = if self == Q5K {
                        field(&block[16..], 1, 32, i)
                    } else {
                        0
                    };
                    scale * group_scale * f32::from(field(low, 4, 32, i) | high << 4)
                        - minimum * group_minimum
                });
            }
            Q6K => {
                let scale = half_at(block, 208);
                each(values, |i| {
                    let bits = field(block, 4, 64, i) | field(&block[128..], 2, 32, i) << 4;
                    scale * signed(block[192 + i / 16]) * (f32::from(bits) - 32.)
                });
            }
        }
    }
}
