//! What transformers' shared code does with devices. Its models are read like anyone's, but this code is not.

use crate::syntax::last_of;
use crate::syntax::lists;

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

/// Whether a module is left unread, because this table stands for it.
pub(crate) fn is_in_table(module: &str) -> bool {
    const MODULES: &str = "utils generation integrations modeling_utils modeling_outputs \
        modeling_rope_utils activations \
        modeling_attn_mask_utils modeling_flash_attention_utils cache_utils masking_utils configuration_utils \
        processing_utils pytorch_utils initialization";
    let mut parts = module.split('.');
    parts.next() == Some("transformers")
        && match (parts.next(), parts.next()) {
            (None, _) | (Some("models"), None | Some("auto")) => true,
            (Some(first), _) => lists(MODULES, first),
        }
}

pub(crate) fn is_model_base(name: &str) -> bool {
    matches!(
        name,
        "PreTrainedModel" | "PreTrainedAudioTokenizerBase" | "ModelMixin"
    )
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

pub(crate) fn is_activation(name: &str) -> bool {
    matches!(name, "ACT2FN" | "get_activation")
}

pub(crate) fn is_layer(name: &str) -> bool {
    name == "Conv1D"
}

/// Whether calling something that cannot be seen may give a module: a loader, or a class that is not known to be
/// another thing.
pub(crate) fn makes_model(path: &str) -> bool {
    let name = last_of(path);
    lists(
        "from_config _from_config from_pretrained load_backbone create_model",
        name,
    ) && !path.contains("Config")
        || (name.starts_with(char::is_uppercase)
            && path.contains('.')
            && !is_known_base(name)
            && !is_standard(path))
}

/// Python's own modules, and numpy, none of which computes on a GPU.
pub(crate) fn is_standard(path: &str) -> bool {
    const MODULES: &str = "math numpy itertools functools collections typing warnings os re \
        random copy contextlib operator \
        dataclasses inspect scipy pathlib";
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
            annotation.starts_with("int")
                || !(annotation.contains("Tensor") || annotation.contains("Output"))
        }
    }
}
