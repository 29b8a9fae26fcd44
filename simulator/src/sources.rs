//! The files from which the driver and `nvcc` are built on the user's machine.

macro_rules! sources {
    ($($path:literal $(from $source:literal)?),* $(,)?) => {
        &[$(($path, sources!(@text $($source)? $path))),*]
    };
    (@text $source:literal $($path:literal)?) => {
        include_str!(concat!("../", $source))
    };
}

/// Each file's path in the toolkit's workspace, and its text.
pub(crate) const SOURCES: &[(&str, &str)] = sources![
    "Cargo.toml" from "manifests/workspace.toml",
    "driver/Cargo.toml" from "manifests/driver.toml",
    "nvcc/Cargo.toml" from "manifests/nvcc.toml",
    "driver/api/control.rs",
    "driver/api/cublas.rs",
    "driver/api/curand.rs",
    "driver/api/device.rs",
    "driver/api/launch.rs",
    "driver/api/libraries.rs",
    "driver/api/memory.rs",
    "driver/api/mod.rs",
    "driver/api/peers.rs",
    "driver/api/static_kernels.rs",
    "driver/api/stream.rs",
    "driver/kernels/convolution.rs",
    "driver/kernels/copy.rs",
    "driver/kernels/cost.rs",
    "driver/kernels/dtype.rs",
    "driver/kernels/elementwise.rs",
    "driver/kernels/experts.rs",
    "driver/kernels/indexing.rs",
    "driver/kernels/launch.rs",
    "driver/kernels/layout.rs",
    "driver/kernels/matmul.rs",
    "driver/kernels/mod.rs",
    "driver/kernels/norm.rs",
    "driver/kernels/number.rs",
    "driver/kernels/pooling.rs",
    "driver/kernels/quantized/activations.rs",
    "driver/kernels/quantized/formats.rs",
    "driver/kernels/quantized/mod.rs",
    "driver/kernels/quantized/product.rs",
    "driver/kernels/random.rs",
    "driver/kernels/reduction.rs",
    "driver/kernels/rope.rs",
    "driver/kernels/sort.rs",
    "driver/kernels/upsampling.rs",
    "driver/lib.rs",
    "driver/machine.rs",
    "driver/memory.rs",
    "driver/order.rs",
    "driver/pinned.rs",
    "driver/pool.rs",
    "driver/ptx.rs",
    "driver/session.rs",
    "driver/status.rs",
    "driver/time/engine.rs",
    "driver/time/mod.rs",
    "driver/time/threads.rs",
    "driver/time/timeline.rs",
    "driver/time/turns.rs",
    "driver/trap.rs",
    "nvcc/main.rs",
    "nvcc/preprocess.rs",
    "src/protocol.rs",
    "src/report.rs",
    "src/setup.rs",
];
