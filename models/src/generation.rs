//! What decoder-only and encoder-decoder models have in common, and greedy decoding on top of it.

use candle_core::{D, Device, Result, Tensor};

/// The tokens of a prompt that [`Greedy`] reads at a time.
pub const CHUNK: usize = shardable::Workload::CHUNK;

/// A model that writes text.
///
/// Token ids have shape `(batch, length)`. A mask has the same shape, with 1 for a token and 0 for
/// padding. To generate, pad on the left for a decoder-only model and on the right for an
/// encoder-decoder. Inputs may be on any device.
pub trait LanguageModel {
    /// What the model remembers between steps. Gradients do not pass through it.
    type State;

    /// Reads the prompt. Returns the `(batch, vocabulary)` logits of the first new token.
    fn prefill(&self, ids: &Tensor, mask: Option<&Tensor>) -> Result<(Tensor, Self::State)>;

    /// Like [`prefill`](Self::prefill), but `size` tokens at a time if the model allows it. That takes less memory, and
    /// several GPUs then work at once.
    fn prefill_in_chunks(
        &self,
        ids: &Tensor,
        mask: Option<&Tensor>,
        _size: usize,
    ) -> Result<(Tensor, Self::State)> {
        self.prefill(ids, mask)
    }

    /// Reads one more token a row. Returns the `(batch, vocabulary)` logits of the next.
    fn step(&self, ids: &Tensor, state: &mut Self::State) -> Result<Tensor>;

    /// The training loss, with `labels` as transformers takes them: for a decoder-only model, the
    /// ids themselves; for an encoder-decoder, the target text. See [`crate::loss::IGNORE`].
    fn loss(&self, ids: &Tensor, mask: Option<&Tensor>, labels: &Tensor) -> Result<Tensor>;
}

/// Yields each row's likeliest next token, step after step.
///
/// It ends only after an error: bound it with `take`, and stop at the end-of-sequence token.
pub struct Greedy<'a, M: LanguageModel> {
    model: &'a M,
    chunk: usize,
    next: Option<Input<'a, M::State>>,
}

enum Input<'a, State> {
    Prompt(&'a Tensor, Option<&'a Tensor>),
    Tokens(Vec<u32>, State),
}

impl<'a, M: LanguageModel> Greedy<'a, M> {
    /// Continues the prompts in `ids`. Nothing runs until the first token is asked for.
    pub fn new(model: &'a M, ids: &'a Tensor, mask: Option<&'a Tensor>) -> Self {
        Self {
            model,
            chunk: CHUNK,
            next: Some(Input::Prompt(ids, mask)),
        }
    }

    /// Reads the prompt so many tokens at a time. The default is [`CHUNK`].
    #[must_use]
    pub fn in_chunks(mut self, size: usize) -> Self {
        self.chunk = size;
        self
    }

    fn advance(&mut self, input: Input<'a, M::State>) -> Result<Vec<u32>> {
        let (logits, state) = match input {
            Input::Prompt(ids, mask) => self.model.prefill_in_chunks(ids, mask, self.chunk)?,
            Input::Tokens(tokens, mut state) => {
                let ids = Tensor::new(tokens, &Device::Cpu)?.unsqueeze(1)?;
                (self.model.step(&ids, &mut state)?, state)
            }
        };
        let tokens = logits.argmax(D::Minus1)?.to_vec1()?;
        self.next = Some(Input::Tokens(tokens.clone(), state));
        Ok(tokens)
    }
}

impl<M: LanguageModel> Iterator for Greedy<'_, M> {
    type Item = Result<Vec<u32>>;

    fn next(&mut self) -> Option<Self::Item> {
        let input = self.next.take()?;
        Some(self.advance(input))
    }
}
