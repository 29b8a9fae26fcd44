//! cuBLAS. Every product is a case of `cublasGemmStridedBatchedEx`.

use std::ffi::c_void;

use half::f16;

use super::Out;
use super::libraries::{Library, library};
use crate::kernels::Dtype;
use crate::kernels::matmul::{Matrices, Product};
use crate::order::Access::{Read, Write};
use crate::status::Status;
use crate::time::Cost;
use crate::trap::trap;

const CUBLAS: Library = Library {
    not_initialized: 1,
    failed: 13,
};

/// Values of `cudaDataType_t`.
const R_32F: u32 = 0;
const R_64F: u32 = 1;
const R_16F: u32 = 2;
const R_16BF: u32 = 14;
/// Values of `cublasComputeType_t`. Each is followed by its pedantic variant.
const COMPUTE_16F: u32 = 64;
const COMPUTE_32F: u32 = 68;
const COMPUTE_64F: u32 = 70;

/// A number on the host, whose type follows from the type to compute in.
type Factor = *const c_void;

/// # Safety
/// `factor` must point to a number of the type that `compute` implies.
unsafe fn read(factor: Factor, compute: u32) -> f64 {
    // SAFETY: the caller's promise.
    unsafe {
        match compute & !1 {
            COMPUTE_16F => factor.cast::<f16>().read().into(),
            COMPUTE_64F => factor.cast::<f64>().read(),
            _ => factor.cast::<f32>().read().into(),
        }
    }
}

/// cuBLAS's matrices are column-major, unless `operation` transposes them.
fn matrices(address: u64, data_type: u32, operation: u32, leading: i32, stride: i64) -> Matrices {
    let dtype = match data_type {
        R_32F => Dtype::F32,
        R_64F => Dtype::F64,
        R_16F => Dtype::F16,
        R_16BF => Dtype::BF16,
        _ => trap(
            Status::NotSupported,
            format!("has data type {data_type}, which virtual GPUs cannot compute"),
        ),
    };
    let (leading, stride) = (leading as usize, stride as usize);
    let strides = match operation {
        0 => [stride, 1, leading],
        _ => [stride, leading, 1],
    };
    Matrices {
        address,
        dtype,
        strides,
    }
}

/// `sizes` are the batch, `m`, `n` and `k`. A matrix with no stride is read once for the whole batch.
fn cost(sizes: [i32; 4], [a_stride, b_stride]: [i64; 2], data_type: u32) -> Cost {
    let [batch, m, n, k] = sizes.map(|size| size.max(0) as u64);
    let reads = |stride| if stride == 0 { 1 } else { batch };
    // Wider floats do not run on the tensor cores. These are the ratios of a workstation card.
    let (width, slowness) = match data_type {
        R_64F => (8, 256),
        R_32F => (4, 4),
        _ => (2, 1),
    };
    Cost {
        bytes: width * (reads(a_stride) * m * k + reads(b_stride) * k * n + batch * m * n),
        operations: slowness * 2 * batch * m * n * k,
    }
}

macro_rules! typed_products {
    ($($single:ident $batched:ident: $type:ident $compute:ident;)*) => {library! {$(
        $single(
            handle: usize, a_op: u32, b_op: u32, m: i32, n: i32, k: i32, alpha: Factor,
            a: u64, lda: i32, b: u64, ldb: i32, beta: Factor, c: u64, ldc: i32,
        ) => $batched(handle, a_op, b_op, m, n, k, alpha, a, lda, 0, b, ldb, 0, beta, c, ldc, 0, 1);
        $batched(
            handle: usize, a_op: u32, b_op: u32, m: i32, n: i32, k: i32, alpha: Factor,
            a: u64, lda: i32, a_stride: i64, b: u64, ldb: i32, b_stride: i64, beta: Factor,
            c: u64, ldc: i32, c_stride: i64, batch: i32,
        ) => cublasGemmStridedBatchedEx(
            handle, a_op, b_op, m, n, k, alpha, a, $type, lda, a_stride, b, $type, ldb, b_stride,
            beta, c, $type, ldc, c_stride, batch, $compute, 0,
        );
    )*}};
}

typed_products! {
    cublasSgemm_v2 cublasSgemmStridedBatched: R_32F COMPUTE_32F;
    cublasDgemm_v2 cublasDgemmStridedBatched: R_64F COMPUTE_64F;
}

library! {
    cublasCreate_v2(handle: Out<usize>) => CUBLAS.create(handle);
    cublasDestroy_v2(handle: usize) => CUBLAS.destroy(handle);
    cublasSetStream_v2(handle: usize, new: usize) => CUBLAS.configure(handle, |stream, _| *stream = new);

    cublasGemmEx(
        handle: usize, a_op: u32, b_op: u32, m: i32, n: i32, k: i32, alpha: Factor,
        a: u64, a_type: u32, lda: i32, b: u64, b_type: u32, ldb: i32, beta: Factor,
        c: u64, c_type: u32, ldc: i32, compute: u32, algorithm: i32,
    ) => cublasGemmStridedBatchedEx(
        handle, a_op, b_op, m, n, k, alpha, a, a_type, lda, 0, b, b_type, ldb, 0, beta,
        c, c_type, ldc, 0, 1, compute, algorithm,
    );

    cublasGemmStridedBatchedEx(
        handle: usize, a_op: u32, b_op: u32, m: i32, n: i32, k: i32, alpha: Factor,
        a: u64, a_type: u32, lda: i32, a_stride: i64, b: u64, b_type: u32, ldb: i32, b_stride: i64,
        beta: Factor, c: u64, c_type: u32, ldc: i32, c_stride: i64, batch: i32, compute: u32,
        _algorithm: i32,
    ) => CUBLAS.launch(
        "a matrix product", handle, &[(a, Read), (b, Read), (c, Write)],
        cost([batch, m, n, k], [a_stride, b_stride], a_type), |memory| {
        // SAFETY: cuBLAS's contract.
        let [alpha, beta] = [alpha, beta].map(|factor| unsafe { read(factor, compute) });
        Product {
            sizes: [batch, m, n, k].map(|size| size as usize),
            alpha,
            beta,
            a: matrices(a, a_type, a_op, lda, a_stride),
            b: matrices(b, b_type, b_op, ldb, b_stride),
            c: matrices(c, c_type, 0, ldc, c_stride),
        }
        .run(memory);
    });
}
