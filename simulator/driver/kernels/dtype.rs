//! Reads and writes the elements of each type.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use half::{bf16, f16};

use super::layout::{PADDING, Positions};
use super::number::Number;
use crate::memory::Memory;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dtype {
    U8,
    U32,
    I16,
    I32,
    I64,
    BF16,
    F16,
    F32,
    F64,
}

use Dtype::*;

const NAMES: [(&str, Dtype); 9] = [
    ("_u8", U8),
    ("_u32", U32),
    ("_i16", I16),
    ("_i32", I32),
    ("_i64", I64),
    ("_bf16", BF16),
    ("_f16", F16),
    ("_f32", F32),
    ("_f64", F64),
];

fn decode<T: Pod, N: Number>(bytes: &[u8], at: &Positions, widen: impl Fn(T) -> N) -> Vec<N> {
    let elements: &[T] = cast_slice(&bytes[..bytes.len() - bytes.len() % size_of::<T>()]);
    let element = |&position| match position {
        PADDING => N::default(),
        _ => widen(elements[position]),
    };
    match at {
        Positions::Run(count) => elements[..*count].iter().copied().map(&widen).collect(),
        Positions::List(list) => list.iter().map(element).collect(),
    }
}

fn encode<T: Pod, N: Number>(bytes: &mut [u8], values: &[N], narrow: impl Fn(N) -> T) {
    let elements: &mut [T] = cast_slice_mut(&mut bytes[..values.len() * size_of::<T>()]);
    for (element, &value) in elements.iter_mut().zip(values) {
        *element = narrow(value);
    }
}

impl Dtype {
    /// Parts a name such as `badd_f32` into what comes before its last type, and that type.
    pub fn split_off(name: &str) -> Option<(&str, Self)> {
        NAMES
            .iter()
            .find_map(|&(ending, dtype)| Some((name.strip_suffix(ending)?, dtype)))
    }

    pub fn is_float(self) -> bool {
        matches!(self, BF16 | F16 | F32 | F64)
    }

    pub fn width(self) -> usize {
        match self {
            U8 => 1,
            I16 | BF16 | F16 => 2,
            U32 | I32 | F32 => 4,
            I64 | F64 => 8,
        }
    }

    /// The integer type of the same width, as which a copy keeps every bit.
    pub fn bits(self) -> Self {
        match self.width() {
            1 => U8,
            2 => I16,
            4 => U32,
            _ => I64,
        }
    }

    /// Rounds an intermediate result as a GPU's registers do, which hold f32 for every narrower type.
    pub fn in_register(self, value: f64) -> f64 {
        if self == F64 {
            value
        } else {
            f64::from(value as f32)
        }
    }

    /// The larger or the smaller of two values. CUDA's own functions ignore a NaN, except those
    /// that candle chose for 16-bit floats.
    pub fn extreme<N: Number>(self, is_max: bool, a: N, b: N) -> N {
        match a.partial_cmp(&b) {
            Some(order) if order.is_gt() == is_max => a,
            None if a.float().is_nan() == matches!(self, BF16 | F16) => a,
            _ => b,
        }
    }

    pub fn decode<N: Number>(self, bytes: &[u8], at: &Positions) -> Vec<N> {
        match self {
            U8 => decode(bytes, at, |x: u8| N::from_integer(x.into())),
            U32 => decode(bytes, at, |x: u32| N::from_integer(x.into())),
            I16 => decode(bytes, at, |x: i16| N::from_integer(x.into())),
            I32 => decode(bytes, at, |x: i32| N::from_integer(x.into())),
            I64 => decode(bytes, at, N::from_integer),
            BF16 => decode(bytes, at, |x: bf16| N::from_float(x.to_f32().into())),
            F16 => decode(bytes, at, |x: f16| N::from_float(x.into())),
            F32 => decode(bytes, at, |x: f32| N::from_float(x.into())),
            F64 => decode(bytes, at, N::from_float),
        }
    }

    pub fn encode<N: Number>(self, bytes: &mut [u8], values: &[N]) {
        macro_rules! integers {
            ($type:ty) => {
                encode(bytes, values, |x| {
                    x.integer(<$type>::MIN.into(), <$type>::MAX.into()) as $type
                })
            };
        }
        match self {
            U8 => integers!(u8),
            U32 => integers!(u32),
            I16 => integers!(i16),
            I32 => integers!(i32),
            I64 => encode(bytes, values, |x| x.integer(i64::MIN, i64::MAX)),
            // `half` rounds an f64 by its upper 32 bits alone, and so breaks false ties.
            BF16 => encode(bytes, values, |x| bf16::from_f32(x.float() as f32)),
            F16 => encode(bytes, values, |x| f16::from_f32(x.float() as f32)),
            F32 => encode(bytes, values, |x| x.float() as f32),
            F64 => encode(bytes, values, N::float),
        }
    }

    /// The elements at these positions after `address`.
    pub fn read<N: Number>(self, memory: &mut Memory, address: u64, at: &Positions) -> Vec<N> {
        if memory.is_zero(address) {
            return vec![N::default(); at.len()];
        }
        self.decode(&memory.input(address), at)
    }

    /// The first `count` elements at `address`.
    pub fn read_run<N: Number>(self, memory: &mut Memory, address: u64, count: usize) -> Vec<N> {
        self.read(memory, address, &Positions::Run(count))
    }

    pub fn write<N: Number>(self, memory: &mut Memory, address: u64, values: &[N]) {
        self.encode(memory.output(address), values);
    }

    /// Writes the elements at these positions after `from`, one after another, to `to`.
    pub fn gather(self, memory: &mut Memory, from: u64, at: &Positions, to: u64) {
        let bits: Vec<i64> = self.bits().read(memory, from, at);
        self.bits().write(memory, to, &bits);
    }
}
