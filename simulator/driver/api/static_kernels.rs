//! The quantized and mixture-of-experts kernels, which candle-kernels links as a static library.
//! The stand-in `nvcc` leaves that library empty, so the linker finds them here.

use crate::machine::{Machine, current_gpu};
use crate::order::Access::{self, Read, Write};

/// These launchers return nothing. As on a real GPU, a later call reports their failure.
fn launch(name: &str, stream: usize, pointers: &[(u64, Access)]) {
    let mut machine = Machine::lock();
    if let Ok(gpu) = current_gpu()
        && let Err(status) = machine.launch(name, gpu, stream, pointers)
    {
        machine.session.deferred.insert(gpu, status);
    }
}

macro_rules! launchers {
    ($([$($name:ident)+] $parameters:tt => $stream:ident, $pointers:expr;)*) => {$($(
        #[unsafe(no_mangle)]
        extern "C" fn $name $parameters {
            launch(stringify!($name), $stream, &$pointers);
        }
    )+)*};
}

launchers! {
    [
    launch_mmvq_gguf_q4_0_bf16_plain launch_mmvq_gguf_q4_1_bf16_plain
    launch_mmvq_gguf_q5_0_bf16_plain launch_mmvq_gguf_q5_1_bf16_plain
    launch_mmvq_gguf_q8_0_bf16_plain launch_mmvq_gguf_q2_k_bf16_plain
    launch_mmvq_gguf_q3_k_bf16_plain launch_mmvq_gguf_q4_k_bf16_plain
    launch_mmvq_gguf_q5_k_bf16_plain launch_mmvq_gguf_q6_k_bf16_plain
    launch_mmvq_gguf_q4_0_f16_plain launch_mmvq_gguf_q4_1_f16_plain launch_mmvq_gguf_q5_0_f16_plain
    launch_mmvq_gguf_q5_1_f16_plain launch_mmvq_gguf_q8_0_f16_plain launch_mmvq_gguf_q2_k_f16_plain
    launch_mmvq_gguf_q3_k_f16_plain launch_mmvq_gguf_q4_k_f16_plain launch_mmvq_gguf_q5_k_f16_plain
    launch_mmvq_gguf_q6_k_f16_plain launch_mmvq_gguf_q4_0_f32_plain launch_mmvq_gguf_q4_1_f32_plain
    launch_mmvq_gguf_q5_0_f32_plain launch_mmvq_gguf_q5_1_f32_plain launch_mmvq_gguf_q8_0_f32_plain
    launch_mmvq_gguf_q2_k_f32_plain launch_mmvq_gguf_q3_k_f32_plain launch_mmvq_gguf_q4_k_f32_plain
    launch_mmvq_gguf_q5_k_f32_plain launch_mmvq_gguf_q6_k_f32_plain
    ] (weights: u64, input: u64, output: u64, _: i32, _: i32, _: i32, _: i32, _: i32, stream: usize)
        => stream, [(weights, Read), (input, Read), (output, Write)];

    [
    launch_mmvq_gguf_quantize_q8_1_bf16 launch_mmvq_gguf_quantize_q8_1_f16
    launch_mmvq_gguf_quantize_q8_1_f32
    ] (input: u64, output: u64, _: i32, _: i32, _: i32, stream: usize)
        => stream, [(input, Read), (output, Write)];

    [launch_mmq_quantize_q8_1_D4 launch_mmq_quantize_q8_1_DS4 launch_mmq_quantize_q8_1_D2S6] (
        input: u64, ids: u64, output: u64, _: i32, _: i64, _: i64, _: i64, _: i64, _: i64, _: i64,
        _: i64, _: i64, stream: usize,
    ) => stream, [(input, Read), (ids, Read), (output, Write)];

    [
    launch_mmq_gguf_q4_0 launch_mmq_gguf_q4_1 launch_mmq_gguf_q5_0 launch_mmq_gguf_q5_1
    launch_mmq_gguf_q8_0 launch_mmq_gguf_q2_k launch_mmq_gguf_q3_k launch_mmq_gguf_q4_k
    launch_mmq_gguf_q5_k launch_mmq_gguf_q6_k
    ] (
        scratch: u64, weights: u64, input: u64, output: u64, _: i64, _: i64, _: i64, _: i64, _: i64,
        _: i32, _: i32, _: i64, _: i32, stream: usize,
    ) => stream, [(scratch, Write), (weights, Read), (input, Read), (output, Write)];

    [moe_gemm_wmma] (
        input: u64, weights: u64, tokens: u64, experts: u64, gates: u64, output: u64, counts: u64,
        offsets: u64, _: i32, _: i32, _: i32, _: i32, _: i32, _: i32, _: bool, stream: usize,
    ) => stream, [
        (input, Read), (weights, Read), (tokens, Read), (experts, Read), (gates, Read),
        (output, Write), (counts, Write), (offsets, Write),
    ];

    [moe_gemm_gguf] (
        input: u64, weights: u64, tokens: u64, experts: u64, gates: u64, output: u64, _: i32,
        _: i32, _: i32, _: i32, _: i32, _: i32, stream: usize,
    ) => stream, [
        (input, Read), (weights, Read), (tokens, Read), (experts, Read), (gates, Read),
        (output, Write),
    ];

    [moe_gemm_gguf_prefill] (
        input: u64, weights: u64, tokens: u64, experts: u64, gates: u64, output: u64, _: i32,
        _: i32, _: i32, _: i32, _: i32, _: i32, _: i32, stream: usize,
    ) => stream, [
        (input, Read), (weights, Read), (tokens, Read), (experts, Read), (gates, Read),
        (output, Write),
    ];
}
