//! The interface of the encoder-decoder models.

use candle_core::{DType, Device, Result, Tensor};
use shardable::Shardable;

use crate::generation::LanguageModel;
use crate::layers::{History, KvCache, check_mask, padding_bias};
use crate::loss::cross_entropy;

/// An encoder-decoder. Every one is a [`LanguageModel`].
pub trait Seq2Seq {
    /// Encodes `(batch, length)` tokens as `(batch, length, width)` states.
    fn encode(&self, ids: &Tensor, mask: Option<&Tensor>) -> Result<Tensor>;

    /// Reads further decoder tokens. Returns `(batch, length, vocabulary)` logits.
    fn decode(&self, ids: &Tensor, cache: &mut Cache) -> Result<Tensor>;

    /// The cross-entropy of [`decode`](Self::decode) against `labels`. The models here hold no whole logits for it.
    fn decoder_loss(&self, ids: &Tensor, cache: &mut Cache, labels: &Tensor) -> Result<Tensor> {
        cross_entropy(&self.decode(ids, cache)?, labels)
    }

    /// The token that the decoder reads first.
    fn start_token(&self) -> u32;
}

/// An encoded input, and what the decoder has read so far.
#[derive(Debug, Clone, Shardable)]
pub struct Cache {
    pub(crate) encoded: Tensor,
    pub(crate) encoded_bias: Option<Tensor>,
    /// Each layer's self-attention and cross-attention entries.
    pub(crate) layers: Vec<(KvCache, KvCache)>,
    #[shard(skip)]
    pub(crate) history: History,
}

impl Cache {
    /// Starts decoding from the output of [`Seq2Seq::encode`] and the mask that it was given.
    pub fn new(encoded: Tensor, mask: Option<&Tensor>) -> Result<Self> {
        let (batch, length, _) = encoded.dims3()?;
        check_mask((batch, length), mask)?;
        let dtype = encoded.dtype();
        Ok(Self {
            encoded,
            encoded_bias: mask.map(|mask| padding_bias(mask, dtype)).transpose()?,
            layers: Vec::new(),
            history: History::default(),
        })
    }
}

impl<M: Seq2Seq> LanguageModel for M {
    type State = Cache;

    fn prefill(&self, ids: &Tensor, mask: Option<&Tensor>) -> Result<(Tensor, Cache)> {
        let mut cache = Cache::new(self.encode(ids, mask)?, mask)?;
        let start = Tensor::full(self.start_token(), (ids.dim(0)?, 1), &Device::Cpu)?;
        Ok((self.step(&start, &mut cache)?, cache))
    }

    fn step(&self, ids: &Tensor, cache: &mut Cache) -> Result<Tensor> {
        self.decode(ids, cache)?.squeeze(1)
    }

    fn loss(&self, ids: &Tensor, mask: Option<&Tensor>, labels: &Tensor) -> Result<Tensor> {
        let mut cache = Cache::new(self.encode(ids, mask)?, mask)?;
        self.decoder_loss(
            &shift_right(labels, self.start_token())?,
            &mut cache,
            labels,
        )
    }
}

/// The decoder's input for given labels. Ignored labels become token 0, the padding token of T5
/// and Pegasus.
fn shift_right(labels: &Tensor, start: u32) -> Result<Tensor> {
    let (batch, length) = labels.dims2()?;
    let start = Tensor::full(i64::from(start), (batch, 1), labels.device())?;
    let labels = labels.to_dtype(DType::I64)?.maximum(0i64)?;
    Tensor::cat(&[start, labels], 1)?
        .narrow(1, 0, length)?
        .contiguous()
}
