//! Choosing each token's experts.

use candle_core::{D, DType, Device, Module, Result, Tensor};
use candle_nn::{VarBuilder, ops};
use shardable::Shardable;
use shardable::nn::{Linear, linear_no_bias};

use super::config::Mixture;

#[derive(Debug, Shardable)]
#[shard(no_split)]
pub(super) struct Router {
    gate: Linear,
    top: usize,
    normalizes: bool,
}

/// What a router chose. A *route* takes one token to one expert, and route `r` belongs to token `r / top`.
pub(super) struct Choice {
    /// The routes of each token.
    pub top: usize,
    /// The routes, ordered by their experts and then by their tokens.
    pub routes: Vec<u32>,
    /// The expert of each of those.
    pub experts: Vec<u32>,
    /// What each route's result counts for, as `(tokens, top)` in f32. It is on the host unless it needs a gradient.
    pub shares: Tensor,
}

impl Router {
    pub fn new(hidden: usize, mixture: Mixture, vb: VarBuilder) -> Result<Self> {
        Ok(Self {
            gate: linear_no_bias(hidden, mixture.experts, vb)?,
            top: mixture.top,
            normalizes: mixture.normalizes,
        })
    }

    /// Chooses for each row of a matrix. It waits for the GPU once, since the host calls or fetches the experts.
    pub fn choose(&self, xs: &Tensor) -> Result<Choice> {
        let logits = self.gate.forward(xs)?;
        let on_host = logits
            .detach()
            .to_device(&Device::Cpu)?
            .to_dtype(DType::F32)?;
        let rows = on_host.to_vec2::<f32>()?;
        let chosen: Vec<_> = rows.iter().flat_map(|row| largest(row, self.top)).collect();

        let logits = if logits.track_op() {
            logits.to_dtype(DType::F32)?
        } else {
            on_host
        };
        let ids = Tensor::from_slice(&chosen, (rows.len(), self.top), logits.device())?;
        let shares = if self.normalizes {
            ops::softmax(&logits.gather(&ids, 1)?, D::Minus1)?
        } else {
            ops::softmax(&logits, D::Minus1)?.gather(&ids, 1)?
        };

        let mut sorted: Vec<_> = chosen.into_iter().zip(0u32..).collect();
        sorted.sort_unstable();
        let (experts, routes) = sorted.into_iter().unzip();
        Ok(Choice {
            top: self.top,
            routes,
            experts,
            shares,
        })
    }
}

/// The places of the `count` largest scores, in rising order. Of equal scores, the first wins.
fn largest(scores: &[f32], count: usize) -> Vec<u32> {
    let mut places: Vec<_> = (0..scores.len() as u32).collect();
    let score = |place: &u32| scores[*place as usize];
    places.select_nth_unstable_by(count - 1, |a, b| {
        score(b).total_cmp(&score(a)).then(a.cmp(b))
    });
    places.truncate(count);
    places.sort_unstable();
    places
}

#[cfg(test)]
mod tests {
    use super::largest;

    #[test]
    fn a_token_gets_distinct_experts_whatever_its_scores() {
        assert_eq!(largest(&[0.5, -1., 3., 0.7], 2), [2, 3]);
        assert_eq!(largest(&[0.; 128], 3), [0, 1, 2]);
        assert_eq!(largest(&[f32::NAN; 2], 2), [0, 1]);
    }
}
