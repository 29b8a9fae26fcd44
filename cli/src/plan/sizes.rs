//! What each tensor of a checkpoint takes once the chosen engine has loaded it.

use shardable_checkpoint::{Checkpoint, Dtype, Entry, Gptq, is_fp8};
use shardable_planner::{Bytes, Engine, TensorKind, TensorSpec};

/// The type that floating-point weights are converted to as they load.
#[derive(Clone, Copy, clap::ValueEnum)]
pub enum LoadType {
    #[value(alias = "float16")]
    F16,
    #[value(alias = "bfloat16")]
    Bf16,
    #[value(alias = "float32")]
    F32,
    #[value(alias = "float64")]
    F64,
}

impl LoadType {
    pub fn bytes(self) -> u64 {
        match self {
            Self::F16 | Self::Bf16 => 2,
            Self::F32 => 4,
            Self::F64 => 8,
        }
    }
}

/// How a checkpoint will be loaded.
#[derive(Clone, Copy, Default)]
pub struct Loading {
    /// `None` is our own loader.
    pub engine: Option<Engine>,
    pub dtype: Option<LoadType>,
}

/// The rules for one checkpoint.
struct Sizes<'a> {
    checkpoint: &'a Checkpoint,
    loading: Loading,
    /// The bytes of a float in the loaded model.
    float: u64,
    /// The type of most of its floats.
    prevailing: Dtype,
    /// Set if our loader will repack its layers.
    gptq: Option<Gptq>,
}

/// The tensors at their loaded sizes. What the user should know of those is added to `remarks`.
pub fn tensors(
    checkpoint: &Checkpoint,
    loading: Loading,
    remarks: &mut Vec<String>,
) -> Vec<TensorSpec> {
    let prevailing = checkpoint.prevailing_dtype();
    let mut sizes = Sizes {
        checkpoint,
        loading,
        float: match (loading.dtype, loading.engine) {
            (Some(dtype), _) => dtype.bytes(),
            // It takes 16 bits even for a model in f32.
            (None, Some(Engine::Vllm)) => 2,
            (None, _) => prevailing.bitsize() as u64 / 8,
        },
        prevailing,
        gptq: None,
    };
    if loading.engine.is_none() {
        let is_packed = checkpoint
            .tensors()
            .any(|(name, _)| name.ends_with(".qweight"));
        let can_run = checkpoint.require_candle_types(|_| true);
        match (can_run.map_err(|error| error.to_string())).and_then(|()| checkpoint.gptq(is_packed)) {
            Ok(gptq) => {
                sizes.gptq = gptq;
                remarks.extend(expanded_embedding(checkpoint));
            }
            Err(cause) => remarks.push(format!(
                "shardable's Loader would refuse this format: {cause}. To plan for another engine, give its --format"
            )),
        }
    }
    let (mut stored, mut expanded) = (0u64, 0u64);
    let mut spec = |(name, entry): (&str, &Entry)| {
        let bytes = match sizes.expanded(name, entry) {
            Some(bytes) => {
                stored = stored.saturating_add(entry.bytes());
                expanded = expanded.saturating_add(bytes);
                bytes
            }
            None => sizes
                .repacked(name, entry)
                .unwrap_or_else(|| sizes.converted(entry)),
        };
        TensorSpec::new(name, bytes, &entry.shape, TensorKind::Weight)
    };
    let tensors = checkpoint.tensors().map(&mut spec).collect();
    if expanded > 0 {
        let (engine, remedy) = match loading.engine {
            None => (
                "shardable's Loader",
                "; `Loader::quantize` keeps them in 8 bits, and a description counts that",
            ),
            Some(_) => ("vLLM", ", since the config names no quantization"),
        };
        let (stored, expanded) = (Bytes(stored), Bytes(expanded));
        remarks.push(format!(
            "{engine} expands {stored} of quantized weights to {expanded}{remedy}"
        ));
    }
    tensors
}

impl Sizes<'_> {
    /// The size of an FP8 weight that the engine turns into floats.
    fn expanded(&self, name: &str, entry: &Entry) -> Option<u64> {
        let expands = match self.loading.engine {
            None => true,
            Some(engine) => engine == Engine::Vllm && self.checkpoint.quantization().is_null(),
        };
        let last = name.rsplit('.').next().unwrap_or(name);
        let is_weight = is_fp8(entry.dtype) && entry.ggml.is_none() && !last.contains("scale");
        (expands && is_weight).then(|| entry.bytes().saturating_mul(self.float))
    }

    /// The size of one part of a GPTQ layer in our loader, where each block of 32 weights has its own scale.
    fn repacked(&self, name: &str, entry: &Entry) -> Option<u64> {
        let gptq = self.gptq?;
        let (layer, part) = name.rsplit_once('.')?;
        self.checkpoint.get(&format!("{layer}.qweight"))?;
        match part {
            // 32 levels take 16 bytes. The scale takes 2, and so does a zero point.
            "qweight" => Some(entry.bytes().div_ceil(16) * if gptq.is_symmetric { 18 } else { 20 }),
            "g_idx" if gptq.is_act_order => Some(entry.bytes()),
            "g_idx" | "qzeros" | "scales" => Some(0),
            _ => None,
        }
    }

    /// Integers, which is how quantized weights are packed, keep their size.
    fn converted(&self, entry: &Entry) -> u64 {
        let stored = match entry.dtype {
            Dtype::F16 | Dtype::BF16 | Dtype::F32 | Dtype::F64 => entry.dtype.bitsize() as u64 / 8,
            _ => return entry.bytes(),
        };
        let loaded = match self.loading.dtype {
            Some(_) => self.float,
            None if entry.ggml.is_some() => stored,
            // A model's code may ask to keep the few tensors that are stored wider than the rest.
            None if entry.dtype != self.prevailing => self.float.max(stored),
            None => self.float,
        };
        (entry.bytes() / stored).saturating_mul(loaded)
    }
}

/// A remark that a quantized GGUF embedding takes more memory than its size in the file, once a model expands it to
/// f32.
fn expanded_embedding(checkpoint: &Checkpoint) -> Option<String> {
    let name = "token_embd.weight";
    let entry = checkpoint.get(name).filter(|entry| entry.is_in_blocks())?;
    let expanded = (entry.shape.iter()).fold(4u64, |bytes, dim| bytes.saturating_mul(*dim as u64));
    Some(format!(
        "sizes are those in the file; a model that expands `{name}` to f32, as most of candle's do, needs {} for it \
         and not {}, and its Loader counts that",
        Bytes(expanded),
        Bytes(entry.bytes())
    ))
}
