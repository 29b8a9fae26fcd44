//! candle's kernels, on the CPU. Each family has a file, and knows its kernels by their names.
//!
//! A kernel reads its inputs as `f64` or `i64`, computes, and rounds as it writes. So only
//! `dtype.rs` has code for each type. The order and the meaning of a kernel's arguments are those
//! of candle-kernels 0.11.

mod convolution;
mod copy;
pub mod cost;
mod dtype;
mod elementwise;
pub mod experts;
mod indexing;
mod launch;
mod layout;
pub mod matmul;
mod norm;
mod number;
mod pooling;
pub mod quantized;
pub mod random;
mod reduction;
mod rope;
mod sort;
mod upsampling;

pub use dtype::Dtype;
pub use launch::Launch;

use crate::memory::Memory;

/// What a kernel does with values. GPUs that do not compute still copy and fill small buffers.
#[derive(Clone, Copy)]
pub enum Work {
    Arithmetic,
    Copy,
    Fill,
}

type Body = dyn Fn(&mut Memory, &mut Launch) + Send + Sync;

/// The code of one kernel.
pub struct Routine {
    pub work: Work,
    body: Box<Body>,
}

impl Routine {
    fn new(body: impl Fn(&mut Memory, &mut Launch) + Send + Sync + 'static) -> Self {
        Self {
            work: Work::Arithmetic,
            body: Box::new(body),
        }
    }

    fn doing(self, work: Work) -> Self {
        Self { work, ..self }
    }

    pub fn run(&self, memory: &mut Memory, launch: &mut Launch) {
        (self.body)(memory, launch);
        launch.require_all_read();
    }
}

/// The code of candle's kernel of this name, such as `badd_f32`.
pub fn find(name: &str) -> Option<Routine> {
    const FAMILIES: [fn(&str, Dtype) -> Option<Routine>; 10] = [
        convolution::find,
        copy::find,
        elementwise::find,
        indexing::find,
        norm::find,
        pooling::find,
        reduction::find,
        rope::find,
        sort::find,
        upsampling::find,
    ];
    quantized::find(name).or_else(|| {
        // candle asks for its other kernels on 8-bit floats by names that they do not have.
        let name = name.replace("const_set_f8_e4m3", "const_set_u8");
        let (operation, dtype) = Dtype::split_off(&name)?;
        FAMILIES.iter().find_map(|find| find(operation, dtype))
    })
}
