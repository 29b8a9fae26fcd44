//! The kernels that only move values. candle copies with them (`cat`, `slice_set`, `contiguous`,
//! `ones`, casts between integers), so small buffers must keep their bytes through them.

use std::ffi::c_void;

use crate::memory::Memory;

/// A launch's array of pointers to its arguments.
#[derive(Clone, Copy)]
pub struct Arguments(pub *const *const c_void);

impl Arguments {
    /// # Safety
    /// The kernel must have a parameter of type `T` at `index`.
    pub unsafe fn get<T: Copy>(self, index: usize) -> T {
        // SAFETY: the caller's promise.
        unsafe { self.0.add(index).read().cast::<T>().read_unaligned() }
    }

    /// # Safety
    /// The kernel must have a parameter of `width` bytes, at most 8, at `index`.
    unsafe fn bytes(self, index: usize, width: usize) -> [u8; 8] {
        let mut value = [0; 8];
        // SAFETY: the caller's promise.
        unsafe {
            self.0
                .add(index)
                .read()
                .cast::<u8>()
                .copy_to(value.as_mut_ptr(), width)
        };
        value
    }
}

fn width(dtype: &str) -> Option<usize> {
    match dtype {
        "u8" | "f8_e4m3" => Some(1),
        "i16" | "f16" | "bf16" => Some(2),
        "u32" | "i32" | "f32" => Some(4),
        "i64" | "f64" => Some(8),
        _ => None,
    }
}

/// The positions of a view's elements. `layout` is null, or holds the dimensions and the strides.
fn positions(
    memory: &mut Memory,
    count: u64,
    rank: u64,
    layout: u64,
) -> impl Iterator<Item = u64> + use<> {
    let mut word = |index: u64| {
        let mut bytes = [0; 8];
        memory.read(layout + 8 * index, &mut bytes);
        u64::from_ne_bytes(bytes)
    };
    let axes: Vec<_> = match layout {
        0 => vec![(count, 1)],
        _ => (0..rank)
            .rev()
            .map(|axis| (word(axis).max(1), word(rank + axis)))
            .collect(),
    };
    (0..count).map(move |index| {
        let step =
            |(rest, position), &(size, stride)| (rest / size, position + rest % size * stride);
        axes.iter().fold((index, 0), step).1
    })
}

/// Runs `name` if it is one of these kernels, which it knows by name and by parameter count.
///
/// # Safety
/// `arguments` must be those of candle's kernel of that name, which has `arity` parameters.
pub unsafe fn run(
    memory: &mut Memory,
    name: &str,
    arity: usize,
    arguments: Arguments,
) -> Option<()> {
    // SAFETY: every read below follows the signature that the kernel has in candle-kernels.
    unsafe {
        if let (Some(dtype), 6) = (name.strip_prefix("copy2d_"), arity) {
            let width = width(dtype)? as u64;
            let [from, to] = [0, 1].map(|index| arguments.get::<u64>(index));
            let [rows, columns, from_stride, to_stride] =
                [2, 3, 4, 5].map(|index| u64::from(arguments.get::<u32>(index)));
            (memory.keeps(to) && (memory.has_values(from) || memory.has_values(to)))
                .then_some(())?;
            for row in 0..rows {
                let (from, to) = (
                    from + row * from_stride * width,
                    to + row * to_stride * width,
                );
                memory.copy(from, to, (columns * width) as usize);
            }
            return Some(());
        }

        let constant = name.strip_prefix("const_set_");
        let (from_dtype, to_dtype) = match constant.or(name.strip_prefix("ucopy_")) {
            Some(dtype) => (dtype, dtype),
            None => name.strip_prefix("cast_")?.split_once('_')?,
        };
        let is_integer = |dtype: &str| dtype.starts_with(['u', 'i']);
        let keeps_values = from_dtype == to_dtype || is_integer(from_dtype) && is_integer(to_dtype);
        (keeps_values && arity == 5).then_some(())?;
        let (from_width, to_width) = (width(from_dtype)?, width(to_dtype)?);
        let [count, rank, layout, to] = [0, 1, 2, 4].map(|index| arguments.get::<u64>(index));
        memory.keeps(to).then_some(())?;
        let positions = positions(memory, count, rank, layout);

        if constant.is_some() {
            let value = arguments.bytes(3, to_width);
            positions.for_each(|at| memory.write(to + at * to_width as u64, &value[..to_width]));
            return Some(());
        }
        let from = arguments.get::<u64>(3);
        (memory.has_values(from) || memory.has_values(to)).then_some(())?;
        for (index, position) in positions.enumerate() {
            let mut value = [0; 8];
            memory.read(
                from + position * from_width as u64,
                &mut value[..from_width],
            );
            if from_dtype.starts_with('i') && value[from_width - 1] >= 0x80 {
                value[from_width..].fill(0xff);
            }
            memory.write(to + (index * to_width) as u64, &value[..to_width]);
        }
        Some(())
    }
}
