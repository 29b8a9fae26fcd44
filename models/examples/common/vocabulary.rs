//! The tokenizer that a GGUF file describes.
//!
//! candle has a reader of these, but it splits text as GPT-2 does for every model that it does not know, in silence.

use std::collections::HashMap;
use std::path::Path;

use anyhow::{Context, Error, Result};
use candle_core::quantized::gguf_file::{self, Content};
use serde_json::{Value, json};

const UNKNOWN: i32 = 2;
const CONTROL: i32 = 3;
const USER_DEFINED: i32 = 4;

pub struct Vocabulary(HashMap<String, gguf_file::Value>);

impl Vocabulary {
    pub fn read(path: &Path) -> Result<Self> {
        let mut file = std::io::BufReader::new(std::fs::File::open(path)?);
        Ok(Self(Content::read(&mut file)?.metadata))
    }

    fn get(&self, key: &str) -> Option<&gguf_file::Value> {
        self.0.get(&format!("tokenizer.ggml.{key}"))
    }

    fn text(&self, key: &str) -> Option<&str> {
        Some(self.get(key)?.to_string().ok()?)
    }

    fn flag(&self, key: &str) -> Option<bool> {
        self.get(key)?.to_bool().ok()
    }

    fn id(&self, role: &str) -> Option<u32> {
        self.get(&format!("{role}_token_id"))?.to_u32().ok()
    }

    fn list<'a, T>(
        &'a self,
        key: &str,
        read: fn(&'a gguf_file::Value) -> candle_core::Result<T>,
    ) -> Result<Vec<T>> {
        let list = self
            .get(key)
            .with_context(|| format!("it has no `tokenizer.ggml.{key}`"))?;
        Ok(list.to_vec()?.iter().map(read).collect::<Result<_, _>>()?)
    }

    /// The tokens that end a text.
    pub fn stops(&self) -> Vec<u32> {
        ["eos", "eot", "eom"]
            .iter()
            .filter_map(|role| self.id(role))
            .collect()
    }

    /// Nothing if it splits text in a way that is not known here.
    pub fn tokenizer(&self) -> Result<Option<tokenizers::Tokenizer>> {
        let (mut tokenizer, adds_start) = match (self.text("model"), self.text("pre")) {
            (Some("llama"), _) => (self.sentencepiece()?, true),
            (Some("gpt2"), Some(pre)) if let Some(splitting) = splitting(pre) => (
                self.byte_pairs(splitting, pre == "llama-bpe")?,
                pre == "llama-bpe",
            ),
            _ => return Ok(None),
        };
        let tokens = self.list("tokens", gguf_file::Value::to_string)?;
        let kinds = self.list("token_type", gguf_file::Value::to_i32)?;
        let added = (tokens.iter().zip(kinds).enumerate())
            .filter(|(_, (_, kind))| matches!(*kind, UNKNOWN | CONTROL | USER_DEFINED))
            .map(|(id, (token, kind))| {
                json!({"id": id, "content": token, "special": kind != USER_DEFINED, "single_word": false,
                    "lstrip": false, "rstrip": false, "normalized": false})
            });
        tokenizer["added_tokens"] = added.collect();
        tokenizer["model"]["vocab"] =
            (tokens.iter().map(|token| token.as_str()).zip(0u32..)).collect();
        if let Some(id) = self
            .id("bos")
            .filter(|_| self.flag("add_bos_token").unwrap_or(adds_start))
        {
            let template = json!([{"SpecialToken": {"id": "start", "type_id": 0}}, {"Sequence": {"id": "A", "type_id": 0}}]);
            tokenizer["post_processor"] = json!({"type": "TemplateProcessing", "single": template, "pair": template,
                "special_tokens": {"start": {"id": "start", "ids": [id], "tokens": ["start"]}}});
        }
        tokenizer
            .to_string()
            .parse()
            .map(Some)
            .map_err(Error::from_boxed)
    }

    fn byte_pairs(&self, steps: Value, takes_whole_words: bool) -> Result<Value> {
        let merges = self.list("merges", gguf_file::Value::to_string)?;
        let merges: Vec<_> = merges
            .iter()
            .filter_map(|pair| pair.split_once(' '))
            .collect();
        Ok(json!({
            "model": {"type": "BPE", "merges": merges, "ignore_merges": takes_whole_words},
            "pre_tokenizer": {"type": "Sequence", "pretokenizers": steps},
            "decoder": bytes(false),
        }))
    }

    /// The file has a score for each token, and the pair that makes the best one is merged first.
    fn sentencepiece(&self) -> Result<Value> {
        let tokens = self.list("tokens", gguf_file::Value::to_string)?;
        let scores = self.list("scores", gguf_file::Value::to_f32)?;
        let known: std::collections::HashSet<_> =
            tokens.iter().map(|token| token.as_str()).collect();
        let mut ranked: Vec<_> = tokens.iter().zip(scores).collect();
        ranked.sort_by(|(_, one), (_, other)| other.total_cmp(one));
        let merges: Vec<_> = (ranked.iter())
            .flat_map(|(token, _)| {
                token
                    .char_indices()
                    .skip(1)
                    .map(|(at, _)| token.split_at(at))
            })
            .filter(|(left, right)| known.contains(left) && known.contains(right))
            .collect();
        let replace = |from: &str, to: &str| json!({"type": "Replace", "pattern": {"String": from}, "content": to});
        let prefix = if self.flag("add_space_prefix").unwrap_or(true) {
            "▁"
        } else {
            ""
        };
        Ok(json!({
            "model": {"type": "BPE", "merges": merges, "byte_fallback": true},
            "normalizer": {"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": prefix}, replace(" ", "▁")]},
            "decoder": {"type": "Sequence", "decoders": [replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}]},
        }))
    }
}

fn bytes(splits_as_gpt2: bool) -> Value {
    json!({"type": "ByteLevel", "add_prefix_space": false, "trim_offsets": false, "use_regex": splits_as_gpt2})
}

/// The steps that cut a text into words, by llama.cpp's name for them.
fn splitting(pre: &str) -> Option<Value> {
    let words = |most_digits: usize| {
        let pattern = format!(
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|\p{{N}}{{1,{most_digits}}}| ?[^\s\p{{L}}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
        );
        json!([{"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": false}, bytes(false)])
    };
    Some(match pre {
        "gpt-2" => json!([bytes(true)]),
        "smollm" => json!([{"type": "Digits", "individual_digits": true}, bytes(true)]),
        "llama-bpe" => words(3),
        "qwen2" | "deepseek-r1-qwen" => words(1),
        _ => return None,
    })
}
