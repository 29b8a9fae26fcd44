//! The model that is checked: a random Llama, in a temporary folder.

use anyhow::Result;
use candle_core::quantized::gguf_file::{self, Value};
use candle_core::quantized::{GgmlDType, QTensor};
use candle_core::{DType, Device, Tensor};
use candle_nn::{VarBuilder, VarMap};
use shardable::{DeviceMap, Loaded, Loader, MaxMemory, Place, Workload};
use shardable_models::generation::LanguageModel;
use shardable_models::llama::{Config, Llama};
use tempfile::TempDir;

const LAYERS: usize = 8;
const PROMPT: usize = 32;
const STEPS: usize = 4;

pub struct Subject {
    folder: TempDir,
    pub config: Config,
    /// It plans for all GPUs.
    pub loader: Loader,
}

impl Subject {
    pub fn write(width: usize) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        let settings = serde_json::json!({
            "model_type": "llama", "vocab_size": 1024, "hidden_size": width, "intermediate_size": 3 * width,
            "num_hidden_layers": LAYERS, "num_attention_heads": 8, "num_key_value_heads": 4,
        });
        std::fs::write(folder.path().join("config.json"), settings.to_string())?;
        let (config, weights) = (serde_json::from_value(settings)?, VarMap::new());
        Llama::new(
            &config,
            VarBuilder::from_varmap(&weights, DType::F32, &Device::Cpu),
        )?;
        weights.save(folder.path().join("model.safetensors"))?;
        Self::open(folder, config)
    }

    /// A model of the same sizes in a GGUF file, with its matrices in Q8_0.
    pub fn write_gguf(width: usize) -> Result<Self> {
        let mut shapes = vec![
            ("token_embd".to_owned(), vec![1024, width]),
            ("output_norm".to_owned(), vec![width]),
            ("output".to_owned(), vec![1024, width]),
        ];
        let (square, keys, wide) = (
            &[width, width][..],
            &[width / 2, width][..],
            &[3 * width, width][..],
        );
        let of_layer = [
            ("attn_norm", &[width][..]),
            ("attn_q", square),
            ("attn_k", keys),
            ("attn_v", keys),
            ("attn_output", square),
            ("ffn_norm", &[width]),
            ("ffn_gate", wide),
            ("ffn_up", wide),
            ("ffn_down", &[width, 3 * width]),
        ];
        for layer in 0..LAYERS {
            shapes.extend(
                of_layer.map(|(name, shape)| (format!("blk.{layer}.{name}"), shape.to_vec())),
            );
        }
        let random = |(name, shape): (String, Vec<usize>)| {
            let (mean, dtype) = if shape.len() == 1 {
                (1f32, GgmlDType::F32)
            } else {
                (0., GgmlDType::Q8_0)
            };
            let values = Tensor::randn(mean, (width as f32).powf(-0.5), shape, &Device::Cpu)?;
            Ok((format!("{name}.weight"), QTensor::quantize(&values, dtype)?))
        };
        let tensors = shapes.into_iter().map(random).collect::<Result<Vec<_>>>()?;
        let size = |size: usize| Value::U32(size as u32);
        let metadata = [
            ("general.architecture", &Value::String("llama".into())),
            ("llama.block_count", &size(LAYERS)),
            ("llama.context_length", &size(2048)),
            ("llama.embedding_length", &size(width)),
            ("llama.feed_forward_length", &size(3 * width)),
            ("llama.attention.head_count", &size(8)),
            ("llama.attention.head_count_kv", &size(4)),
            ("llama.attention.layer_norm_rms_epsilon", &Value::F32(1e-5)),
        ];
        let folder = tempfile::tempdir()?;
        let path = folder.path().join("model.gguf");
        let named: Vec<_> = tensors
            .iter()
            .map(|(name, tensor)| (name.as_str(), tensor))
            .collect();
        gguf_file::write(&mut std::fs::File::create(&path)?, &metadata, &named)?;
        Self::open(folder, Config::from_gguf(path)?)
    }

    fn open(folder: TempDir, config: Config) -> Result<Self> {
        let loader = Loader::open(folder.path())?.workload(Workload::inference(1, PROMPT + STEPS));
        Ok(Self {
            folder,
            config,
            loader,
        })
    }

    pub fn file(&self) -> std::path::PathBuf {
        self.folder.path().join("model.safetensors")
    }

    pub fn load(&self, loader: &Loader) -> Result<Loaded<Llama>> {
        Ok(loader.load(|vb| Llama::new(&self.config, vb))?)
    }

    pub fn on_cpu(&self) -> Loader {
        self.loader.clone().max_memory(MaxMemory::new())
    }

    /// All on the first GPU.
    pub fn resident(&self) -> Loader {
        self.loader.clone().device_map(on_first_gpu())
    }

    /// The same, but with all layers except one kept in `place`.
    pub fn offloaded(&self, place: Place) -> Loader {
        self.loader
            .clone()
            .device_map(on_first_gpu().layers(1..=LAYERS - 1, place))
    }
}

fn on_first_gpu() -> DeviceMap {
    DeviceMap::new().pin("", Place::Gpu(0))
}

/// The logits of a prefill and of a few decoded tokens, on the host.
pub fn logits(model: &Llama) -> Result<Tensor> {
    let ids = |start: usize, end: usize| {
        Tensor::arange(start as u32, end as u32, &Device::Cpu)?.unsqueeze(0)
    };
    let (first, mut cache) = model.prefill(&ids(0, PROMPT)?, None)?;
    let mut rows = vec![first.to_device(&Device::Cpu)?];
    for token in PROMPT..PROMPT + STEPS {
        rows.push(
            model
                .step(&ids(token, token + 1)?, &mut cache)?
                .to_device(&Device::Cpu)?,
        );
    }
    Ok(Tensor::cat(&rows, 0)?.to_dtype(DType::F32)?)
}
