//! Lines of text as batches of tokens.

use anyhow::{Result, bail, ensure};
use candle_core::{Device, Tensor};
use shardable_models::loss::IGNORE;

use crate::common::text::Tokenizer;

pub struct Example {
    pub ids: Vec<i64>,
    pub labels: Vec<i64>,
}

impl Example {
    pub fn new(line: &str, seq2seq: bool, tokenizer: &Tokenizer, limit: usize) -> Result<Self> {
        let encode = |text: &str| -> Result<Vec<i64>> {
            Ok(tokenizer.encode(text)?.into_iter().map(i64::from).collect())
        };
        let (mut ids, mut labels) = match line.split_once('\t') {
            Some((prompt, answer)) if seq2seq => (encode(prompt)?, encode(answer)?),
            None if seq2seq => bail!("an encoder-decoder needs a prompt, a tab and an answer"),
            parts => {
                let mut ids = encode(&line.replacen('\t', " ", 1))?;
                ids.extend(tokenizer.stops.first().copied().map(i64::from));
                let prompt = parts.map_or(Ok(Vec::new()), |(prompt, _)| encode(prompt))?;
                let given = ids.iter().zip(&prompt).take_while(|(a, b)| a == b).count();
                let mut labels = ids.clone();
                // Nothing comes before the first token, so it is never predicted.
                labels
                    .iter_mut()
                    .take(given.max(1))
                    .for_each(|label| *label = IGNORE);
                (ids, labels)
            }
        };
        ids.truncate(limit);
        labels.truncate(limit);
        ensure!(
            labels.iter().any(|&label| label != IGNORE),
            "it has nothing to learn within --length {limit}"
        );
        Ok(Self { ids, labels })
    }

    /// The tokens that it teaches.
    pub fn counted(&self) -> usize {
        self.labels.iter().filter(|&&label| label != IGNORE).count()
    }
}

/// Pads rows on the right to one length.
fn stack(rows: impl Iterator<Item = Vec<i64>>, padding: i64) -> Result<Tensor> {
    let mut rows: Vec<_> = rows.collect();
    let length = rows.iter().map(Vec::len).max().unwrap_or(0);
    rows.iter_mut().for_each(|row| row.resize(length, padding));
    Ok(Tensor::new(rows, &Device::Cpu)?)
}

/// The ids, the mask and the labels.
pub fn batch(examples: &[&Example]) -> Result<[Tensor; 3]> {
    Ok([
        stack(examples.iter().map(|example| example.ids.clone()), 0)?,
        stack(examples.iter().map(|example| vec![1; example.ids.len()]), 0)?,
        stack(
            examples.iter().map(|example| example.labels.clone()),
            IGNORE,
        )?,
    ])
}
