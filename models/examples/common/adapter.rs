//! LoRA adapters on disk, in the format of PEFT.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use candle_core::{Device, Tensor};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use shardable::Loaded;
use shardable::nn::Lora;
use shardable_checkpoint::{read_json, write_atomic};

pub const WEIGHTS: &str = "adapter_model.safetensors";
const CONFIG: &str = "adapter_config.json";
const PREFIX: &str = "base_model.model.";
const FIRST_MATRIX: &str = ".lora_A.weight";

/// Saves the adapters of a model that was loaded with `Lora::new(rank)`.
pub fn save<M>(model: &Loaded<M>, rank: usize, base: &Path, folder: &Path) -> Result<()> {
    let layers: Vec<_> = (model.named_vars())
        .filter_map(|(name, _)| name.strip_suffix(FIRST_MATRIX))
        .collect();
    let config = json!({
        "peft_type": "LORA",
        "base_model_name_or_path": base.to_string_lossy(),
        "r": rank,
        "lora_alpha": rank,
        "target_modules": layers,
    });
    let tensors =
        (model.named_vars()).map(|(name, var)| (format!("{PREFIX}{name}"), var.as_tensor()));
    write_atomic(
        &folder.join(WEIGHTS),
        safetensors::serialize(tensors, None)?,
    )?;
    Ok(write_atomic(&folder.join(CONFIG), format!("{config:#}\n"))?)
}

/// Adapters that were saved earlier.
pub struct Adapters {
    /// The option that gives a model room for them.
    pub lora: Lora,
    tensors: HashMap<String, Tensor>,
}

impl Adapters {
    pub fn read(folder: &Path) -> Result<Self> {
        #[derive(Deserialize)]
        struct Config {
            r: usize,
            lora_alpha: f64,
            #[serde(default)]
            use_rslora: bool,
            alpha_pattern: Option<Map<String, Value>>,
        }

        let config = Config::deserialize(read_json(&folder.join(CONFIG))?).context(CONFIG)?;
        let is_plain = !config.use_rslora
            && config
                .alpha_pattern
                .is_none_or(|pattern| pattern.is_empty());
        ensure!(
            is_plain,
            "{CONFIG}: `use_rslora` and `alpha_pattern` are not supported"
        );
        let tensors: HashMap<_, _> =
            candle_core::safetensors::load(folder.join(WEIGHTS), &Device::Cpu)
                .context(WEIGHTS)?
                .into_iter()
                .map(|(name, tensor)| (name.trim_start_matches(PREFIX).to_owned(), tensor))
                .collect();
        let layers = tensors
            .keys()
            .filter_map(|name| name.strip_suffix(FIRST_MATRIX));
        let lora = Lora::new(config.r).alpha(config.lora_alpha).targets(layers);
        Ok(Self { lora, tensors })
    }

    /// Copies them into a model that was loaded with [`Self::lora`].
    pub fn apply<M>(mut self, model: &Loaded<M>) -> Result<()> {
        for (name, var) in model.named_vars() {
            let tensor = self
                .tensors
                .remove(name)
                .with_context(|| format!("{WEIGHTS} lacks {name}"))?;
            var.set(&tensor.to_dtype(var.dtype())?.to_device(var.device())?)
                .with_context(|| format!("{name} does not fit this model"))?;
        }
        let unused = self.tensors.into_keys().min().unwrap_or_default();
        ensure!(
            unused.is_empty(),
            "{WEIGHTS} holds {unused}, which is no LoRA matrix of this model"
        );
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use shardable::Loader;
    use shardable_models::config;
    use shardable_models::llama::{Cache, Llama};

    use super::*;

    #[test]
    fn saved_adapters_give_the_same_logits_when_read_back() -> Result<()> {
        let base = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/data/golden/llama-tied");
        let load = |lora| {
            Loader::open(&base)?
                .lora(lora)
                .load(|vb| Llama::new(&config::read(&base)?, vb))
        };
        let logits = |model: &Llama| {
            let ids = Tensor::new(&[[5u32, 6]], &Device::Cpu)?;
            model
                .forward(&ids, None, &mut Cache::default())?
                .to_vec3::<f32>()
        };
        let trained = load(Lora::new(2).targets(["q_proj", "layers.1.mlp"]))?;
        for var in trained.vars() {
            var.set(&var.randn_like(0., 0.1)?)?;
        }
        let folder = tempfile::tempdir()?;
        save(&trained, 2, &base, folder.path())?;

        let adapters = Adapters::read(folder.path())?;
        let restored = load(adapters.lora.clone())?;
        assert_ne!(logits(&restored)?, logits(&trained)?);
        adapters.apply(&restored)?;
        assert_eq!(logits(&restored)?, logits(&trained)?);
        Ok(())
    }
}
