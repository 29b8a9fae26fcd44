//! Matrix products, by the `gemm` crate. 16-bit floats are multiplied as f32, as tensor cores do.

use bytemuck::Pod;
use gemm::Parallelism;
use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};

use super::Dtype;
use crate::memory::Memory;
use crate::status::Status;
use crate::trap::trap;

/// A batch of matrices.
#[derive(Clone, Copy)]
pub struct Matrices {
    pub address: u64,
    pub dtype: Dtype,
    /// In elements: between matrices, between rows and between columns.
    pub strides: [usize; 3],
}

/// `c = alpha * a * b + beta * c`, for each matrix of the batch.
pub struct Product {
    /// The batch, the rows of `a`, the columns of `b`, and the dimension that they share.
    pub sizes: [usize; 4],
    pub alpha: f64,
    pub beta: f64,
    pub a: Matrices,
    pub b: Matrices,
    pub c: Matrices,
}

impl Matrices {
    /// The number of elements from the first to the last.
    fn span(&self, dims: [usize; 3]) -> usize {
        if dims.contains(&0) {
            return 0;
        }
        let reach = |(size, stride): (usize, usize)| (size - 1).saturating_mul(stride);
        dims.into_iter()
            .zip(self.strides)
            .map(reach)
            .fold(1, usize::saturating_add)
    }

    fn widened(&self, memory: &mut Memory, span: usize) -> Vec<f32> {
        match self.dtype {
            Dtype::F16 => memory.input::<f16>(self.address)[..span].to_f32_vec(),
            Dtype::BF16 => memory.input::<bf16>(self.address)[..span].to_f32_vec(),
            Dtype::F32 => memory.input(self.address)[..span].to_vec(),
            _ => trap(Status::NotSupported, "mixes f64 with another type"),
        }
    }
}

impl Product {
    fn spans(&self) -> [usize; 3] {
        let [batch, m, n, k] = self.sizes;
        [
            self.a.span([batch, m, k]),
            self.b.span([batch, k, n]),
            self.c.span([batch, m, n]),
        ]
    }

    pub fn run(&self, memory: &mut Memory) {
        let (a, b, c) = (self.a, self.b, self.c);
        let narrow_factors = [self.alpha as f32, self.beta as f32];
        match [a.dtype, b.dtype, c.dtype] {
            [Dtype::F32, Dtype::F32, Dtype::F32] => self.in_place(memory, narrow_factors),
            [Dtype::F64, Dtype::F64, Dtype::F64] => self.in_place(memory, [self.alpha, self.beta]),
            _ => {
                let [a_span, b_span, c_span] = self.spans();
                let (left, right) = (a.widened(memory, a_span), b.widened(memory, b_span));
                let mut output = c.widened(memory, c_span);
                self.multiply(&left, &right, &mut output, narrow_factors);
                let output: Vec<f64> = output.into_iter().map(f64::from).collect();
                c.dtype.write(memory, c.address, &output);
            }
        }
    }

    fn in_place<T: Pod>(&self, memory: &mut Memory, factors: [T; 2]) {
        let (a, b) = (memory.input(self.a.address), memory.input(self.b.address));
        self.multiply(&a, &b, memory.output(self.c.address), factors);
    }

    /// `T` is f32 or f64.
    fn multiply<T: Pod>(&self, a: &[T], b: &[T], c: &mut [T], [alpha, beta]: [T; 2]) {
        let ([batch, m, n, k], [a_span, b_span, c_span]) = (self.sizes, self.spans());
        let (a, b, c) = (&a[..a_span], &b[..b_span], &mut c[..c_span]);
        if c.is_empty() {
            return;
        }
        if self.c.strides[2] < m {
            trap(
                Status::InvalidValue,
                "was given columns that overlap in its result",
            );
        }
        let [
            [a_next, a_row, a_column],
            [b_next, b_row, b_column],
            [c_next, c_row, c_column],
        ] = [self.a, self.b, self.c].map(|matrices| matrices.strides.map(|stride| stride as isize));
        for index in 0..batch as isize {
            // SAFETY: each slice was cut to the span of its matrices, so every element lies in it.
            // `c` is borrowed exclusively, and no two elements of one result share a place.
            unsafe {
                gemm::gemm(
                    m,
                    n,
                    k,
                    c.as_mut_ptr().wrapping_offset(index * c_next),
                    c_column,
                    c_row,
                    // With a factor of zero the old values are not read, so garbage does no harm.
                    self.beta != 0.,
                    a.as_ptr().wrapping_offset(index * a_next),
                    a_column,
                    a_row,
                    b.as_ptr().wrapping_offset(index * b_next),
                    b_column,
                    b_row,
                    beta,
                    alpha,
                    false,
                    false,
                    false,
                    Parallelism::Rayon(0),
                );
            }
        }
    }
}
