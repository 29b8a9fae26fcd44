//! A model made of the drop-ins for the layers that hide their weights.

use candle_core::{Module, Result, Tensor};
use candle_nn::rnn::Direction;
use candle_nn::{GRUConfig, LSTMConfig, RNN, VarBuilder};
use shardable::nn::{GRU, GroupNorm, LSTM, group_norm, gru, lstm};
use shardable::{Shardable, shardable};

/// Settings that change the names of an LSTM's weights.
pub fn reversed() -> LSTMConfig {
    LSTMConfig {
        layer_idx: 1,
        direction: Direction::Backward,
        ..LSTMConfig::default()
    }
}

/// Each drop-in as a unit of its own.
#[derive(Shardable)]
#[shard(split)]
pub struct Recurrent {
    norm: GroupNorm,
    lstm: LSTM,
    gru: GRU,
}

#[shardable]
impl Recurrent {
    /// Loads it.
    pub fn new(vb: VarBuilder) -> Result<Self> {
        Ok(Self {
            norm: group_norm(2, 4, 1e-5, vb.pp("norm"))?,
            lstm: lstm(6, 5, reversed(), vb.pp("lstm"))?,
            gru: gru(5, 3, GRUConfig::default_no_bias(), vb.pp("gru"))?,
        })
    }

    /// The last state for an input of `batch × 4 × 6`.
    pub fn forward(&self, input: &Tensor) -> Result<Tensor> {
        let normed = self.norm.forward(input)?;
        let states = self.lstm.seq(&normed)?;
        let sequence = self.lstm.states_to_tensor(&states)?;
        Ok(self.gru.seq(&sequence)?.remove(3).h)
    }
}
