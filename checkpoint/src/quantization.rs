//! The quantized formats that the loader reads, and those that it refuses. The planner's command asks here too.

use serde_json::Value;

use crate::{Checkpoint, Dtype, Entry, read_json};

/// The columns that share a scale once a layer is repacked.
const BLOCK: usize = 32;

/// The types of ggml that candle has.
const CANDLE_TYPES: [&str; 15] = [
    "F32", "F16", "BF16", "Q4_0", "Q4_1", "Q5_0", "Q5_1", "Q8_0", "Q8_1", "Q2_K", "Q3_K", "Q4_K",
    "Q5_K", "Q6_K", "Q8_K",
];

/// An error is the cause and its fix.
type Result<T> = std::result::Result<T, String>;

/// The settings of a 4-bit GPTQ checkpoint.
#[derive(Clone, Copy, Debug)]
pub struct Gptq {
    /// `None` puts a whole row in one group.
    pub group_size: Option<usize>,
    /// Every zero point is the middle level.
    pub is_symmetric: bool,
    /// The columns of a group are not adjacent.
    pub is_act_order: bool,
    /// The first format takes this from each word of zero points, so a zero point of 0 borrows from its neighbour.
    pub zero_offset: u32,
}

fn unsupported(what: impl std::fmt::Display) -> String {
    format!(
        "the checkpoint's quantization_config has {what}, which cannot be repacked faithfully; use a \
         4-bit GPTQ checkpoint whose group_size is -1 or a multiple of {BLOCK}, or quantize the \
         full-precision one with `Loader::quantize`"
    )
}

impl Gptq {
    fn parse(config: &Value) -> Result<Self> {
        let field = |name: &str| config.get(name).filter(|value| !value.is_null());
        let refuse = |name: &str| unsupported(format_args!("`{name}: {}`", config[name]));
        let flag = |name, default| {
            field(name).map_or(Ok(default), |value| {
                value.as_bool().ok_or_else(|| refuse(name))
            })
        };
        let is = |name, text: &str| {
            field(name)
                .and_then(Value::as_str)
                .is_some_and(|value| value.eq_ignore_ascii_case(text))
        };

        if field("quant_method").is_some() && !is("quant_method", "gptq") {
            return Err(refuse("quant_method"));
        }
        if config["bits"] != 4 {
            return Err(refuse("bits"));
        }
        if flag("is_marlin_format", false)? {
            return Err(refuse("is_marlin_format"));
        }
        if field("pack_dtype").is_some() && !is("pack_dtype", "int32") {
            return Err(refuse("pack_dtype"));
        }
        // A pattern that starts with `-:` leaves layers out, and those are stored dense.
        let leaves_out = |(pattern, settings): (&String, &Value)| {
            pattern.starts_with("-:") || settings.as_object().is_some_and(|it| it.is_empty())
        };
        if field("dynamic").is_some_and(|value| {
            value
                .as_object()
                .is_none_or(|map| !map.iter().all(leaves_out))
        }) {
            return Err(unsupported(
                "a `dynamic` that changes the settings of some layers",
            ));
        }
        // These change what a layer computes.
        for name in ["rotation", "adapter"] {
            if field(name).is_some_and(|value| value.as_object().is_none_or(|map| !map.is_empty()))
            {
                return Err(unsupported(format_args!("`{name}`")));
            }
        }
        let zero_offset = match ["checkpoint_format", "format"]
            .into_iter()
            .find(|name| field(name).is_some())
        {
            Some(name) if is(name, "gptq_v2") => 0,
            Some(name) if !is(name, "gptq") => return Err(refuse(name)),
            _ => 0x1111_1111,
        };
        let group_size = match field("group_size").map_or(Some(128), Value::as_i64) {
            Some(-1) => None,
            Some(size @ 1..) if (size as usize).is_multiple_of(BLOCK) => Some(size as usize),
            _ => return Err(refuse("group_size")),
        };
        Ok(Self {
            group_size,
            zero_offset,
            is_symmetric: flag("sym", true)?,
            is_act_order: flag("desc_act", false)?,
        })
    }

    /// The groups in a row of so many columns.
    pub fn groups(&self, columns: usize) -> usize {
        self.group_size.map_or(1, |size| columns.div_ceil(size))
    }
}

impl Checkpoint {
    /// The `quantization_config`, which is `null` if there is none.
    pub fn quantization(&self) -> &Value {
        self.config()
            .map_or(&Value::Null, |config| &config["quantization_config"])
    }

    /// The GPTQ settings, if there are any, or the reason why the loader refuses this format.
    ///
    /// Old checkpoints keep them in a file of their own, which is read only if there are `packed` layers to explain.
    pub fn gptq(&self, packed: bool) -> Result<Option<Gptq>> {
        match self.quantization() {
            Value::Null if packed => {
                let file = self
                    .files()
                    .first()
                    .map(|file| file.with_file_name("quantize_config.json"));
                let file = file.filter(|file| file.exists()).ok_or(
                    "the checkpoint has `qweight` tensors, but no config.json with a \
                     `quantization_config` to explain them",
                )?;
                Gptq::parse(&read_json(&file).map_err(|error| error.to_string())?).map(Some)
            }
            Value::Null => Ok(None),
            _ if !packed && self.stores_plain_matrices() => Ok(None),
            config => Gptq::parse(config).map(Some),
        }
    }

    /// Whether its method keeps each weight as a matrix of its own shape: GGUF's does, and those for 8-bit floats.
    fn stores_plain_matrices(&self) -> bool {
        let config = self.quantization();
        // These rotate a layer's input, or store its weight sparsely.
        let is_set = |key: &&str| config[key].as_object().is_some_and(|map| !map.is_empty());
        let is_fp8_method = matches!(
            config["quant_method"].as_str(),
            Some("fp8" | "fbgemm_fp8" | "compressed-tensors" | "modelopt")
        );
        self.gguf().is_some()
            || is_fp8_method
                && !["transform_config", "sparsity_config"].iter().any(is_set)
                && self
                    .tensors()
                    .any(|(name, entry)| name.ends_with("weight") && is_fp8(entry.dtype))
    }

    /// Refuses a GGUF file with a tensor that `is_needed` accepts, and whose type candle lacks.
    pub fn require_candle_types(
        &self,
        is_needed: impl Fn(&Entry) -> bool,
    ) -> std::result::Result<(), crate::Error> {
        for (name, entry) in self.tensors().filter(|(_, entry)| is_needed(entry)) {
            if let Some(ggml) = entry.ggml.filter(|ggml| !CANDLE_TYPES.contains(&ggml.name)) {
                let cause = format!(
                    "`{name}` is stored as {}, which candle cannot run; use another quantization of the model, \
                     such as Q4_K_S, Q5_K_M, Q6_K or Q8_0",
                    ggml.name
                );
                return Err(crate::Error::new(&self.files()[entry.file], cause));
            }
        }
        Ok(())
    }

    /// The type that the loader holds floats in by default: the one of 16 bits or more that has the most bytes.
    pub fn prevailing_dtype(&self) -> Dtype {
        // candle's quantized models compute in it, whatever the file holds.
        if self.gguf().is_some() {
            return Dtype::F32;
        }
        let bytes = |dtype: &Dtype| {
            let entries = self.tensors().filter(|(_, entry)| entry.dtype == *dtype);
            entries
                .map(|(_, entry)| entry.bytes())
                .reduce(u64::saturating_add)
        };
        let candidates = [Dtype::F64, Dtype::F16, Dtype::BF16, Dtype::F32];
        candidates
            .into_iter()
            .max_by_key(bytes)
            .unwrap_or(Dtype::F32)
    }
}

/// Whether this is an 8-bit float that a weight can have.
pub fn is_fp8(dtype: Dtype) -> bool {
    matches!(dtype, Dtype::F8_E4M3 | Dtype::F8_E5M2)
}
