//! What torch does with devices. Whatever is not listed needs all its tensors on one device, and leaves its result
//! there.

use std::sync::LazyLock;

use foldhash::HashMap;
use shardable_analyzer::front_end::Purpose;

use crate::syntax::{last_of, lists};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rule {
    /// All its tensors must be on one device.
    Computes(Purpose),
    /// Only its first so many arguments count. The others are sizes, or are read from anywhere.
    Reads(usize),
    /// Its result holds no tensor.
    Describes,
    /// Its result is on the device that it is told, or else on the CPU.
    Makes,
    /// Its result is on the device that it is told, or else on that of its first argument.
    Moves,
    /// Its result is on the CPU.
    ToHost,
}

/// Functions of `torch` and `torch.nn.functional`, and methods of a tensor.
const RULES: [(Rule, &str); 8] = [
    (
        Rule::Computes(Purpose::Attention),
        "matmul bmm baddbmm einsum scaled_dot_product_attention",
    ),
    (Rule::Computes(Purpose::Sum), "add sub"),
    (
        Rule::Reads(1),
        "view view_as reshape reshape_as expand expand_as broadcast_to repeat tile permute transpose squeeze unsqueeze \
         flatten unflatten narrow select split split_with_sizes tensor_split chunk unbind roll \
         unfold fold pad interpolate \
         one_hot topk copy_ fill_ fill ctc_loss dropout pack_padded_sequence pad_packed_sequence adaptive_avg_pool1d \
         adaptive_avg_pool2d avg_pool2d max_pool2d type",
    ),
    (Rule::Reads(2), "masked_fill masked_fill_"),
    (
        Rule::Describes,
        "size dim ndimension numel nelement item tolist numpy stride element_size data_ptr \
         is_contiguous is_floating_point \
         is_complex is_tensor get_device finfo iinfo Size no_grad enable_grad inference_mode autocast is_grad_enabled \
         is_autocast_enabled get_autocast_dtype get_autocast_gpu_dtype get_default_dtype is_tracing is_scripting \
         is_compiling is_exporting is_available promote_types result_type backward register_hook manual_seed Generator \
         _check _assert sym_int sym_max sym_min broadcast_shapes flags",
    ),
    (
        Rule::Makes,
        "zeros ones full empty arange linspace logspace eye rand randn randint randperm tensor as_tensor from_numpy \
         tril_indices triu_indices hann_window hamming_window Tensor FloatTensor LongTensor BoolTensor scalar_tensor",
    ),
    (
        Rule::Moves,
        "to type_as cuda zeros_like ones_like full_like empty_like rand_like randn_like \
         randint_like new new_zeros new_ones \
         new_full new_empty new_tensor",
    ),
    (Rule::ToHost, "cpu"),
];

pub(crate) fn rule(name: &str) -> Rule {
    static BY_NAME: LazyLock<HashMap<&str, Rule>> = LazyLock::new(|| {
        let names = |&(rule, names): &(Rule, &'static str)| {
            names.split_whitespace().map(move |name| (name, rule))
        };
        RULES.iter().flat_map(names).collect()
    });
    let is_in_place = name.ends_with('_');
    let usual = Rule::Computes(if is_in_place {
        Purpose::Write
    } else {
        Purpose::Other
    });
    BY_NAME.get(name).copied().unwrap_or(usual)
}

pub(crate) fn makes_tensor(name: &str) -> bool {
    rule(name) != Rule::Describes && name.starts_with(char::is_lowercase) && name != "device"
}

pub(crate) fn keeps_tensor(method: &str) -> bool {
    rule(method) != Rule::Describes
}

/// Whether a function gives something that is called just as its first argument is.
pub(crate) fn keeps_callee(name: &str) -> bool {
    lists("compile script vmap checkpoint_wrapper disable", name)
}

/// Whether a method of a module returns that module.
pub(crate) fn returns_module(method: &str) -> bool {
    lists(
        "to to_empty cuda float half bfloat16 double eval train requires_grad_ apply",
        method,
    )
}

/// Attributes that hold no tensor, of a tensor or of a module.
pub(crate) fn is_description(attribute: &str) -> bool {
    matches!(
        attribute,
        "shape"
            | "dtype"
            | "ndim"
            | "requires_grad"
            | "is_cuda"
            | "is_meta"
            | "is_sparse"
            | "layout"
            | "config"
            | "training"
    )
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Layer {
    Weighted,
    Weightless,
    List,
    /// It has children, and joins them.
    Composite,
}

/// Whether a dotted name is that of one of torch's module classes.
pub(crate) fn is_module(path: &str) -> bool {
    let name = last_of(path);
    path.starts_with("torch.nn.")
        && name.starts_with(char::is_uppercase)
        && !matches!(name, "Parameter" | "UninitializedParameter" | "Buffer")
}

pub(crate) fn layer(name: &str) -> Layer {
    const WEIGHTED: [&str; 9] = [
        "Linear",
        "linear",
        "Conv",
        "Embedding",
        "Norm",
        "LSTM",
        "GRU",
        "RNN",
        "PReLU",
    ];
    match name {
        _ if lists(
            "Module ModuleList ModuleDict Sequential ParameterList ParameterDict",
            name,
        ) =>
        {
            Layer::List
        }
        "MultiheadAttention" | "AdaptiveLogSoftmaxWithLoss" => Layer::Composite,
        _ if name.starts_with("Transformer") => Layer::Composite,
        "LocalResponseNorm" => Layer::Weightless,
        _ if WEIGHTED.iter().any(|word| name.contains(word)) => Layer::Weighted,
        _ => Layer::Weightless,
    }
}

/// A parameter of a layer's constructor: its name, its position and its default.
pub(crate) type Switch = (&'static str, usize, bool);

/// A norm has no tensor if all of these are off.
pub(crate) fn weight_switches(name: &str) -> &'static [Switch] {
    match name {
        "LayerNorm" | "RMSNorm" => &[("elementwise_affine", 2, true)],
        "GroupNorm" => &[("affine", 3, true)],
        _ if name.contains("BatchNorm") => &[("affine", 3, true), ("track_running_stats", 4, true)],
        _ if name.starts_with("InstanceNorm") => {
            &[("affine", 3, false), ("track_running_stats", 4, false)]
        }
        _ => &[],
    }
}
