//! What the shared code of transformers and diffusers does with devices. Their models and mask helpers are read like
//! anyone's code, but this is not. The rules for masks serve where the library is not installed.

use std::sync::LazyLock;

use foldhash::HashSet;

use crate::syntax::{last_of, lists};

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Rule {
    /// It gives the function that attends, by the config's choice.
    ChoosesAttention,
    /// Its result is on the device of this argument, by name or by position, and it moves the others there itself.
    Follows(&'static str, usize),
    /// It calls its first argument with those from this position on.
    Calls(usize),
    /// Its result holds no tensor, or is a cache, which accelerate leaves alone.
    Describes,
}

pub(crate) fn rule(path: &str) -> Option<Rule> {
    let name = last_of(path);
    Some(match name {
        _ if path.contains("ALL_ATTENTION_FUNCTIONS") => Rule::ChoosesAttention,
        _ if name.starts_with("create_") && name.contains("mask") => {
            Rule::Follows("inputs_embeds", 1)
        }
        "generate" => Rule::Follows("input_ids", 0),
        _ if name.starts_with("_prepare_4d_causal") => Rule::Follows("inputs_embeds", 2),
        _ if name.starts_with("_prepare_4d") => Rule::Follows("mask", 0),
        "get_extended_attention_mask" | "invert_attention_mask" | "get_head_mask" => {
            Rule::Follows("attention_mask", 0)
        }
        "slice_logits_to_keep" => Rule::Follows("hidden_states", 0),
        "loss_function" => Rule::Follows("logits", 0),
        "apply_chunking_to_forward" => Rule::Calls(3),
        "_gradient_checkpointing_func" | "checkpoint" => Rule::Calls(1),
        _ if name.ends_with("Cache")
            || name.starts_with("is_")
            || name.ends_with("_mask_function") =>
        {
            Rule::Describes
        }
        _ if path.contains("logger") || path.contains("logging") => Rule::Describes,
        _ if lists(
            "torch_compilable_check torch_int torch_float maybe_autocast warn_if_padding_and_no_attention_mask",
            name,
        ) =>
        {
            Rule::Describes
        }
        _ => return None,
    })
}

/// Whether a dotted name is in one of the libraries whose installed source is read.
pub(crate) fn is_library(path: &str) -> bool {
    matches!(path.split('.').next(), Some("transformers" | "diffusers"))
}

/// Whether a module is left unread, because this table stands for it.
pub(crate) fn is_in_table(module: &str) -> bool {
    const MODULES: &str = "utils generation integrations modeling_utils modeling_outputs modeling_rope_utils \
        activations modeling_flash_attention_utils cache_utils configuration_utils processing_utils pytorch_utils \
        initialization trainer pipelines loaders hooks schedulers";
    const BESIDE_MODELS: &str =
        "auto modeling_utils modeling_outputs attention_dispatch cache_utils _modeling_parallel";
    let mut parts = module.split('.').skip(1);
    is_library(module)
        && match (parts.next(), parts.next()) {
            (Some("models"), Some(second)) => lists(BESIDE_MODELS, second),
            (first, _) => first.is_some_and(|first| lists(MODULES, first)),
        }
}

/// Whether a function computes only with the tensors that it is given, and leaves its result beside them.
pub(crate) fn is_shared(path: &str) -> bool {
    (is_kernel_library(path) || is_library(path))
        && (is_in_table(path) || !path.contains(".models."))
}

/// Libraries of functions on tensors, whose source would tell no more than that.
pub(crate) fn is_kernel_library(path: &str) -> bool {
    lists(
        "einops torchvision torchaudio flash_attn deepspeed accelerate",
        path.split('.').next().unwrap_or(path),
    )
}

/// Whether a function of the library is taken to give `None`. Only inputs that pack several sequences into one row make
/// the mask helpers compute with `position_ids`.
pub(crate) fn gives_none(function: &str) -> bool {
    function == "find_packed_sequence_indices"
}

/// Such a class builds another, which is known only at run time.
pub(crate) fn is_auto(name: &str) -> bool {
    name.strip_prefix("Auto")
        .is_some_and(|rest| rest.starts_with(char::is_uppercase))
}

fn is_model_base(name: &str) -> bool {
    lists(
        "PreTrainedModel PreTrainedAudioTokenizerBase ModelMixin LegacyModelMixin",
        name,
    )
}

/// Whether a base makes a class a model. It may be one of the library's own models, whose source was not found.
pub(crate) fn is_model(path: &str) -> bool {
    let name = last_of(path);
    let is_head = name
        .split_once("For")
        .is_some_and(|(_, task)| task.starts_with(char::is_uppercase));
    is_model_base(name)
        || (is_library(path) && !is_output(name) && (is_head || name.ends_with("Model")))
}

pub(crate) fn is_module_base(name: &str) -> bool {
    name == "GradientCheckpointingLayer"
}

/// Bases that give a class no child.
pub(crate) fn is_known_base(name: &str) -> bool {
    is_model_base(name)
        || is_module_base(name)
        || name.ends_with("Mixin")
        || name.ends_with("Config")
        || is_output(name)
        || name.ends_with("Cache")
        || lists("object ABC Generic Protocol TypedDict Enum", name)
}

/// A dataclass of results.
pub(crate) fn is_output(name: &str) -> bool {
    name.contains("Output") || name == "NamedTuple"
}

pub(crate) fn is_activation(path: &str) -> bool {
    lists("ACT2CLS get_activation", last_of(path)) || path.starts_with("transformers.activations.")
}

pub(crate) fn is_loader(method: &str) -> bool {
    lists("from_config _from_config from_pretrained", method)
}

pub(crate) fn is_layer(name: &str) -> bool {
    name == "Conv1D"
}

/// Whether calling something that cannot be seen may give a module: a loader, or a class that is not known to be
/// another thing.
pub(crate) fn makes_model(path: &str) -> bool {
    let name = last_of(path);
    let is_other = ["Config", "Tokenizer", "Processor", "FeatureExtractor"]
        .iter()
        .any(|word| path.contains(word));
    let is_class = name.starts_with(char::is_uppercase) && !is_known_base(name);
    !is_other && (is_class || is_loader(name) || lists("load_backbone create_model", name))
}

pub(crate) fn is_builtin(name: &str) -> bool {
    const NAMES: &str = "abs all any bool bytes callable chr classmethod complex delattr dict dir divmod Ellipsis \
        enumerate filter float format frozenset getattr hasattr hash id int isinstance issubclass iter len list map \
        max min next object open ord pow print property range repr reversed round set setattr slice sorted \
        staticmethod str sum super tuple type zip";
    // This is asked of every name that is no variable.
    static SET: LazyLock<HashSet<&str>> = LazyLock::new(|| NAMES.split_whitespace().collect());
    SET.contains(name)
        || name.ends_with("Error")
        || name.ends_with("Exception")
        || name.ends_with("Warning")
}

/// Python's own modules, and numpy, none of which computes on a GPU.
pub(crate) fn is_standard(path: &str) -> bool {
    const MODULES: &str = "math numpy itertools functools collections typing warnings os re \
        random copy contextlib operator \
        dataclasses inspect scipy pathlib abc enum json logging sys time types bisect typing_extensions";
    lists(MODULES, path.split('.').next().unwrap_or(path))
}

/// Whether a parameter holds no tensor that can meet another, by its name and its annotation.
pub(crate) fn is_plain_parameter(name: &str, annotation: &str) -> bool {
    const WORDS: &str = "height width size sizes len length idx index dim dims dimensions shape num dtype config use \
        return is cache keep scale scaling ratio eps";
    match annotation {
        "" => {
            name.starts_with("past_key_value")
                || name.split('_').any(|word| lists(WORDS, word)) && !name.contains("output")
        }
        _ => {
            let is_any = annotation.contains("Any")
                || annotation.starts_with("Batch")
                || lists("dict Dict list tuple", annotation);
            annotation.starts_with("int")
                || !(annotation.contains("Tensor")
                    || annotation.contains("Output")
                    || (is_any && !is_plain_parameter(name, "")))
        }
    }
}
