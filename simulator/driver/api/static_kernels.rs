//! The quantized and mixture-of-experts kernels, which candle-kernels links as a static library.
//! The stand-in `nvcc` leaves that library empty, so the linker finds them here.

use crate::kernels::experts::{self, Routing};
use crate::kernels::quantized::{self, Activations, Format, Scales, Shape};
use crate::kernels::{Dtype, cost};
use crate::machine::{Machine, current_gpu};
use crate::memory::Memory;
use crate::order::Access::{self, Read, Write};
use crate::session::say;
use crate::status::Status;
use crate::time::{Cost, in_turn};
use crate::trap::trap;

/// What sets a launcher's time.
enum Size {
    /// Its buffers alone.
    Buffers,
    /// The batch, rows and columns of a product.
    Product([usize; 3]),
    /// The address of the experts; and their number, the tasks, and the rows and columns of each.
    Experts(u64, [i32; 4]),
}

impl Size {
    fn cost(self, memory: &mut Memory, pointers: &[(u64, Access)]) -> Cost {
        match self {
            Self::Buffers => cost::traffic(memory, pointers, u64::MAX),
            Self::Product(sizes) => cost::product(memory, pointers, sizes),
            Self::Experts(weights, sizes) => {
                cost::expert_products(memory, pointers, weights, sizes.map(|size| size as usize))
            }
        }
    }
}

/// These launchers return nothing. As on a real GPU, a later call reports their failure.
fn launch(
    machine: &mut Machine,
    name: &str,
    stream: usize,
    pointers: &[(u64, Access)],
    size: Size,
    work: impl FnOnce(&mut Memory),
) {
    let Ok(gpu) = current_gpu() else { return };
    // They are machine code, which runs only on its own generation. Nothing tells the program so.
    let setup = &machine.session.setup;
    let (cap, built_for) = (setup.compute_cap(gpu), setup.kernels_cap());
    if cap / 10 != built_for / 10 || cap < built_for {
        let warning = format!(
            "warning: GPU {gpu} has compute capability {cap}, so quantized and expert kernels, \
             which are built for {built_for}, do nothing on it"
        );
        if machine.session.warnings.add(&warning) {
            say(&warning);
        }
        return;
    }
    let mut outcome = machine.launch(name, gpu, stream, pointers, |memory| {
        size.cost(memory, pointers)
    });
    if outcome.is_ok() && machine.memory.computes() {
        outcome = machine.execute(name, work);
    }
    if let Err(status) = outcome {
        machine.session.deferred.insert(gpu, status);
    }
}

/// `$work` is given the memory, and the launcher's name, which holds its types.
macro_rules! launchers {
    ($([$($name:ident)+] $parameters:tt => $stream:ident, $pointers:expr, $size:expr, $work:expr;)*) => {$($(
        #[unsafe(no_mangle)]
        extern "C" fn $name $parameters {
            let (name, work): (_, &dyn Fn(&mut Memory, &str)) = (stringify!($name), &$work);
            in_turn(|machine| launch(machine, name, $stream, &$pointers, $size, |memory| work(memory, name)));
        }
    )+)*};
}

fn format_in(name: &str) -> Format {
    Format::named_in(name).expect("each launcher's name has a format")
}

fn dtype_in(name: &str) -> Dtype {
    let found = Dtype::split_off(name.trim_end_matches("_plain"));
    found.expect("the launcher's name ends with a type").1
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
    ] (
        weights: u64, input: u64, output: u64, columns: i32, rows: i32, input_blocks: i32,
        output_stride: i32, batch: i32, stream: usize,
    ) => stream, [(weights, Read), (input, Read), (output, Write)], Size::Buffers, |memory, name| {
        let [batch, rows, columns, blocks, stride] =
            [batch, rows, columns, input_blocks, output_stride].map(|size| size as usize);
        let input = Activations::read_blocks(memory, input, batch, 32 * blocks);
        let products = quantized::multiply(memory, format_in(name), weights, &input, Shape { rows, columns });
        quantized::write_rows(memory, dtype_in(name), output, &products, rows, stride);
    };

    [
    launch_mmvq_gguf_quantize_q8_1_bf16 launch_mmvq_gguf_quantize_q8_1_f16
    launch_mmvq_gguf_quantize_q8_1_f32
    ] (input: u64, output: u64, columns: i32, padded: i32, rows: i32, stream: usize)
        => stream, [(input, Read), (output, Write)], Size::Buffers, |memory, name| {
        let [rows, columns, padded] = [rows, columns, padded].map(|size| size as usize);
        let values = dtype_in(name).read_run(memory, input, rows * columns);
        Activations::write_blocks(memory, output, &values, columns, padded);
    };

    [launch_mmq_quantize_q8_1_D4 launch_mmq_quantize_q8_1_DS4 launch_mmq_quantize_q8_1_D2S6] (
        input: u64, ids: u64, output: u64, _type: i32, columns: usize, stride: usize, _: usize,
        _: usize, padded: usize, rows: usize, planes: usize, volumes: usize, stream: usize,
    ) => stream, [(input, Read), (ids, Read), (output, Write)], Size::Buffers, |memory, name| {
        if (ids, stride, planes, volumes) != (0, columns, 1, 1) {
            trap(Status::NotSupported, "is computed only for one contiguous matrix, as candle gives it");
        }
        let values = Dtype::F32.read_run(memory, input, rows * columns);
        Activations::write_tiles(memory, output, &values, columns, padded, Scales::named_in(name));
    };

    [
    launch_mmq_gguf_q4_0 launch_mmq_gguf_q4_1 launch_mmq_gguf_q5_0 launch_mmq_gguf_q5_1
    launch_mmq_gguf_q8_0 launch_mmq_gguf_q2_k launch_mmq_gguf_q3_k launch_mmq_gguf_q4_k
    launch_mmq_gguf_q5_k launch_mmq_gguf_q6_k
    ] (
        scratch: u64, weights: u64, input: u64, output: u64, columns: usize, rows: usize,
        batch: usize, _row_blocks: usize, stride: usize, _: i32, _: i32, _: i64, _: i32, stream: usize,
    ) => stream, [(scratch, Write), (weights, Read), (input, Read), (output, Write)],
        Size::Product([batch, rows, columns]), |memory, name| {
        let format = format_in(name);
        let input = Activations::read_tiles(memory, input, batch, columns, Scales::of(format));
        let products = quantized::multiply(memory, format, weights, &input, Shape { rows, columns });
        quantized::write_rows(memory, Dtype::F32, output, &products, rows, stride);
    };

    [moe_gemm_wmma] (
        input: u64, weights: u64, tokens: u64, experts: u64, gates: u64, output: u64, counts: u64,
        offsets: u64, expert_count: i32, top: i32, m: i32, n: i32, k: i32, dtype: i32, _: bool,
        stream: usize,
    ) => stream, [
        (input, Read), (weights, Read), (tokens, Read), (experts, Read), (gates, Read),
        (output, Write), (counts, Write), (offsets, Write),
    ], Size::Experts(weights, [expert_count, m, n, k]), |memory, _| {
        let routing = Routing::read(memory, [tokens, experts, gates], [expert_count, top, m, n, k]);
        routing.dense(memory, experts::half_type(dtype), input, weights, output);
    };

    [moe_gemm_gguf] (
        input: u64, weights: u64, tokens: u64, experts: u64, gates: u64, output: u64,
        expert_count: i32, top: i32, m: i32, n: i32, k: i32, format: i32, stream: usize,
    ) => stream, [
        (input, Read), (weights, Read), (tokens, Read), (experts, Read), (gates, Read),
        (output, Write),
    ], Size::Experts(weights, [expert_count, m, n, k]), |memory, _| {
        let routing = Routing::read(memory, [tokens, experts, gates], [expert_count, top, m, n, k]);
        routing.quantized(memory, Dtype::F32, input, experts::format(format), weights, output);
    };

    [moe_gemm_gguf_prefill] (
        input: u64, weights: u64, tokens: u64, experts: u64, gates: u64, output: u64,
        expert_count: i32, top: i32, m: i32, n: i32, k: i32, dtype: i32, format: i32, stream: usize,
    ) => stream, [
        (input, Read), (weights, Read), (tokens, Read), (experts, Read), (gates, Read),
        (output, Write),
    ], Size::Experts(weights, [expert_count, m, n, k]), |memory, _| {
        let routing = Routing::read(memory, [tokens, experts, gates], [expert_count, top, m, n, k]);
        let (dtype, format) = (experts::half_type(dtype), experts::format(format));
        routing.quantized(memory, dtype, input, format, weights, output);
    };
}
