//! The work that a plan leaves room for.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::Engine;
use crate::error::{Result, refuse};
use crate::json::is_default;

/// The largest batch that the model will run, and whether it trains.
///
/// `length` is the whole context of a sequence, in tokens or image patches, and may be passed in
/// one call unless it is [in chunks](Self::in_chunks).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Workload {
    pub(crate) batch: usize,
    pub(crate) length: usize,
    /// The optimizer, when training.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) training: Option<Optimizer>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) all_logits: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) fused_attention: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) in_blocks: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) recompute: bool,
    /// The tokens of each sequence that one call passes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) chunk: Option<usize>,
    /// The threads that each run this work, if there are several.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) at_once: Option<usize>,
    /// The new tokens whose time counts beside the prompt's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub(crate) reply: Option<usize>,
}

/// What an optimizer keeps for each trainable weight.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum Optimizer {
    /// Two moments, in the weight's own type.
    AdamW,
    /// Nothing.
    Sgd,
}

impl Workload {
    /// Generation: a key-value cache, activations, and the logits of the last position.
    pub fn inference(batch: usize, length: usize) -> Self {
        Self {
            batch,
            length,
            training: None,
            all_logits: false,
            fused_attention: false,
            in_blocks: false,
            recompute: false,
            chunk: None,
            at_once: None,
            reply: None,
        }
    }

    /// Training: every activation, the logits of all positions, gradients and optimizer state.
    pub fn training(batch: usize, length: usize, optimizer: Optimizer) -> Self {
        Self {
            training: Some(optimizer),
            all_logits: true,
            ..Self::inference(batch, length)
        }
    }

    /// The head is applied to every position, as in scoring or perplexity.
    #[must_use]
    pub fn all_logits(mut self) -> Self {
        self.all_logits = true;
        self
    }

    /// Attention never stores its score matrix, as with flash attention.
    #[must_use]
    pub fn fused_attention(mut self) -> Self {
        self.fused_attention = true;
        self
    }

    /// Attention and the loss are computed in blocks, by `nn::Attention` and `Linear::cross_entropy`.
    #[must_use]
    pub fn in_blocks(mut self) -> Self {
        self.in_blocks = true;
        self
    }

    /// Training keeps only what passes between units, as `shardable::recompute` does. This also sets [in
    /// blocks](Self::in_blocks), so if the model does not work in blocks, measure it and do not rely on an estimate.
    /// Under [`Engine::Transformers`] it means gradient checkpointing, and nothing is in blocks.
    #[must_use]
    pub fn recompute(mut self) -> Self {
        self.recompute = true;
        self.in_blocks()
    }

    /// The size of chunk that is advised when a whole prompt does not fit.
    pub const CHUNK: usize = 512;

    /// The prompt is passed in chunks of this many tokens, as `shardable::in_chunks` does. Activations then take less
    /// room, and the GPUs work at the same time.
    #[must_use]
    pub fn in_chunks(mut self, tokens: usize) -> Self {
        self.chunk = Some(tokens);
        self
    }

    /// This many threads each run the workload, with a cache each.
    #[must_use]
    pub fn at_once(mut self, requests: usize) -> Self {
        self.at_once = Some(requests).filter(|&requests| requests != 1);
        self
    }

    /// [`Strategy::Fastest`](crate::Strategy) counts the time of this many new tokens beside the prompt's, and not of
    /// 128. With 0 it counts only the prompt. Memory is not affected, since the length is the whole context.
    #[must_use]
    pub fn reply(mut self, tokens: usize) -> Self {
        self.reply = Some(tokens);
        self
    }

    /// The work of one request, with nothing that only affects time.
    pub(crate) fn alone(self) -> Self {
        Self {
            at_once: None,
            reply: None,
            ..self
        }
    }

    /// Whether it trains with [`recompute`](Self::recompute).
    pub fn is_recomputed(&self) -> bool {
        self.recompute && self.is_training()
    }

    /// The most tokens of one sequence that a call passes.
    pub(crate) fn call_length(&self) -> usize {
        self.length.min(self.chunk.unwrap_or(self.length))
    }

    pub(crate) fn requests(&self) -> usize {
        self.at_once.unwrap_or(1)
    }

    /// The number of sequences.
    pub fn batch(&self) -> usize {
        self.batch
    }

    /// The length of each sequence.
    pub fn length(&self) -> usize {
        self.length
    }

    /// Whether there is a backward pass.
    pub fn is_training(&self) -> bool {
        self.training.is_some()
    }

    pub(crate) fn check(&self, engine: Option<Engine>) -> Result<()> {
        if self.batch == 0 || self.length == 0 {
            refuse!("a workload needs a batch and a length of at least 1");
        }
        if engine == Some(Engine::Transformers) && self.in_blocks && !self.recompute {
            refuse!(
                "transformers does not compute attention or the loss in blocks; \
                 leave out --in-blocks, and give --recompute for gradient checkpointing"
            );
        }
        match (self.chunk, self.at_once) {
            (None, None) => Ok(()),
            (Some(0), _) => refuse!("a chunk needs at least 1 token; 512 is usual"),
            (_, Some(0)) => refuse!("a workload needs at least 1 request at once"),
            _ if self.is_training() => {
                refuse!("chunks and requests at once are for inference; leave them out of training")
            }
            _ if engine.is_some() => refuse!(
                "another engine decides by itself how to pass prompts and requests; \
                 leave out the chunks and the requests at once, and give the number of sequences as the batch"
            ),
            _ => Ok(()),
        }
    }

    /// The same work at another size.
    #[must_use]
    pub fn resized(self, batch: usize, length: usize) -> Self {
        Self {
            batch,
            length,
            ..self
        }
    }
}

impl fmt::Display for Workload {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.training {
            None => "inference",
            Some(Optimizer::AdamW) => "training with AdamW",
            Some(Optimizer::Sgd) => "training with SGD",
        })?;
        write!(f, " at batch {}, length {}", self.batch, self.length)?;
        if self.all_logits && !self.is_training() {
            f.write_str(", all logits")?;
        }
        if self.fused_attention {
            f.write_str(", fused attention")?;
        }
        if let Some(tokens) = self.chunk {
            write!(f, ", in chunks of {tokens}")?;
        }
        if let Some(requests) = self.at_once {
            write!(f, ", {requests} requests at once")?;
        }
        if let Some(tokens) = self.reply {
            write!(f, ", replies of {tokens}")?;
        }
        if self.is_recomputed() {
            f.write_str(", recomputed")?;
        } else if self.in_blocks {
            f.write_str(", in blocks")?;
        }
        Ok(())
    }
}
