//! A decoder with learned positions, a cache and a tied head.

use std::sync::Arc;

use super::parts::{Cache, Timed, WIDTH};
use candle_core::{Device, Module, Result, Tensor};
use candle_nn::{Embedding, Init, VarBuilder};

pub const LAYERS: usize = 3;
const RANDOM: Init = Init::Randn { mean: 0., stdev: 1. };

#[derive(Clone)]
pub struct Config {
    pub scale: f64,
}

struct Table {
    gain: Tensor,
}

struct Attention {
    q: Timed,
    k: Timed,
    table: Arc<Table>,
}

impl Attention {
    fn forward(&self, x: &Tensor, index: usize, cache: &mut Cache) -> Result<Tensor> {
        let q = self.q.forward(x)?.broadcast_mul(&self.table.gain)?;
        let mut k = self.k.forward(x)?;
        if let Some(past) = &cache.keys[index] {
            k = Tensor::cat(&[past, &k], 0)?;
        }
        cache.keys[index] = Some(k.clone());
        q.matmul(&k.t()?)?.tanh()?.matmul(&k)
    }
}

/// One layer.
struct Layer {
    attention: Attention,
    mlp: Timed,
    activation: Box<dyn Fn(&Tensor) -> Result<Tensor> + Send + Sync>,
}

impl Layer {
    fn forward(&self, x: &Tensor, index: usize, cache: &mut Cache) -> Result<Tensor> {
        let x = (x + self.attention.forward(x, index, cache)?)?;
        cache.summaries[index] = x.mean(0)?;
        (self.activation)(&self.mlp.forward(&x)?)?.broadcast_add(&cache.summaries[0])
    }
}

pub struct Decoder {
    tokens: Embedding,
    positions: Tensor,
    layers: Vec<Layer>,
    config: Config,
    device: Device,
}

impl Decoder {
    pub fn new(vb: VarBuilder) -> Result<Self> {
        let table = Arc::new(Table { gain: Tensor::arange(1f32, 9., vb.device())?.recip()? });
        let layer = |index| {
            let vb = vb.pp("layers").pp(index);
            let (q, k) = (Timed::new(vb.pp("q"))?, Timed::new(vb.pp("k"))?);
            let attention = Attention { q, k, table: table.clone() };
            Ok(Layer { attention, mlp: Timed::new(vb.pp("mlp"))?, activation: Box::new(Tensor::tanh) })
        };
        Ok(Self {
            tokens: candle_nn::embedding(16, WIDTH, vb.pp("tokens"))?,
            positions: vb.get_with_hints((16, WIDTH), "positions", RANDOM)?,
            layers: (0..LAYERS).map(layer).collect::<Result<_>>()?,
            config: Config { scale: 0.5 },
            device: vb.device().clone(),
        })
    }

    pub fn forward(&self, ids: &Tensor, cache: &mut Cache) -> Result<Tensor> {
        let length = ids.dim(0)?;
        let mut x = self
            .tokens
            .forward(ids)? // One row for each token.
            .affine(self.config.scale, 0.)?
            .broadcast_add(&self.positions.narrow(0, 0, length)?)?;
        for (index, layer) in self.layers.iter().enumerate() {
            x = layer.forward(&x, index, cache)?;
        }
        let ramp = Tensor::arange(0f32, WIDTH as f32, &self.device)?;
        let x = x.broadcast_mul(&ramp)?;
        match length {
            0 => Ok(x),
            _ => x.matmul(&self.tokens.embeddings().t()?),
        }
    }
}
