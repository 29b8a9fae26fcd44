//! What the analysis knows of candle and of std. Anything not listed here is unknown.

/// A layer of candle, by what it holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Layer {
    Weighted,
    /// Weighted, but it does not expose its weights. `shardable::nn` has a drop-in.
    Hidden,
    /// Closures, whose weights cannot be found.
    Closures,
    Weightless,
    /// Holds tensors once it has been used.
    Cache,
}

/// Whether the crate's functions compute on the one device of their arguments.
pub(crate) fn is_candle(krate: &str) -> bool {
    matches!(krate, "candle" | "candle_core" | "candle_nn" | "shardable")
        || krate.starts_with("candle_flash_attn")
}

pub(crate) fn is_std(krate: &str) -> bool {
    matches!(krate, "std" | "core" | "alloc")
}

/// Whether the crate's types are known to hold no tensor.
pub(crate) fn is_inert(krate: &str) -> bool {
    matches!(
        krate,
        "tracing"
            | "log"
            | "serde"
            | "serde_json"
            | "rand"
            | "rand_distr"
            | "half"
            | "num_traits"
            | "tokenizers"
            | "regex"
            | "fancy_regex"
            | "byteorder"
            | "anyhow"
            | "indicatif"
    )
}

/// Whether a type of std holds no tensor and implements `Shardable`.
pub(crate) fn is_primitive(name: &str) -> bool {
    matches!(
        name,
        "bool"
            | "char"
            | "str"
            | "String"
            | "f32"
            | "f64"
            | "u8"
            | "u16"
            | "u32"
            | "u64"
            | "u128"
            | "usize"
            | "i8"
            | "i16"
            | "i32"
            | "i64"
            | "i128"
            | "isize"
            | "PhantomData"
    )
}

pub(crate) fn layer(krate: &str, name: &str) -> Option<Layer> {
    Some(match name {
        "GroupNorm" | "LSTM" | "GRU" if krate != "shardable" => Layer::Hidden,
        "Linear" | "Embedding" | "LayerNorm" | "RmsNorm" | "BatchNorm" | "Conv1d" | "Conv2d"
        | "ConvTranspose1d" | "ConvTranspose2d" | "PReLU" | "QMatMul" | "QTensor" | "GroupNorm"
        | "LSTM" | "GRU" | "QuantizedLinear" => Layer::Weighted,
        "Func" | "FuncT" | "Sequential" | "StreamingBinOp" => Layer::Closures,
        "Activation" | "Dropout" | "Identity" => Layer::Weightless,
        "Cache" if krate.is_empty() => return None,
        "Cache" | "KvCache" | "RotatingCache" | "RotatingKvCache" | "ConcatKvCache"
        | "ScatteredKvCache" | "InterleavedKvCache" | "StreamTensor" => Layer::Cache,
        _ => return None,
    })
}

/// Whether a type of candle holds no tensor and implements `Shardable`.
pub(crate) fn is_setting(name: &str) -> bool {
    matches!(
        name,
        "DType"
            | "Shape"
            | "LayerNormConfig"
            | "BatchNormConfig"
            | "Conv1dConfig"
            | "Conv2dConfig"
            | "ConvTranspose1dConfig"
            | "ConvTranspose2dConfig"
            | "LSTMConfig"
            | "GRUConfig"
    )
}

/// Whether a type of candle holds no tensor and does not implement `Shardable`.
pub(crate) fn is_hostside(name: &str) -> bool {
    matches!(
        name,
        "D" | "Error"
            | "Layout"
            | "Init"
            | "GgmlDType"
            | "CpuStorage"
            | "TensorId"
            | "DeviceLocation"
            | "RawInterleavedKvCache"
            | "Direction"
            | "Plan"
    )
}

/// What a method of `Tensor` does with devices.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum TensorMethod {
    /// Tells of the tensor without reading its data.
    Describes,
    /// Copies its data to the host.
    Downloads,
    /// The same tensor.
    Keeps,
    /// Computes a tensor from this one alone.
    Unary,
    /// Computes several from this one alone.
    Splits,
    /// Computes from this tensor and those among its arguments.
    Joins,
}

pub(crate) fn tensor_method(name: &str) -> Option<TensorMethod> {
    Some(match name {
        "dim"
        | "dims"
        | "dims0"
        | "dims1"
        | "dims2"
        | "dims3"
        | "dims4"
        | "dims5"
        | "shape"
        | "dtype"
        | "rank"
        | "elem_count"
        | "layout"
        | "stride"
        | "id"
        | "is_contiguous"
        | "is_fortran_contiguous"
        | "is_variable"
        | "track_op"
        | "normalize_axis"
        | "strided_index"
        | "strided_blocks" => TensorMethod::Describes,
        "to_scalar" | "to_vec0" | "to_vec1" | "to_vec2" | "to_vec3" | "to_string"
        | "save_safetensors" | "write_npy" | "write_bytes" | "storage_and_layout" => {
            TensorMethod::Downloads
        }
        "detach" | "as_tensor" | "as_detached_tensor" => TensorMethod::Keeps,
        "reshape"
        | "transpose"
        | "t"
        | "permute"
        | "contiguous"
        | "force_contiguous"
        | "to_dtype"
        | "narrow"
        | "squeeze"
        | "unsqueeze"
        | "flatten"
        | "flatten_to"
        | "flatten_from"
        | "flatten_all"
        | "get"
        | "get_on_dim"
        | "broadcast_as"
        | "broadcast_left"
        | "expand"
        | "repeat"
        | "roll"
        | "flip"
        | "unfold"
        | "copy"
        | "affine"
        | "elu"
        | "powf"
        | "round_to"
        | "sum"
        | "sum_keepdim"
        | "sum_all"
        | "mean"
        | "mean_keepdim"
        | "mean_all"
        | "var"
        | "var_keepdim"
        | "max"
        | "max_keepdim"
        | "max_all"
        | "min"
        | "min_keepdim"
        | "min_all"
        | "argmax"
        | "argmax_keepdim"
        | "argmin"
        | "argmin_keepdim"
        | "arg_sort_last_dim"
        | "cumsum"
        | "log_sum_exp"
        | "norm"
        | "recip"
        | "neg"
        | "exp"
        | "log"
        | "sin"
        | "cos"
        | "tanh"
        | "abs"
        | "sqr"
        | "sqrt"
        | "gelu"
        | "gelu_erf"
        | "erf"
        | "relu"
        | "silu"
        | "ceil"
        | "floor"
        | "round"
        | "sign"
        | "zeros_like"
        | "ones_like"
        | "empty_like"
        | "rand_like"
        | "randn_like"
        | "pad_with_zeros"
        | "pad_with_same"
        | "interpolate1d"
        | "interpolate2d"
        | "upsample_nearest1d"
        | "upsample_nearest2d"
        | "upsample_bilinear2d"
        | "upsample_bilinear2d_with_scale"
        | "avg_pool2d"
        | "avg_pool2d_with_stride"
        | "max_pool2d"
        | "max_pool2d_with_stride"
        | "const_set"
        | "zero_set"
        | "one_set" => TensorMethod::Unary,
        "chunk" | "sort_last_dim" => TensorMethod::Splits,
        "add" | "sub" | "mul" | "div" | "maximum" | "minimum" | "pow" | "cmp" | "eq" | "ne"
        | "lt" | "gt" | "le" | "ge" | "clamp" | "matmul" | "dot" | "mv" | "where_cond"
        | "embedding" | "i" | "index_select" | "index_add" | "gather" | "scatter"
        | "scatter_set" | "scatter_add" | "scatter_add_set" | "slice_scatter"
        | "slice_scatter0" | "slice_assign" | "slice_set" | "set" | "conv1d"
        | "conv1d_with_algo" | "conv2d" | "conv2d_with_algo" | "conv_transpose1d"
        | "conv_transpose2d" => TensorMethod::Joins,
        _ if ["broadcast_", "apply_op", "inplace_op"]
            .iter()
            .any(|prefix| name.starts_with(prefix)) =>
        {
            TensorMethod::Joins
        }
        _ => return None,
    })
}

pub(crate) fn mutates_in_place(method: &str) -> bool {
    matches!(
        method,
        "slice_set"
            | "scatter_set"
            | "scatter_add_set"
            | "const_set"
            | "zero_set"
            | "one_set"
            | "set"
    ) || method.starts_with("inplace_op")
}

pub(crate) fn tests_device_kind(method: &str) -> bool {
    matches!(
        method,
        "is_cpu" | "is_cuda" | "is_metal" | "supports_bf16" | "bf16_default_to_f32"
    )
}

/// Whether the operation multiplies projections together.
pub(crate) fn is_attention(operation: &str) -> bool {
    matches!(operation, "matmul" | "broadcast_matmul" | "sdpa") || operation.contains("flash_attn")
}

/// Whether the operation adds or concatenates, as a skip connection does.
pub(crate) fn is_sum(operation: &str) -> bool {
    matches!(operation, "+" | "add" | "broadcast_add")
}

/// Whether a method of a layer or a cache tells of it without giving a tensor.
pub(crate) fn describes_layer(method: &str) -> bool {
    matches!(
        method,
        "config"
            | "hidden_size"
            | "eps"
            | "momentum"
            | "remove_mean"
            | "is_scalar"
            | "dim"
            | "current_seq_len"
            | "max_seq_len"
            | "offset"
            | "positions"
            | "is_empty"
            | "len"
            | "reset"
            | "shape"
            | "dtype"
            | "rank"
    )
}

/// Whether a method's result may share its storage with the receiver.
pub(crate) fn is_view(method: &str) -> bool {
    matches!(
        method,
        "narrow"
            | "i"
            | "get"
            | "get_on_dim"
            | "chunk"
            | "reshape"
            | "t"
            | "transpose"
            | "permute"
            | "squeeze"
            | "unsqueeze"
    ) || method.starts_with("flatten")
}
