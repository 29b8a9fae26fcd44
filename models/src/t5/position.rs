//! T5's learned bias for the distance between two positions.

use candle_core::{Module, Result, Tensor};
use candle_nn::{Embedding, VarBuilder, embedding};
use shardable::Shardable;

use super::Config;

#[derive(Debug, Shardable)]
pub(super) struct RelativeBias {
    table: Embedding,
    buckets: usize,
    max_distance: usize,
    causal: bool,
}

impl RelativeBias {
    pub(super) fn new(config: &Config, causal: bool, vb: VarBuilder) -> Result<Self> {
        let buckets = config.relative_attention_num_buckets;
        Ok(Self {
            table: embedding(buckets, config.num_heads, vb)?,
            buckets,
            max_distance: config.relative_attention_max_distance,
            causal,
        })
    }

    /// The `(1, heads, length, start + length)` bias of the queries from `start` on.
    pub(super) fn forward(&self, start: usize, length: usize) -> Result<Tensor> {
        let end = start + length;
        let buckets =
            (start..end).flat_map(|query| (0..end).map(move |key| self.bucket(query, key)));
        let buckets = Tensor::from_iter(buckets, self.table.embeddings().device())?;
        let bias = self.table.forward(&buckets.reshape((1, length, end))?)?;
        bias.permute((0, 3, 1, 2))?.contiguous()
    }

    /// An encoder gives half of its buckets to each direction. Within a direction, half are one
    /// position wide, and the rest widen geometrically up to `max_distance`.
    fn bucket(&self, query: usize, key: usize) -> u32 {
        let (first, count, distance) = if self.causal {
            (0, self.buckets, query.saturating_sub(key))
        } else {
            let half = self.buckets / 2;
            (
                if key > query { half } else { 0 },
                half,
                query.abs_diff(key),
            )
        };
        let exact = count / 2;
        if distance < exact {
            return (first + distance) as u32;
        }
        // In f32, so that a distance on a boundary falls where it did in training.
        let range = (self.max_distance as f64 / exact as f64).ln() as f32;
        let wide = (distance as f32 / exact as f32).ln() / range * (count - exact) as f32;
        (first + (exact + wide as usize).min(count - 1)) as u32
    }
}
