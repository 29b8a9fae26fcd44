//! The known functions and constants, by crate, owner and name.

use std::sync::LazyLock;

use self::Function::*;
use super::{ByName, Layer, is_among, lists};
use crate::domain::Collection;
use crate::report::Purpose;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Function {
    /// It gives no tensor, and joins none.
    Describes,
    /// `Some` and `Ok`.
    Wraps,
    /// `None` and `Err`.
    Lacks,
    /// It gives its argument, perhaps behind a pointer.
    Points,
    /// It gives what its mutable argument holds, and leaves a default.
    Takes,
    Replaces,
    Swaps,
    Defaults,
    Converts,
    TriesToConvert,
    /// It makes a collection with nothing in it.
    Empty(Collection),
    /// It makes a collection from its argument's items.
    Collects(Collection),
    /// It makes a lock or a cell.
    Encloses,
    /// It gives an iterator that repeats its first argument.
    Repeats,
    /// It gives an iterator over what a closure returns.
    Generates,
    /// It is the method of that name, on its first argument.
    Method,
    /// It makes a channel, whose receiver gives values that were sent through another variable.
    Channel,

    /// `Device::Cpu`
    Host,
    /// It opens a device by its number, whatever the plan says.
    OpensDevice,
    /// It makes a tensor on the device that is its last argument.
    Makes,
    /// It computes with all the tensors that it is given. With some settings, it gives the first one back.
    Computes(Purpose),
    /// The same, for a list of them.
    Concatenates,
    /// The same, and it gives a list.
    Meshes,
    /// A fused product of experts, whose second argument is their weights. `is_placed` is set for the products of
    /// `shardable`, which work wherever those weights are.
    Fuses {
        is_placed: bool,
    },
    /// `shardable::transfer`
    Transfers,
    /// `shardable::in_chunks`
    Chunks,
    /// `shardable::device_of`, and its like for an opaque child.
    DeviceOf,
    /// It makes a `VarBuilder` on the device that it is given.
    Builder,
    /// It makes a layer where its arguments are.
    Builds(Layer),
}

/// The crates, the types or modules, and the names. `*` is any owner, or none.
#[rustfmt::skip]
pub(super) const FUNCTIONS: &[(&str, &str, &str, Function)] = &[
    ("std anyhow eyre", "*", "Some Ok", Wraps),
    ("std", "*", "None Err", Lacks),
    ("std", "*", "drop forget size_of_val type_name_of_val discriminant", Describes),
    ("std", "Arc Rc", "ptr_eq strong_count", Describes),
    ("std", "Box Arc Rc", "new clone leak unwrap_or_clone", Points),
    ("std", "Cow Borrow convert hint", "Owned Borrowed borrow identity black_box", Points),
    ("std", "mem", "take", Takes),
    ("std", "mem", "replace", Replaces),
    ("std", "mem", "swap", Swaps),
    ("std", "Default", "default", Defaults),
    ("std", "From Into Box Arc Rc Option", "from into", Converts),
    ("std", "TryFrom TryInto", "try_from try_into", TriesToConvert),
    ("std", "Vec VecDeque HashSet BTreeSet LinkedList", "new with_capacity default", Empty(Collection::List)),
    ("std hashbrown", "HashMap BTreeMap", "new with_capacity default", Empty(Collection::Map)),
    ("std", "iter", "empty", Empty(Collection::Iter { aligned: false })),
    ("std", "Vec VecDeque slice array", "from from_iter", Collects(Collection::List)),
    ("std hashbrown", "HashMap BTreeMap", "from from_iter", Collects(Collection::Map)),
    ("std parking_lot once_cell", "Mutex RwLock RefCell Cell OnceCell OnceLock LazyLock LazyCell Lazy",
        "new default from", Encloses),
    ("std", "iter", "once repeat repeat_n", Repeats),
    ("std", "iter", "once_with repeat_with", Generates),
    ("std", "iter", "zip chain", Method),
    ("std", "mpsc MaybeUninit Weak ptr", "channel sync_channel uninit new null null_mut", Channel),

    ("candle", "Device", "Cpu", Host),
    ("candle", "Device", "new_cuda new_cuda_with_stream new_metal cuda_if_available metal_if_available", OpensDevice),
    ("candle", "Tensor Var", "new from_vec from_slice from_iter from_raw_buffer zeros ones empty full arange \
        arange_step rand randn rand_f64 randn_f64 eye tril2 triu2", Makes),
    ("candle", "Var", "from_tensor", Computes(Purpose::Other)),
    ("candle", "Tensor", "cat stack", Concatenates),
    ("candle", "Tensor", "meshgrid", Meshes),
    ("candle", "*", "sdpa flash_attn flash_attn_windowed flash_attn_alibi flash_attn_alibi_windowed \
        flash_attn_alibi_windowed_softcap flash_attn_varlen flash_attn_varlen_windowed flash_attn_varlen_alibi \
        flash_attn_varlen_alibi_windowed flash_attn_varlen_alibi_windowed_softcap flash_attn_varlen_cpu \
        flash_attn_varlen_unfused run_flash_attn_cpu run_causal_attn_cpu", Computes(Purpose::Attention)),
    ("candle", "ops", "softmax log_softmax silu swiglu sigmoid hard_sigmoid mish leaky_relu selu \
        softmax_last_dim rms_norm_slow rms_norm layer_norm_slow layer_norm pixel_shuffle pixel_unshuffle \
        dropout replication_pad2d", Computes(Purpose::Other)),
    ("candle", "loss", "nll cross_entropy mse binary_cross_entropy_with_logit huber", Computes(Purpose::Other)),
    ("candle", "rotary_emb", "rope rope_slow rope_i rope_i_slow rope_thd", Computes(Purpose::Other)),
    ("candle", "encoding sampling", "one_hot gumbel_softmax", Computes(Purpose::Other)),
    ("candle", "moe", "moe_gemm moe_gemm_gguf", Fuses { is_placed: false }),
    ("shardable", "nn", "placed_moe_gemm placed_moe_gemm_gguf", Fuses { is_placed: true }),
    ("candle_transformers", "utils", "apply_repeat_penalty repeat_kv", Computes(Purpose::Other)),
    ("candle", "safetensors", "save", Describes),
    ("candle", "utils", "get_num_threads has_accelerate has_mkl cuda_is_available metal_is_available with_avx \
        with_neon with_simd128 with_f16c", Describes),
    ("candle", "VarBuilder", "zeros from_backend from_tensors from_varmap from_mmaped_safetensors from_npz from_pth \
        from_buffered_safetensors from_slice_safetensors from_pth_with_state", Builder),
    ("candle shardable", "*", "linear linear_no_bias linear_b embedding layer_norm layer_norm_no_bias rms_norm \
        batch_norm prelu conv1d conv1d_no_bias conv2d conv2d_no_bias conv_transpose1d conv_transpose1d_no_bias \
        conv_transpose2d conv_transpose2d_no_bias group_norm lstm gru", Builds(Layer::Weighted)),
    ("candle", "*", "func func_t", Builds(Layer::Closures)),
    ("shardable", "*", "transfer", Transfers),
    ("shardable", "*", "in_chunks", Chunks),
    ("shardable", "*", "device_of device_of_opaque", DeviceOf),
];

pub(crate) fn function(krate: &str, owner: &str, name: &str) -> Option<Function> {
    let is_owned = |owners: &str| match owners {
        "*" => !owner.starts_with(char::is_uppercase) || name.starts_with(char::is_uppercase),
        owners => lists(owners, owner),
    };
    static BY_NAME: LazyLock<ByName<(&str, &str, &str, Function)>> =
        LazyLock::new(|| ByName::new(FUNCTIONS, |row| row.2));
    BY_NAME
        .rows(name)
        .find_map(|(crates, owners, _, function)| {
            (is_owned(owners) && is_among(krate, crates)).then_some(*function)
        })
}
