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
        // Qwen's chat models also end a plain text with this token, and their files give it no such role.
        let tokens = self
            .list("tokens", gguf_file::Value::to_string)
            .unwrap_or_default();
        let end_of_text = tokens.iter().position(|token| *token == "<|endoftext|>");
        ["eos", "eot", "eom"]
            .iter()
            .filter_map(|role| self.id(role))
            .chain(end_of_text.map(|id| id as u32))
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
            let template = json!([{"SpecialToken": {"id": "start", "type_id": 0}},
                {"Sequence": {"id": "A", "type_id": 0}}]);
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
            "normalizer": {"type": "Sequence",
                "normalizers": [{"type": "Prepend", "prepend": prefix}, replace(" ", "▁")]},
            "decoder": {"type": "Sequence",
                "decoders": [replace("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}]},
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
            r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?\p{{L}}+|\p{{N}}{{1,{most_digits}}}|{}",
            r" ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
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

#[cfg(test)]
mod tests {
    use gguf_file::Value::{Array, F32, I32, String as Text, U32};

    use super::*;

    fn texts(words: &str) -> gguf_file::Value {
        Array(words.split(',').map(|word| Text(word.into())).collect())
    }

    /// The first token is the start of a text.
    fn vocabulary(model: &str, tokens: &str, more: Vec<(&str, gguf_file::Value)>) -> Vocabulary {
        let kinds = (0..tokens.split(',').count()).map(|id| I32(if id == 0 { CONTROL } else { 1 }));
        let all = [
            ("model", Text(model.into())),
            ("tokens", texts(tokens)),
            ("token_type", Array(kinds.collect())),
            ("bos_token_id", U32(0)),
        ];
        let named = |(key, value)| (format!("tokenizer.ggml.{key}"), value);
        Vocabulary(all.into_iter().chain(more).map(named).collect())
    }

    fn ids(vocabulary: &Vocabulary, text: &str) -> Option<Vec<u32>> {
        let tokenizer = vocabulary.tokenizer().unwrap()?;
        Some(tokenizer.encode(text, true).unwrap().get_ids().into())
    }

    #[test]
    fn sentencepiece_merges_the_pair_with_the_best_score_and_falls_back_to_bytes() {
        for (scores, expected) in [([-1., -2.], [0, 4, 3, 6]), ([-2., -1.], [0, 1, 5, 6])] {
            let scores = [&[0.; 4][..], &scores, &[0.]].concat();
            let scores = vec![("scores", Array(scores.into_iter().map(F32).collect()))];
            let vocabulary = vocabulary("llama", "<s>,▁,a,b,▁a,ab,<0x21>", scores);
            assert_eq!(ids(&vocabulary, "ab!").unwrap(), expected);
        }
    }

    #[test]
    fn the_end_of_text_stops_whatever_its_role() {
        let more = vec![("eos_token_id", U32(2))];
        assert_eq!(
            vocabulary("gpt2", "<|endoftext|>,a,b", more).stops(),
            [2, 0]
        );
    }

    #[test]
    fn byte_pairs_split_numbers_as_their_model_does_and_an_unknown_way_is_not_guessed() {
        for (pre, expected) in [
            ("gpt-2", Some(vec![3, 3])),
            ("llama-bpe", Some(vec![0, 3, 1, 2])),
            ("qwen2", Some(vec![1, 2, 1, 2])),
            ("smollm", Some(vec![1, 2, 1, 2])),
            ("another", None),
        ] {
            let more = vec![("pre", Text(pre.into())), ("merges", texts("1 2"))];
            assert_eq!(
                ids(&vocabulary("gpt2", "<s>,1,2,12", more), "1212"),
                expected,
                "{pre}"
            );
        }
    }
}
