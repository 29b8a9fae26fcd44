//! What one layer remembers between calls, read from the roles and shapes of its weights.

use super::dims::{Dims, is_quantized, matrices, stated_heads, stated_kv_heads};
use crate::config::{number, setting};
use crate::paths::is_under;
use crate::{Description, TensorSpec, Unit};

const QUERIES: &[&str] = &["q_proj", "wq", "q_b_proj"];
const KEYS: &[&str] = &[
    "k_proj", "key", "k", "wk", "k_lin", "to_k", "attn_k", "key_proj", "linear_k",
];
const VALUES: &[&str] = &[
    "v_proj",
    "value",
    "v",
    "wv",
    "v_lin",
    "to_v",
    "attn_v",
    "value_proj",
    "linear_v",
];
/// Queries, keys and values in one matrix.
const FUSED: &[&str] = &[
    "qkv",
    "qkv_proj",
    "query_key_value",
    "c_attn",
    "wqkv",
    "w_pack",
    "attn_qkv",
    "att_proj",
];
const OUTPUTS: &[&str] = &[
    "o_proj",
    "out_proj",
    "dense",
    "c_proj",
    "wo",
    "attn_output",
    "ssm_out",
];
/// The projection to the latent that stands for keys and values, and the one back from it.
const TO_LATENT: &[&str] = &["kv_a_proj_with_mqa", "kv_a_proj", "attn_kv_a_mqa", "wkv_a"];
const FROM_LATENT: &[&str] = &["kv_b_proj", "attn_kv_b", "wkv_b"];
/// The decay of a state-space or delta-rule layer.
const DECAYS: &[&str] = &["a_log", "ssm_a"];
const FEED_FORWARD: &[&str] = &[
    "mlp",
    "ffn",
    "ff",
    "feed",
    "moe",
    "experts",
    "gate",
    "up",
    "down",
    "fc",
    "fc1",
    "fc2",
    "router",
    "densereludense",
];

/// In elements, for one sequence.
#[derive(Debug, Default)]
pub(super) struct Memory {
    /// Keys and values, for each token.
    pub own: f64,
    /// The latent that can stand for `own`.
    pub latent: Option<f64>,
    /// Keys and values, for each position of the encoder's output.
    pub cross: f64,
    /// Recurrent state, whose size is fixed.
    pub state: f64,
    /// The same, but kept in f32 whatever the model's type.
    pub f32_state: f64,
    /// The weights were not understood, so the layer is counted as attention.
    pub is_guessed: bool,
}

impl Memory {
    pub fn is_recurrent(&self) -> bool {
        self.state + self.f32_state > 0.0
    }
}

/// Whether a weight's name says that it belongs to attention.
pub(super) fn is_attention(weight: &TensorSpec) -> bool {
    let key = weight.key.to_lowercase();
    key.contains("attn") || key.contains("attention")
}

pub(super) fn is_cross_attention(key: &str) -> bool {
    let words = ["EncDecAttention", "encoder_attn", "cross_att", "crossatt"];
    words.iter().any(|word| key.contains(word))
}

/// A module or parameter with a role, and the module that holds it.
struct Part<'a> {
    parent: &'a str,
    name: &'a str,
    /// Its dimensions, unless it is packed.
    shape: Option<&'a [usize]>,
}

/// The parts of a unit that have one of these names.
fn parts<'a>(unit: &'a Unit, names: &[&str]) -> Vec<Part<'a>> {
    let mut found: Vec<Part> = Vec::new();
    for TensorSpec { key, shape, .. } in unit.weights() {
        let split = |path: &'a str| path.rsplit_once('.').unwrap_or(("", path));
        let (module, last) = split(key);
        // PEFT moves a layer that it adapts into a wrapper.
        let module = module.strip_suffix(".base_layer").unwrap_or(module);
        let is_named =
            |(_, name): &(&str, &str)| names.iter().any(|n| n.eq_ignore_ascii_case(name));
        let Some((parent, name)) = [(module, last), split(module)].into_iter().find(is_named)
        else {
            continue;
        };
        // bitsandbytes stores a matrix as one column.
        let is_plain = (last == "weight" || last == name) && !matches!(shape[..], [_, 1]);
        let shape = is_plain.then_some(&shape[..]);
        match found
            .iter_mut()
            .find(|p| (p.parent, p.name) == (parent, name))
        {
            Some(part) => part.shape = part.shape.or(shape),
            None => found.push(Part {
                parent,
                name,
                shape,
            }),
        }
    }
    found
}

/// Whether a layer has weights that make keys.
pub(crate) fn makes_keys(unit: &Unit) -> bool {
    let is_for_keys = |weight: &TensorSpec| weight.key.contains("kv_");
    [KEYS, FUSED, TO_LATENT]
        .iter()
        .any(|names| !parts(unit, names).is_empty())
        || unit.weights().any(is_for_keys)
}

/// Whether a layer makes queries and no keys, and so attends to those of an earlier layer.
pub(crate) fn reads_other_keys(unit: &Unit) -> bool {
    !parts(unit, QUERIES).is_empty() && !makes_keys(unit)
}

impl Part<'_> {
    fn rows(&self) -> Option<f64> {
        match self.shape? {
            &[rows, _] => Some(rows as f64),
            _ => None,
        }
    }

    /// The side that does not face the hidden state. Some families store a matrix transposed.
    fn far_side(&self, hidden: f64) -> Option<f64> {
        match self.shape? {
            &[far, near] | &[near, far] if near as f64 == hidden => Some(far as f64),
            _ => None,
        }
    }
}

/// Reads the layers of one model.
pub(super) struct Reader<'a> {
    description: &'a Description,
    dims: &'a Dims,
    /// Packing can shrink a shape, so in a quantized model the config's width is a floor.
    least_width: f64,
}

impl<'a> Reader<'a> {
    pub fn new(description: &'a Description, dims: &'a Dims) -> Self {
        let is_stated = stated_kv_heads(description)
            .and(stated_heads(description))
            .is_some();
        let method = setting(description.config.as_ref(), &["quantization_config"]);
        let keeps_shapes = method.is_some_and(|it| it["quant_method"] == "gguf");
        Self {
            description,
            dims,
            least_width: match is_stated && is_quantized(description) && !keeps_shapes {
                true => dims.kv_heads * dims.head_dim,
                false => 0.0,
            },
        }
    }

    fn number(&self, keys: &[&str]) -> Option<f64> {
        number(self.description.config.as_ref(), keys)
    }

    /// The width of the keys or of the values, by the config.
    fn usual_width(&self) -> f64 {
        self.dims.kv_heads * self.dims.head_dim
    }

    /// What the output projection of `module` takes in: the width of all its heads.
    fn inner_width(&self, unit: &Unit, module: &str) -> Option<f64> {
        let outputs = parts(unit, OUTPUTS);
        let output = outputs.iter().find(|part| part.parent == module)?;
        output.far_side(self.dims.hidden)
    }

    pub fn read(&self, unit: &Unit) -> Memory {
        let mut memory = Memory::default();
        let recurrent = self.read_state(unit, &mut memory);
        let attends = |part: &&Part| !recurrent.iter().any(|module| is_under(part.parent, module));
        let mut add = |module: &str, width: f64| match is_cross_attention(module) {
            true => memory.cross += width,
            false => memory.own += width,
        };

        let values = parts(unit, VALUES);
        for keys in parts(unit, KEYS).iter().filter(attends) {
            let width = |part: &Part| Some(part.rows()?.max(self.least_width));
            let of_keys = width(keys).unwrap_or(self.usual_width());
            let values = values.iter().find(|part| part.parent == keys.parent);
            add(
                keys.parent,
                of_keys + values.and_then(width).unwrap_or(of_keys),
            );
        }
        for fused in parts(unit, FUSED).iter().filter(attends) {
            let queries = self.inner_width(unit, fused.parent);
            let queries = queries.unwrap_or(self.dims.heads * self.dims.head_dim);
            // Cross-attention projects its queries by themselves.
            let queries = if is_cross_attention(fused.parent) {
                0.0
            } else {
                queries
            };
            let width = fused.far_side(self.dims.hidden).map(|all| all - queries);
            let width = width
                .filter(|&width| width > 0.0)
                .unwrap_or(2.0 * self.usual_width());
            add(fused.parent, width.max(2.0 * self.least_width));
        }
        self.read_latent(unit, &mut memory);
        // Keys that decay or are forgotten are summed into a state, whose size the shapes do not tell.
        let forgets = |weight: &TensorSpec| {
            ["decay", "fgate", "forget"]
                .iter()
                .any(|word| weight.key.contains(word))
        };
        memory.is_guessed |= memory.own > 0.0 && unit.weights().any(forgets);

        let is_feed_forward = |matrix: &TensorSpec| {
            let own = matrix.key.strip_prefix(&unit.name).unwrap_or(&matrix.key);
            let mut words = own.split(['.', '_']);
            own == ".weight"
                || words.any(|word| FEED_FORWARD.iter().any(|w| w.eq_ignore_ascii_case(word)))
        };
        let is_empty = memory.own + memory.cross + memory.state + memory.f32_state == 0.0;
        if is_empty && !matrices(unit).all(is_feed_forward) {
            memory.own = 2.0 * self.usual_width();
            let is_stated = stated_heads(self.description).is_some();
            memory.is_guessed |= !is_stated || !matrices(unit).any(is_attention);
        }
        memory
    }

    fn read_latent(&self, unit: &Unit, memory: &mut Memory) {
        let rank = self.number(&["kv_lora_rank"]);
        let stated = || Some(rank? + self.number(&["qk_rope_head_dim"])?);
        let from_latent = parts(unit, FROM_LATENT);
        for part in parts(unit, TO_LATENT) {
            let back = from_latent.iter().find(|back| back.parent == part.parent);
            let heads = self.dims.heads;
            let stated_back = || {
                Some(heads * (self.number(&["qk_nope_head_dim"])? + self.number(&["v_head_dim"])?))
            };
            let latent = part.rows().or_else(stated);
            let rank = rank.or_else(|| Some(*back?.shape?.get(1)? as f64));
            let back = back.and_then(Part::rows).or_else(stated_back);
            // Each head gets a copy of the part of the latent that carries positions.
            let expanded = || Some(back? + heads * (latent? - rank?).max(0.0));
            let expanded = expanded().unwrap_or(2.0 * heads * self.dims.head_dim);
            memory.is_guessed |= latent.is_none();
            memory.latent = Some(memory.latent.unwrap_or(memory.own) + latent.unwrap_or(expanded));
            memory.own += expanded;
        }
    }

    /// Counts recurrent state, and returns the modules that keep it.
    fn read_state<'u>(&self, unit: &'u Unit, memory: &mut Memory) -> Vec<&'u str> {
        const STATE_SIZES: [&str; 6] = [
            "state_size",
            "mamba_d_state",
            "ssm_state_size",
            "d_state",
            "linear_key_head_dim",
            "linear_head_dim",
        ];
        // A convolution over time, with one filter for each channel, keeps its last inputs.
        for weight in unit.weights().filter(|weight| weight.key.contains("conv")) {
            if let [channels, 1, taps] | [channels, taps @ 2..=16] = weight.shape[..] {
                memory.state += channels as f64 * taps as f64;
            }
        }
        let decays = parts(unit, DECAYS);
        for decay in &decays {
            // There is a decay for each element of the state, or one for each head.
            if let Some(&[channels, size]) = decay.shape {
                memory.state += channels as f64 * size as f64;
                continue;
            }
            let channels = self.inner_width(unit, decay.parent);
            let size = self.number(&STATE_SIZES);
            memory.is_guessed |= channels.and(size).is_none();
            memory.f32_state += channels.unwrap_or(2.0 * self.dims.hidden) * size.unwrap_or(256.0);
        }
        decays.iter().map(|decay| decay.parent).collect()
    }
}
