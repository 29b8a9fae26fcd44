//! A language model's tokenizer and settings.

use std::path::Path;

use anyhow::{Context, Error, Result, bail};
use serde::Deserialize;
use shardable_checkpoint::read_json;
use shardable_models::{config, llama, pegasus_x, t5};

use super::source::Source;
use super::vocabulary::Vocabulary;

/// A `config.json`, as the model that it names reads it.
pub enum Architecture {
    Llama(Box<llama::Config>),
    T5(t5::Config),
    PegasusX(pegasus_x::Config),
}

impl Architecture {
    pub fn read(source: &Source) -> Result<Self> {
        #[derive(Deserialize)]
        struct Kind {
            model_type: String,
        }

        if let Some(file) = source.gguf()? {
            return Ok(Self::Llama(Box::new(llama::Config::from_gguf(file)?)));
        }
        let folder = &source.config_folder()?;
        Ok(match &*config::read::<Kind>(folder)?.model_type {
            "llama" | "mistral" | "qwen2" | "qwen3" | "qwen3_moe" | "phi3" => {
                Self::Llama(config::read(folder)?)
            }
            "t5" => Self::T5(config::read(folder)?),
            "pegasus_x" => Self::PegasusX(config::read(folder)?),
            other => bail!(
                "model type {other:?} is not supported; \
                 the supported ones are llama, mistral, qwen2, qwen3, qwen3_moe, phi3, t5 and pegasus_x"
            ),
        })
    }
}

pub struct Tokenizer {
    inner: tokenizers::Tokenizer,
    vocab_size: Option<u64>,
    /// The tokens that end a text.
    pub stops: Vec<u32>,
}

impl Tokenizer {
    pub fn read(source: &Source) -> Result<Self> {
        if let Some(file) = source.gguf()? {
            return Self::of_gguf(source, &file)
                .with_context(|| format!("cannot use the tokenizer of {}", file.display()));
        }
        Ok(Self {
            inner: Self::from_json(source)?,
            vocab_size: read_json(&source.file("config.json")?)?["vocab_size"].as_u64(),
            stops: stop_tokens(source)?,
        })
    }

    fn of_gguf(source: &Source, file: &Path) -> Result<Self> {
        let vocabulary = Vocabulary::read(file)?;
        let unknown = "it is of a kind that is not known here; put the model's tokenizer.json beside the file";
        Ok(Self {
            inner: vocabulary
                .tokenizer()?
                .map_or_else(|| Self::from_json(source).context(unknown), Ok)?,
            vocab_size: Some(llama::Config::from_gguf(file)?.vocab_size as u64),
            stops: vocabulary.stops(),
        })
    }

    fn from_json(source: &Source) -> Result<tokenizers::Tokenizer> {
        let path = source.file("tokenizer.json")?;
        let mut inner = tokenizers::Tokenizer::from_file(&path)
            .map_err(Error::from_boxed)
            .with_context(|| format!("cannot use {}", path.display()))?;
        // Some files keep the limits that they were trained with.
        inner
            .with_padding(None)
            .with_truncation(None)
            .map_err(Error::from_boxed)?;
        Ok(inner)
    }

    pub fn encode(&self, text: &str) -> Result<Vec<u32>> {
        let encoding = self.inner.encode(text, true).map_err(Error::from_boxed)?;
        if let (Some(&id), Some(size)) = (encoding.get_ids().iter().max(), self.vocab_size)
            && u64::from(id) >= size
        {
            bail!(
                "tokenizer.json gives token {id}, but the model has only {size}; use its own tokenizer"
            );
        }
        Ok(encoding.get_ids().to_vec())
    }

    pub fn decode(&self, ids: &[u32]) -> Result<String> {
        self.inner.decode(ids, true).map_err(Error::from_boxed)
    }
}

fn stop_tokens(source: &Source) -> Result<Vec<u32>> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Ids {
        One(u32),
        Many(Vec<u32>),
    }

    let files = [
        source.optional("generation_config.json")?,
        source.optional("config.json")?,
    ];
    for path in files.into_iter().flatten() {
        match Option::deserialize(&read_json(&path)?["eos_token_id"]) {
            Ok(Some(Ids::One(id))) => return Ok(vec![id]),
            Ok(Some(Ids::Many(ids))) => return Ok(ids),
            Ok(None) => {}
            Err(_) => bail!(
                "{}: `eos_token_id` must be a token id or a list of them",
                path.display()
            ),
        }
    }
    Ok(Vec::new())
}
