//! The model that is checked: a random Llama, in a temporary folder.

use anyhow::Result;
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
    Ok(Tensor::cat(&rows, 0)?)
}
