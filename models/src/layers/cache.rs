//! One attention layer's past keys and values.

use candle_core::{Result, Tensor};
use shardable::Shardable;

/// Empty until its layer first runs, so it fills on whichever device the layer is on.
#[derive(Debug, Clone, Default, Shardable)]
#[shard(no_split)]
pub(crate) struct KvCache {
    entries: Option<(Tensor, Tensor)>,
}

impl KvCache {
    pub(crate) fn get(&self) -> Option<(Tensor, Tensor)> {
        self.entries.clone()
    }

    /// Appends along the length axis of `(batch, heads, length, size)`, and returns everything held.
    pub(crate) fn append(&mut self, k: Tensor, v: Tensor) -> Result<(Tensor, Tensor)> {
        let all = match &self.entries {
            Some((past_k, past_v)) => (
                Tensor::cat(&[past_k, &k], 2)?.contiguous()?,
                Tensor::cat(&[past_v, &v], 2)?.contiguous()?,
            ),
            None => (k, v),
        };
        // Detached, or a model with adapters would keep every step's activations for as long as it generates.
        self.entries = Some((all.0.detach(), all.1.detach()));
        Ok(all)
    }

    /// Forgets all but the latest `count` positions.
    pub(crate) fn keep_last(&mut self, count: usize) -> Result<()> {
        if let Some((k, v)) = &mut self.entries {
            let length = k.dim(2)?;
            if length > count {
                *k = k.narrow(2, length - count, count)?;
                *v = v.narrow(2, length - count, count)?;
            }
        }
        Ok(())
    }
}
