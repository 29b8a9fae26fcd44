//! cuBLAS and cuRAND. A handle belongs to the GPU that was current when it was made.

use super::{Out, put};
use crate::machine::{Machine, Object};
use crate::order::Access::{self, Read, Write};
use crate::status::{Result, Status};

/// A library's own codes for a bad handle and for a failed launch.
struct Codes {
    not_initialized: u32,
    failed: u32,
}

const CUBLAS: Codes = Codes {
    not_initialized: 1,
    failed: 13,
};
const CURAND: Codes = Codes {
    not_initialized: 101,
    failed: 201,
};
const CURAND_LENGTH_NOT_MULTIPLE: u32 = 105;

impl Codes {
    fn of(&self, outcome: Result) -> u32 {
        outcome.map_or(self.not_initialized, |()| 0)
    }

    fn create(&self, handle: Out<usize>) -> u32 {
        self.of(Machine::lock()
            .create(Object::Library(0))
            .and_then(|made| put(handle, made)))
    }

    fn destroy(&self, handle: usize) -> u32 {
        self.of(Machine::lock().destroy(handle).map(drop))
    }

    fn configure(&self, handle: usize, stream: Option<usize>) -> u32 {
        self.of(match Machine::lock().objects.get_mut(&handle) {
            Some((_, Object::Library(current))) => {
                *current = stream.unwrap_or(*current);
                Ok(())
            }
            _ => Err(Status::InvalidHandle),
        })
    }

    fn launch(&self, what: &str, handle: usize, pointers: &[(u64, Access)]) -> u32 {
        let mut machine = Machine::lock();
        let Some(&(gpu, Object::Library(stream))) = machine.objects.get(&handle) else {
            return self.not_initialized;
        };
        machine
            .launch(what, gpu, stream, pointers)
            .map_or(self.failed, |()| 0)
    }
}

fn matmul(handle: usize, a: u64, b: u64, c: u64) -> u32 {
    CUBLAS.launch(
        "a matrix product",
        handle,
        &[(a, Read), (b, Read), (c, Write)],
    )
}

fn random(generator: usize, output: u64) -> u32 {
    CURAND.launch("a random fill", generator, &[(output, Write)])
}

/// Normal values are made in pairs.
fn random_normal(generator: usize, output: u64, count: usize) -> u32 {
    if count % 2 == 1 {
        CURAND_LENGTH_NOT_MULTIPLE
    } else {
        random(generator, output)
    }
}

macro_rules! library {
    ($([$($name:ident)+] $parameters:tt => $body:expr;)*) => {$($(
        #[unsafe(no_mangle)]
        extern "C" fn $name $parameters -> u32 {
            $body
        }
    )+)*};
}

library! {
    [cublasCreate_v2] (handle: Out<usize>) => CUBLAS.create(handle);
    [cublasDestroy_v2] (handle: usize) => CUBLAS.destroy(handle);
    [cublasSetStream_v2] (handle: usize, stream: usize) => CUBLAS.configure(handle, Some(stream));
    [cublasSgemm_v2 cublasDgemm_v2] (
        handle: usize, _: u32, _: u32, _m: i32, _n: i32, _k: i32, _alpha: usize,
        a: u64, _: i32, b: u64, _: i32, _beta: usize, c: u64, _: i32,
    ) => matmul(handle, a, b, c);
    [cublasSgemmStridedBatched cublasDgemmStridedBatched] (
        handle: usize, _: u32, _: u32, _m: i32, _n: i32, _k: i32, _alpha: usize,
        a: u64, _: i32, _: i64, b: u64, _: i32, _: i64, _beta: usize, c: u64, _: i32, _: i64,
        _batch: i32,
    ) => matmul(handle, a, b, c);
    [cublasGemmEx] (
        handle: usize, _: u32, _: u32, _m: i32, _n: i32, _k: i32, _alpha: usize,
        a: u64, _: u32, _: i32, b: u64, _: u32, _: i32, _beta: usize, c: u64, _: u32, _: i32,
        _compute: u32, _algorithm: i32,
    ) => matmul(handle, a, b, c);
    [cublasGemmStridedBatchedEx] (
        handle: usize, _: u32, _: u32, _m: i32, _n: i32, _k: i32, _alpha: usize,
        a: u64, _: u32, _: i32, _: i64, b: u64, _: u32, _: i32, _: i64, _beta: usize,
        c: u64, _: u32, _: i32, _: i64, _batch: i32, _compute: u32, _algorithm: i32,
    ) => matmul(handle, a, b, c);

    [curandCreateGenerator] (generator: Out<usize>, _kind: u32) => CURAND.create(generator);
    [curandDestroyGenerator] (generator: usize) => CURAND.destroy(generator);
    [curandSetStream] (generator: usize, stream: usize) => CURAND.configure(generator, Some(stream));
    [curandSetPseudoRandomGeneratorSeed curandSetGeneratorOffset] (generator: usize, _: u64)
        => CURAND.configure(generator, None);
    [curandGenerate curandGenerateUniform curandGenerateUniformDouble] (
        generator: usize, output: u64, _count: usize,
    ) => random(generator, output);
    [curandGenerateNormal curandGenerateLogNormal] (
        generator: usize, output: u64, count: usize, _mean: f32, _deviation: f32,
    ) => random_normal(generator, output, count);
    [curandGenerateNormalDouble curandGenerateLogNormalDouble] (
        generator: usize, output: u64, count: usize, _mean: f64, _deviation: f64,
    ) => random_normal(generator, output, count);
}
